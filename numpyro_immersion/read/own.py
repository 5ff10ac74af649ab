"""Read a trace from one of the library's own samplers, which says what it is."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..design.labels import positions, row_keys, row_labels
from ..design.statistics import SufficientStats
from ..families import as_family
from ..result import FIT, Result
from ..solver import Geometry
from ..traces.containers import Groups
from ..traces.layout import by_draw, flatten, spread_draws
from .base import Reading, Request, check_draws, observed_name, regressions_of
from .described import complete
from .matching import match_design
from .table import TableModel, with_rows

BY_ROW = ("X", "weights", "offset", "trials")


def read_own(groups: Groups, request: Request) -> Reading | None:
    """None if the arguments describe other data than those that were fitted."""
    result = Result(groups, immersed=False)
    family, intercept = result.specification.family, result.layout.intercept or False
    assert family is not None
    if request.family and as_family(request.family).name != family.name:
        raise ValueError(
            f"This trace is of a {family.name} model, so it cannot be {request.family!r}. Leave "
            "family= out, or fit that family."
        )
    if request.names not in ([], ["beta"]) or request.intercept not in (None, True, intercept):
        return None
    posterior = result.whole_posterior()
    check_draws(posterior, result.layout.names)
    groups = replace(groups, datasets=groups.datasets | {"posterior": posterior})
    # Either order is checked against the fit's statistics, so labels that were reset do no harm.
    for ordered in filter(None, [_in_order_of_rows(groups, row_labels(request.X)), groups]):
        if reading := _read_fitted(result, ordered, request):
            return reading
    return None


def _in_order_of_rows(groups: Groups, index: pd.Index | None) -> Groups | None:
    """The trace with its rows as X has them now, if X has the fit's labels in another order."""
    if index is None or "observed_data" not in groups or not index.is_unique:
        return None
    numbers = groups["observed_data"].get_index("obs")
    if "row_keys" in groups[FIT]:
        index, numbers = pd.Index(row_keys(index)), pd.Index(groups[FIT]["row_keys"].values)
    if len(index) != len(numbers) or index.equals(numbers) or not numbers.is_unique:
        return None
    order = positions(index, numbers, "the rows")
    return None if (order < 0).any() else with_rows(groups, "obs", order)


def _read_fitted(result: Result, groups: Groups, request: Request) -> Reading | None:
    specification, posterior = result.specification, groups["posterior"]
    stored, response = result.statistics()[0], observed_name(groups, request.y)
    constants: dict[str, Any] = {k: a.values for k, a in groups.variables("constant_data").items()}
    lacking = [name for name in BY_ROW if getattr(request, name) is None]
    request = replace(request, **{name: constants[name] for name in lacking if name in constants})
    others = {name: data for name, data in groups.datasets.items() if name != "constant_data"}
    request = complete(request, replace(groups, datasets=others))
    match, X, order = match_design(
        posterior,
        stored if request.X is None else request.X,
        ["beta"],
        specification.layout.intercept or False,
        stored.coding,
    )
    coding = stored.coding if stored.coding.named or not match.coding.named else match.coding
    specification = replace(specification, coding=coding, terms=coding.sources, response=response)
    assert specification.family is not None
    if isinstance(X, SufficientStats):
        if request.cluster is not None or not specification.family.quadratic:
            needs = "cluster=" if request.cluster is not None else "This family"
            raise ValueError(f"{needs} needs the rows, and not their statistics. Pass X.")
        stats = X.select(coding) if X.coding.named else replace(X, coding=coding)
        if not _has_same_statistics(stored, stats) or "offset" not in lacking:
            return None
        model = None
    else:
        stats = replace(stored, coding=coding)
        model = TableModel.read(specification, posterior, replace(request, X=X))
        if not _has_same_rows(stored, model) or not _has_same_vectors(groups, model):
            return None
        model = None if model.y is None else model
    regressions = regressions_of(
        specification,
        posterior,
        model.rows() if model else None,
        (model or TableModel(specification, None)).parameters(posterior),
        stats=stats if specification.family.quadratic else None,
        exact=_exact_mean(result, posterior),
    )
    return Reading(groups, specification, regressions, model, source_order=order)


def _has_same_statistics(stored: SufficientStats, given: SufficientStats) -> bool:
    if not _has_same_means(stored, given.n, given.mean):
        return False
    # Two roots of the same cross-products differ, so compare what they do to one vector.
    spread = _slack(stored)[0]
    probe = np.random.default_rng(0).normal(size=len(spread)) / np.where(spread > 0, spread, 1)
    first, second = (Geometry(s.matrix, factored=s.factored).times(probe) for s in (stored, given))
    return bool((abs(first - second) <= 1e-8 * stored.weight * len(probe) * spread).all())


def _has_same_vectors(groups: Groups, model: TableModel) -> bool:
    """Whether y, the offset and the trials are those of the trace, row by row."""
    stored: Any = groups.variables("constant_data") | groups.variables("observed_data")
    if "y" in stored and model.y is not None and not np.allclose(stored["y"], model.y, 1e-12, 0):
        return False
    return all(
        np.array_equal(getattr(model, name), stored.get(name)) for name in ("offset", "trials")
    )


def _slack(stored: SufficientStats) -> tuple[np.ndarray, np.ndarray]:
    """Each column's spread, and how far rounding may move its mean."""
    squares = (stored.matrix**2).sum(axis=0) if stored.factored else stored.matrix.diagonal()
    spread = np.sqrt(squares / stored.weight)
    return spread, 1e-9 * spread + 1e-12 * abs(stored.mean)


def _has_same_means(stored: SufficientStats, n: int, mean: np.ndarray) -> bool:
    return (n, len(mean)) == (stored.n, len(stored.mean)) and bool(
        (abs(mean - stored.mean) <= _slack(stored)[1]).all()
    )


def _has_same_rows(stored: SufficientStats, model: TableModel) -> bool:
    """Whether these are the data that were fitted, in O(np) work."""
    weights = np.ones(model.X.shape[0]) if model.weights is None else model.weights
    y_mean = stored.mean[-1] if model.y is None else weights @ model.y / weights.sum()
    mean = np.append(weights @ model.X / weights.sum(), y_mean)
    if not _has_same_means(stored, int(np.count_nonzero(weights)), mean):
        return False
    if model.y is None:
        return True
    (spread, slack), matrix = _slack(stored), stored.matrix
    expected = matrix[:, -1] @ matrix if stored.factored else matrix[-1]
    tolerance = slack[:-1] * spread[-1] + abs(mean[:-1]) * 1e-15 * abs(mean[-1])
    gap = (weights * (model.y - y_mean)) @ model.X - expected[:-1]
    return bool((abs(gap) <= 10 * stored.weight * tolerance).all())


def _exact_mean(result: Result, posterior: xr.Dataset) -> xr.Dataset | None:
    """The conjugate posterior's mean, unless the draws have been changed since."""
    fit, names = result.group(FIT), result.layout.names
    if fit.attrs["method"] != "conjugate" or not set(names) <= set(fit.data_vars):
        return None
    draws = by_draw(posterior, names, spread_draws(posterior, 64))
    gap = abs(np.median(draws, axis=0) - flatten(fit, names))
    is_near = (gap <= 3 * draws.std(axis=0) + 1e-12 * abs(draws[0])).all()
    return fit if len(draws) < 16 or is_near else None
