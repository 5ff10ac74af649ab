"""The way in and the way out that the baselines share: checked data, and a labelled trace."""

from typing import NamedTuple

import numpy as np

from ..design.scaling import Scaling
from ..design.statistics import SufficientStats, sufficient_stats, summarise_rows
from ..design.tables import Table, TableLike, read_table, read_vector

type Seed = int | np.random.Generator | None


class Data(NamedTuple):
    stats: SufficientStats
    table: Table | None  # None, like y, when only statistics were given
    y: np.ndarray | None


def read_data(X: TableLike | SufficientStats, y: TableLike) -> Data:
    if isinstance(X, SufficientStats) or y is None:
        return Data(sufficient_stats(X, y), None, None)
    table = read_table(X)
    y = read_vector(y, "y", table)
    return Data(summarise_rows(table, y), table, y)


def check_regression(scaling: Scaling) -> None:
    """Refuse a constant y, and a perfect fit that leaves rows to spare."""
    if scaling.wide:
        scaling.noise(scaling.response_variance, scaling.n)
    else:
        scaling.least_squares_noise()


def in_user_units(scaling: Scaling, u: np.ndarray, error: np.ndarray) -> dict[str, np.ndarray]:
    """`beta` and `intercept`, from the solver's coefficients and the error in the mean of y."""
    beta = scaling.outward(u)
    if not scaling.options.centre:
        return {"beta": beta}
    level = scaling.stats.mean[-1] + error - beta @ scaling.centre
    column = scaling.intercept_column()
    if column is None:
        return {"beta": beta, "intercept": level}
    beta[..., column] = level
    return {"beta": beta}
