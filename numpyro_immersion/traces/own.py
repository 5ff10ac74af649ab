"""What is known exactly about a trace from one of the library's own methods."""

import numpy as np
import xarray as xr

from ..design.statistics import SufficientStats
from .consistency import checked_draws
from .containers import Groups
from .fitted import FIT
from .layout import Layout
from .specification import Rows


def is_same_data(stored: SufficientStats, stats: SufficientStats | None, rows: Rows | None) -> bool:
    """Whether these are the data that one of our own methods fitted, in O(np) work."""
    if stats is not None:
        n, mean = stats.n, stats.mean
    elif rows is not None:
        weights = np.ones(len(rows.X)) if rows.weights is None else rows.weights
        y_mean = stored.mean[-1] if rows.y is None else weights @ rows.y / weights.sum()
        n = int(np.count_nonzero(weights))
        mean = np.append(weights @ rows.X / weights.sum(), y_mean)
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


def exact_mean(groups: Groups, layout: Layout) -> xr.Dataset | None:
    """The conjugate posterior's mean, unless the draws have been changed since."""
    fit, posterior = groups[FIT], groups["posterior"]
    if fit.attrs["method"] != "conjugate" or not set(layout.names) <= set(fit.data_vars):
        return None
    draws = layout.read_coefficients(posterior)[checked_draws(posterior, 64)]
    gap = abs(np.median(draws, axis=0) - layout.read_coefficients(fit)[0])
    return (
        fit
        if len(draws) < 16 or (gap <= 3 * draws.std(axis=0) + 1e-12 * abs(draws[0])).all()
        else None
    )
