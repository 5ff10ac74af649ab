"""Read a trace that comes with X and perhaps some arguments, but without its model."""

from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from ..design.statistics import SufficientStats
from ..design.tables import TableLike
from ..errors import listing
from ..families import GAUSSIAN, as_family
from ..traces.containers import Groups
from ..traces.layout import by_draw
from ..traces.specification import OFFSET, RANDOM_EFFECTS, Specification
from .base import (
    Reading,
    Request,
    check_draws,
    observed_name,
    regressions_of,
)
from .confirmation import judge_statistics
from .derived import find_derived, find_other_terms
from .draws import read_draws
from .matching import Match, match_design
from .search import ADVICE, find_likelihood, parameter_choices
from .table import TableModel, in_order_of_rows


def complete(request: Request, groups: Groups) -> Request:
    """Fill in y from `observed_data`, and X and the index from `constant_data`."""
    y, X, dims = request.y, request.X, groups["posterior"].dims
    from_trace = y is None or isinstance(y, str)
    if from_trace:
        name = observed_name(groups, y)
        y = groups["observed_data"][name] if name else None
    X = stored_design(groups) if X is None else X
    if isinstance(y, xr.DataArray) and y.ndim == 2:
        # Outcomes go last; they are the dimension that y shares with the coefficients.
        y = y.T if [dim in dims for dim in y.dims] == [True, False] else y
    if isinstance(X, xr.DataArray) and X.ndim == 2:
        rows_last = isinstance(y, xr.DataArray) and X.dims[1] in y.dims
        X = X.T if rows_last or [dim in dims for dim in X.dims] == [True, False] else X
    if from_trace and y is not None:
        y = y.drop_vars(y.dims[0], errors="ignore")
    return replace(request, X=X, y=y)


def stored_design(groups: Groups) -> TableLike:
    """The one design matrix in `constant_data`, if there is one."""
    constants = groups.variables("constant_data")
    matrices = [name for name, values in constants.items() if values.ndim == 2]
    if len(matrices) > 1:
        matrices = [name for name in matrices if name.lower() == "x"]
    if len(matrices) == 1:
        return constants[matrices[0]]
    vectors = {name: values.values for name, values in constants.items() if values.ndim == 1}
    return pd.DataFrame(vectors) if len({len(a) for a in vectors.values()}) == 1 else None


def read_described(groups: Groups, request: Request) -> Reading:
    response = observed_name(groups, request.y)
    groups = in_order_of_rows(groups, response, request.X)
    posterior = groups["posterior"]
    is_stored, request = request.X is None, complete(request, groups)
    taken = [name for name in (request.family_parameters or {}).values() if isinstance(name, str)]
    try:
        free = posterior.drop_vars(taken, errors="ignore")
        match, X, order = match_design(free, request.X, request.coefficients, request.intercept)
    except ValueError:
        if not (is_stored and request.names):
            raise
        return read_draws(groups, request, "constant_data does not hold their predictors")
    check_draws(posterior, match.layout.names)
    per_outcome = bool(match.layout.block_dim) and np.shape(request.y)[1:] > (1,)
    specification = Specification(
        *match,
        per_outcome=per_outcome,
        response=response,
        reference_levels=match.coding.reference_levels,
    )
    if isinstance(X, SufficientStats):
        return replace(_read_statistics(groups, specification, X, request), source_order=order)
    if (dim := match.layout.block_dim) and request.index is None and not per_outcome:
        constants = groups.variables("constant_data")
        stored = (constants[n].values for n in (f"{dim}_idx", f"{dim}_index") if n in constants)
        request = replace(request, index=next(stored, None))
    table = TableModel.read(specification, posterior, replace(request, X=X))
    count = table.X.shape[0] // (match.layout.blocks(posterior) if per_outcome else 1)
    derived = find_derived(posterior, match.layout, count, [*taken, "sigma"])
    varies = table.offset is not None and table.offset.ndim == 2
    others = [] if varies else find_other_terms(posterior, match.layout, derived)
    model, reason = find_likelihood(table, groups, request, bool(others), is_stored)
    if reason:
        # A family that the user named still serves for predictions.
        named = model.specification if request.family else replace(specification, family=None)
        extra = OFFSET if table.offset is not None else None
        reading = read_draws(groups, request, reason, match, count)
        specification = replace(
            reading.specification,
            family=named.family,
            parameters=named.parameters,
            extra_terms=f"perhaps terms in {listing(others)}" if others else extra,
            response=response,
        )
        return replace(reading, specification=specification, source_order=order)
    extra = None if table.offset is None else RANDOM_EFFECTS if varies else OFFSET
    specification = replace(model.specification, extra_terms=extra)
    used = [*specification.layout.names, *specification.parameters.values()]
    model = replace(
        model, specification=specification, derived=tuple(n for n in derived if n not in used)
    )
    regressions = regressions_of(
        specification, posterior, model.rows(), model.parameters(posterior), model.block
    )
    return Reading(groups, specification, regressions, model, list(model.derived), order)


def _read_statistics(
    groups: Groups, specification: Specification, stats: SufficientStats, request: Request
) -> Reading:
    posterior, layout = groups["posterior"], specification.layout
    if layout.block_dim or request.given("offset", "cluster", "trials"):
        raise ValueError("Offsets, clusters and a coefficient vector per group need the rows of X.")
    if request.family and as_family(request.family) != GAUSSIAN:
        raise ValueError(f"A {request.family} model needs the rows of X, not statistics.")
    stats = (
        stats.select(specification.coding)
        if stats.coding.named
        else replace(stats, coding=specification.coding)
    )
    specification = replace(specification, family=GAUSSIAN)
    specification = replace(
        specification, parameters=next(parameter_choices(specification, request, posterior))
    )
    beta, level = (
        by_draw(posterior, layout.coefficients).mean(axis=0),
        by_draw(posterior, layout.free).mean(axis=0).sum(),
    )
    shift = np.append(stats.mean[:-1], 0)
    errors = stats.squared_error(
        np.array([beta, beta]), np.array([level, level - beta @ shift[:-1]])
    )
    if layout.intercept and errors[1] < errors[0]:
        specification = replace(specification, shift=shift[:-1].tolist())
        folds = tuple(replace(fold, mean=fold.mean - shift) for fold in stats.folds)
        stats = replace(stats, mean=stats.mean - shift, folds=folds)
    checked = {"sigma": np.sqrt(errors.min() / stats.n)} | specification.parameters
    verdict = judge_statistics(replace(specification, parameters=checked), posterior, stats)
    derived = find_derived(posterior, layout, -1, [str(checked["sigma"])])
    if not verdict.confirmed:
        if verdict.contradicted and not find_other_terms(posterior, layout, derived):
            raise ValueError(
                "These statistics cannot be those of the model's data: the draws are not the "
                f"posterior of a Gaussian regression on them. {ADVICE}"
            )
        match = Match(layout, specification.coding, specification.terms)
        return read_draws(groups, request, "the statistics do not confirm a Gaussian model", match)
    parameters = TableModel(specification, None).parameters(posterior)
    regressions = regressions_of(specification, posterior, None, parameters, stats=stats)
    return Reading(groups, specification, regressions, derived=derived)
