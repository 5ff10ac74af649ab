"""Score one method's answer on one data set, against the target of that method."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..comparison.fits import as_fit
from ..errors import listing
from ..reports.regions import Region
from ..selective.targets import TARGET as SELECTIVE_TARGET
from .data import DataSet

MEASURES = ("coverage", "length", "inclusion", "selected")


class Score(NamedTuple):
    """NaN marks what an answer does not give, such as the interval of an unselected predictor."""

    coefficients: np.ndarray  # (measures, p)
    joint: float  # whether the region, or all of the intervals at once, covered
    radius: float


class Outcome(NamedTuple):
    """One method on one data set."""

    scores: dict[str, Score]
    seconds: float
    failure: str | None


type Record = dict[str, Outcome]  # every method on one data set


def blank_score(p: int) -> Score:
    return Score(np.full((len(MEASURES), p), np.nan), np.nan, np.nan)


def score_all(method: str, answer: Any, data: DataSet) -> dict[str, Score]:
    if isinstance(answer, dict):
        return {f"{method}/{key}": _score(method, each, data) for key, each in answer.items()}
    return {method: _score(method, answer, data)}


def _score(method: str, answer: Any, data: DataSet) -> Score:
    is_table = isinstance(answer, pd.DataFrame)
    if answer.attrs.get("target") == SELECTIVE_TARGET if is_table else hasattr(answer, "posterior"):
        fit = as_fit(answer, data)
        table = fit.table().reindex(data.table.coding.names)
        return _score_table(table, fit.true_values(data.beta))
    if is_table and {"lower", "upper"} <= set(answer.columns):
        return _score_table(_in_column_order(method, answer, data), data.beta)
    if isinstance(answer, Region):
        truth = {f"beta[{name}]": b for name, b in zip(data.table.coding.names, data.beta)}
        truth = {f"beta[{j}]": b for j, b in enumerate(data.beta)} | truth
        covered = answer.contains(truth)
        return blank_score(len(data.beta))._replace(joint=float(covered), radius=answer.radius)
    raise TypeError(
        f"The method {method!r} returned a {type(answer).__name__}. It must return a table with "
        "the columns lower and upper, as summary does, a trace, a region, or a dict of those."
    )


def _score_table(table: pd.DataFrame, target: np.ndarray) -> Score:
    missing = np.full(len(table), np.nan)
    # pandas would copy the attrs for each column that is taken.
    plain = pd.DataFrame(table)
    plain.attrs = {}
    lower, upper, inclusion, selected = (
        plain[name].to_numpy(float) if name in plain else missing
        for name in ("lower", "upper", "inclusion", "selected")
    )
    length = upper - lower
    given, covered = ~np.isnan(length), (lower <= target) & (target <= upper)
    values = np.array([np.where(given, covered, np.nan), length, inclusion, selected])
    return Score(values, float(covered[given].all()) if given.any() else np.nan, np.nan)


def _in_column_order(method: str, table: pd.DataFrame, data: DataSet) -> pd.DataFrame:
    """A row for each column of X, found by its name, its label in `summary` or its position."""
    names, rows = data.table.coding.names, list(map(str, table.index))
    labels = [f"beta[{name}]" for name in names]
    if rows == labels:
        return table
    positions = list(map(str, range(len(names))))
    for known in (labels, names, [f"beta[{j}]" for j in positions], positions):
        if len(set(rows)) == len(rows) and set(rows) <= set(known):
            return table.set_axis(rows).reindex(known)
    raise ValueError(
        f"The method {method!r} returned the rows {listing(rows)}, which are not the coefficients "
        f"{listing(labels)}. Give each coefficient at most one row, and nothing else."
    )
