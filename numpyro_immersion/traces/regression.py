"""From a trace and the user's arguments to one checked regression."""

from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from ..design.coding import Coding
from ..design.limits import check_entries
from ..design.statistics import SufficientStats
from ..design.storage import unstack_statistics
from ..design.tables import TableLike, as_floats, as_frame, infer_coding
from ..errors import listing
from .consistency import against_statistics, checked_draws
from .containers import Groups
from .derived import find_derived, find_other_terms
from .fitted import FIT, STATISTICS, read_specification
from .inputs import Inputs, complete, observed_name, stored_index
from .layout import flatten, labels, own_dims
from .likelihood import against_response, without_response
from .matching import Match, match_coefficients
from .observations import read_rows
from .specification import Rows, Specification


@dataclass(frozen=True)
class Regression:
    groups: Groups
    specification: Specification
    terms: list[str]  # the term of each column
    source_order: list[str]  # X's own columns, in the user's order
    rows: Rows | None
    stats: SufficientStats | None  # given in place of rows, or known without reading them
    has_response: bool
    response: str | None  # its name in `observed_data`
    # Whether the rows give the whole linear predictor, so that the likelihood can be recomputed.
    reproducible: bool
    derived: list[str]
    exact_mean: xr.Dataset | None = None

    @property
    def posterior(self) -> xr.Dataset:
        return self.groups["posterior"]


def read_regression(groups: Groups, inputs: Inputs) -> Regression:
    response, posterior = observed_name(groups, inputs.y), groups["posterior"]
    stored = unstack_statistics(groups[STATISTICS])[0] if FIT in groups else None
    inputs = complete(inputs, groups)
    X = stored if inputs.X is None else inputs.X
    if stored is not None and inputs.coefficients is None:
        inputs = replace(inputs, coefficients=read_specification(groups[FIT]).layout.coefficients)
    match, X, source_order = _match(posterior, X, inputs, stored)
    _check_draws(posterior, match.layout.names)
    per_outcome = bool(match.layout.block_dim) and np.ndim(inputs.y) == 2
    specification = Specification(match.layout, match.coding, per_outcome=per_outcome)

    if isinstance(X, SufficientStats):
        stats, rows = _select(X, match, inputs), None
    else:
        stats, rows = None, _read_rows(specification, groups, X, inputs)
    is_own = stored is not None and inputs.offset is None and _same_data(stored, stats, rows)
    derived = inputs.derived
    if derived is None:
        spared = [*map(str, (inputs.family_parameters or {}).values()), "sigma"]
        count = (
            len(rows.X) // (match.layout.blocks(posterior) if per_outcome else 1) if rows else -1
        )
        derived = find_derived(posterior, match.layout, count, spared)
    sees_all = is_own or inputs.from_model or (rows is not None and np.ndim(rows.offset) == 2)
    others = [] if sees_all else find_other_terms(posterior, match.layout, list(derived))

    reproducible = is_own
    if is_own:
        specification = without_response(specification, inputs, posterior)
        stats = stats or (stored and replace(stored, coding=match.coding))
    elif rows is None or rows.y is None:
        specification = without_response(specification, inputs, posterior)
        if stats is not None and not others:
            specification, stats = against_statistics(specification, posterior, stats)
    else:
        specification, rows, reproducible = against_response(
            specification, inputs, groups, response, rows, others
        )
    if rows is None and specification.family.discrete:
        raise ValueError(
            f"A {specification.family_name} model needs the rows of X, not statistics."
        )
    if rows is not None and rows.offset is not None:
        specification = replace(specification, extra_terms="an offset or random effects")
    elif others and not reproducible:
        specification = replace(specification, extra_terms=f"perhaps terms in {listing(others)}")
    return Regression(
        groups,
        specification,
        list(inputs.terms or match.terms),
        source_order,
        rows,
        stats,
        stats is not None or inputs.y is not None,
        response,
        reproducible and rows is not None and rows.y is not None,
        [name for name in derived if name not in specification.layout.names],
        _exact_mean(groups, match) if is_own else None,
    )


