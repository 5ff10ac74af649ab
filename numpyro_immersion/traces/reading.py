"""From a trace and the user's arguments to one checked regression."""

from dataclasses import replace

from ..design.families import GAUSSIAN, as_family
from ..design.moments import unstack_statistics
from ..design.statistics import SufficientStats
from ..design.tables import TableLike
from ..errors import listing
from .consistency import against_statistics
from .containers import Groups
from .derived import find_derived, find_other_terms, is_mean_of_other_term
from .fitted import FIT, STATISTICS, read_specification
from .inputs import Inputs, complete, observed_name, stored_index
from .layout import own_dims
from .likelihood import against_response, without_response
from .matching import Match
from .models import read_model
from .observations import check_draws, read_rows
from .own import exact_mean, is_same_data
from .predictors import match_design
from .regression import Regression, describe_offset
from .specification import Rows, Specification


def read_regression(groups: Groups, inputs: Inputs) -> Regression:
    if inputs.model is None and (inputs.model_args or inputs.model_kwargs):
        raise ValueError("model_args and model_kwargs belong to a NumPyro model. Pass model= too.")
    regression = (_read_trace if inputs.model is None else read_model)(groups, inputs)
    return _named_after_columns(regression) if groups.bare else regression


def _named_after_columns(regression: Regression) -> Regression:
    groups, posterior = regression.groups, regression.posterior
    layout, coding = regression.specification.layout, regression.specification.coding
    dims = [dim for dim in own_dims(posterior, layout.coefficients[0]) if dim != layout.block_dim]
    if not coding.named or len(layout.coefficients) > 1 or len(dims) != 1:
        return regression
    datasets = groups.datasets | {"posterior": posterior.assign_coords({dims[0]: coding.names})}
    return replace(regression, groups=replace(groups, datasets=datasets))


def _read_trace(groups: Groups, inputs: Inputs) -> Regression:
    response, posterior = observed_name(groups, inputs.y), groups["posterior"]
    stored = unstack_statistics(groups[STATISTICS])[0] if FIT in groups else None
    if stored is not None and inputs.family and as_family(inputs.family) is not GAUSSIAN:
        raise ValueError(
            f"This trace is of a Gaussian model, so it cannot be {inputs.family!r}. Leave family= "
            "out, or fit that family with NumPyro, PyMC or Bambi."
        )
    inputs = complete(inputs, groups)
    if stored is not None and inputs.coefficients is None:
        inputs = replace(inputs, coefficients=read_specification(groups[FIT]).layout.coefficients)
    X = stored if inputs.X is None else inputs.X
    match, X, source_order = match_design(posterior, X, inputs, stored)
    check_draws(posterior, match.layout.names)
    per_outcome = bool(match.layout.block_dim) and inputs.outcomes > 1
    specification = Specification(
        match.layout, match.coding, per_outcome=per_outcome, response=response
    )
    if isinstance(X, SufficientStats):
        stats, rows = _select(X, match, inputs), None
    else:
        stats, rows = None, _read_rows(specification, groups, X, inputs)
    is_own = stored is not None and inputs.offset is None and is_same_data(stored, stats, rows)

    count = len(rows.X) // (inputs.outcomes if per_outcome else 1) if rows else -1
    derived = find_derived(posterior, match.layout, count, [*inputs.parameter_names, "sigma"])
    sees_all = is_own or (rows is not None and rows.offset is not None and rows.offset.ndim == 2)
    others = [] if is_own else find_other_terms(posterior, match.layout, derived)
    if inputs.intercept is None and is_mean_of_other_term(posterior, match.layout, others):
        specification = replace(specification, layout=replace(match.layout, intercept=None))
        inputs = replace(inputs, intercept=False)
    others = [] if sees_all else others

    reproducible = is_own
    if is_own and stored is not None:
        specification = without_response(specification, inputs, posterior)
        stats = stats or replace(stored, coding=match.coding)
    elif rows is None or rows.y is None:
        specification = without_response(specification, inputs, posterior)
        if stats is not None and not others:
            specification, stats = against_statistics(specification, posterior, stats)
    else:
        specification, rows, reproducible = against_response(
            specification, inputs, groups, rows, others
        )
    if rows is None and specification.family.discrete:
        raise ValueError(
            f"A {specification.family_name} model needs the rows of X, not statistics."
        )
    unseen = f"perhaps terms in {listing(others)}" if others and not reproducible else None
    return Regression(
        groups,
        replace(specification, extra_terms=unseen or describe_offset(rows)),
        match.terms,
        source_order,
        rows,
        [name for name in derived if name not in specification.variables],
        reproducible and rows is not None and rows.y is not None,
        stats,
        exact_mean(groups, match.layout) if is_own else None,
    )


def _read_rows(specification: Specification, groups: Groups, X: TableLike, inputs: Inputs) -> Rows:
    index, block_dim = inputs.index, specification.layout.block_dim
    if index is not None and not block_dim:
        raise ValueError("index= is for one coefficient vector per group, but the trace has one.")
    if index is None and block_dim:
        index = stored_index(groups, block_dim)
    by_row = {name: getattr(inputs, name) for name in ("y", "offset", "trials", "weights")}
    return read_rows(specification, groups["posterior"], X, index=index, **by_row)


def _select(stats: SufficientStats, match: Match, inputs: Inputs) -> SufficientStats:
    if match.layout.block_dim or inputs.offset is not None:
        raise ValueError("Offsets, and a coefficient vector per group, need the rows of X.")
    return stats.select(match.coding) if stats.coding.named else replace(stats, coding=match.coding)
