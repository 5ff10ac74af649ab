"""Read a trace from one of the library's own samplers, which says what it is."""

from dataclasses import replace

import numpy as np
import xarray as xr

from ..design.statistics import SufficientStats
from ..families import as_family
from ..result import FIT, Result
from ..traces.containers import Groups
from ..traces.layout import by_draw, flatten, spread_draws
from .base import Reading, Request, check_draws, observed_name, regressions_of
from .described import complete
from .matching import match_design
from .table import TableModel


def read_own(groups: Groups, request: Request) -> Reading | None:
    """None if the arguments describe other data than those that were fitted."""
    result = Result(groups, immersed=False)
    specification, posterior, stored = (
        result.specification,
        result.whole_posterior(),
        result.statistics()[0],
    )
    assert specification.family is not None
    if request.family and as_family(request.family).name != specification.family.name:
        raise ValueError(
            f"This trace is of a {specification.family.name} model, so it cannot be "
            f"{request.family!r}. Leave family= out, or fit that family."
        )
    if request.names not in ([], ["beta"]) or request.intercept not in (
        None,
        True,
        specification.layout.intercept or False,
    ):
        return None
    check_draws(posterior, specification.layout.names)
    groups = replace(groups, datasets=groups.datasets | {"posterior": posterior})
    constants = {name: a.values for name, a in groups.variables("constant_data").items()}
    response = observed_name(groups, request.y)
    if request.offset is not None and not np.array_equal(request.offset, constants.get("offset")):
        return None
    lacking = [
        name for name in ("X", "weights", "offset", "trials") if getattr(request, name) is None
    ]
    request = replace(request, **{name: constants.get(name) for name in lacking})
    request = complete(
        request,
        replace(
            groups, datasets={k: v for k, v in groups.datasets.items() if k != "constant_data"}
        ),
    )
    X, order, model = stored if request.X is None else request.X, [], None
    match, X, order = match_design(
        posterior, X, ["beta"], specification.layout.intercept or False, stored.coding
    )
    coding = stored.coding if stored.coding.named or not match.coding.named else match.coding
    specification = replace(specification, coding=coding, terms=coding.sources, response=response)
    if isinstance(X, SufficientStats):
        if request.cluster is not None:
            raise ValueError("cluster= needs the rows. Pass X.")
        stats = X.select(coding) if X.coding.named else replace(X, coding=coding)
        if not _has_same_means(stored, stats.n, stats.mean) or not np.allclose(
            stats.matrix, stored.matrix, 1e-9, 0
        ):
            return None
    else:
        model, stats = (
            TableModel.read(specification, posterior, replace(request, X=X)),
            replace(stored, coding=coding),
        )
        if not _has_same_rows(stored, model):
            return None
    has_rows = model is not None and model.y is not None
    regressions = regressions_of(
        specification,
        posterior,
        model.rows() if model and has_rows else None,
        (model if model and has_rows else TableModel(specification, None)).parameters(posterior),
        stats=stats if specification.family.quadratic else None,
        exact=_exact_mean(result, posterior),
    )
    return Reading(
        groups, specification, regressions, model if has_rows else None, source_order=order
    )


def _slack(stored: SufficientStats) -> tuple[np.ndarray, np.ndarray]:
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
    return bool(
        (
            abs((weights * (model.y - y_mean)) @ model.X - expected[:-1])
            <= 10 * stored.weight * tolerance
        ).all()
    )


def _exact_mean(result: Result, posterior: xr.Dataset) -> xr.Dataset | None:
    """The conjugate posterior's mean, unless the draws have been changed since."""
    fit, names = result.group(FIT), result.layout.names
    if fit.attrs["method"] != "conjugate" or not set(names) <= set(fit.data_vars):
        return None
    draws = by_draw(posterior, names, spread_draws(posterior, 64))
    gap = abs(np.median(draws, axis=0) - flatten(fit, names))
    return (
        fit
        if len(draws) < 16 or (gap <= 3 * draws.std(axis=0) + 1e-12 * abs(draws[0])).all()
        else None
    )