def _match(
    posterior: xr.Dataset, X: TableLike, inputs: Inputs, stored: SufficientStats | None
) -> tuple[Match, TableLike, list[str]]:
    """Pair the coefficients with X, less a column of ones that a separate intercept stands for."""

    def attempt(coding: Coding, order: list[str]) -> tuple[Match, TableLike, list[str]]:
        return (
            match_coefficients(posterior, coding, inputs.coefficients, inputs.intercept),
            X,
            order,
        )

    if isinstance(X, SufficientStats):
        return attempt(X.coding, X.coding.sources)
    frame = as_frame(X)
    if frame is not None:
        X = frame if not hasattr(X, "iloc") else X
        if stored is not None and stored.coding.named and set(stored.coding.sources) <= set(frame):
            return attempt(stored.coding, list(frame.columns))
        # A column that names each row's coefficient vector is not a predictor.
        indexes = [d for name in posterior for d in own_dims(posterior, str(name)) if d in frame]
        coding = infer_coding(frame.drop(columns=indexes))
    else:
        coding = infer_coding(X)
    order = coding.sources if frame is None else list(frame.columns)
    try:
        return attempt(coding, order)
    except ValueError:
        values = as_floats(X, "X") if frame is None else frame
        ones = np.asarray((values == 1).all(axis=0))
        if values.ndim != 2 or ones.sum() != 1:
            raise
    X = values[:, ~ones] if frame is None else frame.loc[:, ~ones]
    coding = infer_coding(X)
    return attempt(coding, coding.sources)


def _check_draws(posterior: xr.Dataset, names: list[str]) -> None:
    draws = posterior.sizes["chain"] * posterior.sizes["draw"]
    if not draws:
        raise ValueError("The posterior has no draws.")
    check_entries(draws, sum(posterior.variables[name].size for name in names) // draws)
    for name in names:
        values = flatten(posterior, [name])
        if not np.isfinite([values.min(), values.max()]).all():
            bad = np.argwhere(~np.isfinite(values))
            chain, draw, entry = bad[0]
            raise ValueError(
                f"The draws of {name!r} have {len(bad)} missing or infinite values, first "
                f"{labels(posterior, [name])[entry]} in chain {chain}, draw {draw}. Drop those "
                "draws, or sample again."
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


def _same_data(stored: SufficientStats, stats: SufficientStats | None, rows: Rows | None) -> bool:
    """Whether these are the data that one of our own methods fitted, in O(np) work."""
    if stats is not None:
        n, mean = stats.n, stats.mean
    elif rows is not None:
        weights = np.ones(len(rows.X)) if rows.weights is None else rows.weights
        y_mean = stored.mean[-1] if rows.y is None else weights @ rows.y / weights.sum()
        n, mean = np.count_nonzero(weights), np.append(weights @ rows.X / weights.sum(), y_mean)
    if (n, len(mean)) != (stored.n, len(stored.mean)):
        return False
    matrix = stored.matrix
    spread = np.sqrt(
        ((matrix**2).sum(axis=0) if stored.factored else matrix.diagonal()) / stored.weight
    )
    slack = 1e-9 * spread + 1e-12 * abs(stored.mean)
    if (abs(mean - stored.mean) > slack).any():
        return False
    if rows is None or rows.y is None:
        return stats is None or np.allclose(stats.matrix, matrix, rtol=1e-9, atol=0)
    expected = matrix[:, -1] @ matrix if stored.factored else matrix[-1]
    found = (weights * (rows.y - mean[-1])) @ rows.X
    tolerance = (
        10 * stored.weight * (slack[:-1] * spread[-1] + abs(mean[:-1]) * 1e-15 * abs(mean[-1]))
    )
    return bool((abs(found - expected[:-1]) <= tolerance).all())


def _exact_mean(groups: Groups, match: Match) -> xr.Dataset | None:
    """The conjugate posterior's mean, unless the draws have been changed since."""
    fit, posterior = groups[FIT], groups["posterior"]
    if fit.attrs["method"] != "conjugate" or not set(match.layout.names) <= set(fit.data_vars):
        return None
    draws = match.layout.read_coefficients(posterior)[checked_draws(posterior, 64)]
    gap = abs(np.median(draws, axis=0) - match.layout.read_coefficients(fit)[0])
    return (
        fit
        if len(draws) < 16 or (gap <= 3 * draws.std(axis=0) + 1e-12 * abs(draws[0])).all()
        else None
    )
