"""Anything that has intervals, as the tables that a forest plot draws."""

from collections.abc import Mapping
from dataclasses import dataclass
from textwrap import shorten
from typing import Any

import numpy as np
import pandas as pd

from ..comparison.fits import SELECTED_MODEL
from ..comparison.tables import Comparison
from ..design.scaling import Options, Scaling
from ..reports.calibration import resolve_calibration
from ..reports.captions import describe_intervals
from ..reports.reading import open_trace
from ..reports.summary import summary
from ..result import STATISTICS, Result
from ..selective.targets import TARGET
from ..traces.containers import unpack
from ..traces.specification import OFFSET
from .text import predictor_names

COLUMNS = ["estimate", "lower", "upper", "inclusion", "selected", "sd", "spread"]
# An interval after selection can be of any length. Only this many of its estimate's standard
# deviations, to each side, count towards the axis.
REACH = 5.0


@dataclass(frozen=True)
class Estimates:
    """One method's `COLUMNS` by predictor. `spread` is the predictor's standard deviation."""

    name: str
    table: pd.DataFrame
    selective: bool
    note: str
    ratios: bool = False  # whether the user is shown the exponentials of these numbers

    def extent(self) -> tuple[pd.Series, pd.Series]:
        """The part of each interval that the axis must show."""
        table = self.table.replace([-np.inf, np.inf], np.nan)
        reach = REACH * table["sd"] if self.selective else np.nan
        lower = np.fmax(table["lower"], table["estimate"] - reach)
        upper = np.fmin(table["upper"], table["estimate"] + reach)
        return np.fmin(lower, table["estimate"]), np.fmax(upper, table["estimate"])


def read_estimates(results: Any, **options: Any) -> list[Estimates]:
    """`options` go to `summary`."""
    if isinstance(results, Comparison):
        return [_from_comparison(results, name) for name in results.methods.index]
    if isinstance(results, list | tuple):
        results = {f"result {k}": result for k, result in enumerate(results, 1)}
    elif not isinstance(results, dict):
        results = {"": results}
    if not results:
        raise ValueError("There is nothing to plot. Give at least one result.")
    return [_read(str(name), result, options) for name, result in results.items()]


def _read(name: str, result: Any, options: Mapping[str, Any]) -> Estimates:
    if isinstance(result, pd.DataFrame):
        table = pd.DataFrame(result).assign(spread=np.nan)
        if not {"estimate", "lower", "upper"} <= set(table) or table.index.has_duplicates:
            raise ValueError(
                "A table needs one row for each coefficient, with the columns estimate, lower and "
                "upper, as from summary or selective.intervals."
            )
        attrs = result.attrs
    else:
        table = summary(result, **options)
        attrs, table = table.attrs, pd.DataFrame(table).assign(spread=_spread(result))
    selective, note = attrs.get("target") == TARGET, attrs.get("caption", "")
    if selective:
        note = f"{100 * attrs['coverage']:g}% intervals, {attrs['method']}"
    else:
        table = table.assign(sd=np.nan)  # a summary's is of the projected draws, not the estimate
    if levels := attrs.get("reference_levels"):
        note += f"\nReference levels: {shorten(', '.join(map(' = '.join, levels.items())), 200)}."
    if ratios := bool(attrs.get("exponentiated")):
        with np.errstate(divide="ignore"):
            table = table.assign(**np.log(table[["estimate", "lower", "upper"]]))
    table = _complete(table, predictor_names(list(map(str, table.index))))
    return Estimates(name, table, selective, note, ratios)


def _from_comparison(comparison: Comparison, name: str) -> Estimates:
    table, result = comparison.coefficients.loc[name], comparison.results[name]
    selective = table["target"].iloc[0] == SELECTED_MODEL
    if selective:
        own = _read(name, result, {}).table
        return Estimates(name, own, True, f"{100 * comparison.coverage:g}% intervals")
    spread = _spread(result)
    table = table.assign(spread=spread.set_axis(predictor_names(list(spread.index))))
    reader = open_trace(result)
    note = describe_intervals(reader, comparison.coverage, resolve_calibration(reader, "auto"))
    return Estimates(name, _complete(table, list(table.index)), False, note)


def _complete(table: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    if "selected" not in table:
        table = table.assign(selected=True)
    return table.reindex(columns=COLUMNS).astype(float).set_axis(pd.Index(names, dtype=object))


def _spread(trace: Any) -> pd.Series:
    """Each predictor's standard deviation by label, where the trace knows it."""
    if STATISTICS not in unpack(trace):
        return pd.Series(dtype=float)
    reader = Result(trace, immersed=False)
    specification, names = reader.specification, reader.layout.coefficients
    if specification.draws_alone or specification.extra_terms not in (None, OFFSET):
        # These statistics are of the loss, and not of the columns themselves.
        return pd.Series(dtype=float)
    spreads = [Scaling(stats, Options()).spread for stats in reader.statistics()]
    return pd.Series(reader.by_entry(spreads, names, np.nan), reader.labels(names))
