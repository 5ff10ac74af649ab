"""A data frame that prints as a table for a paper. Its values stay unrounded."""

from html import escape
from textwrap import fill

import numpy as np
import pandas as pd

# Columns in the units of the coefficient, which are rounded alike within a row.
IN_UNITS = ("estimate", "lower", "upper", "mean", "sd", "truth")
SHARES = ("inclusion", "credibility", "stability", "coverage")
WIDTH = 100


class Table(pd.DataFrame):
    """Its `attrs` may hold a `caption`, the `hidden` columns, and each factor's `reference_rows`."""

    @property
    def _constructor(self) -> type["Table"]:
        return Table

    def cells(self) -> pd.DataFrame:
        """The table as it is shown, in text."""
        plain = pd.DataFrame(self)
        plain.attrs, hidden = {}, self.attrs.get("hidden", [])
        # Columns that were picked out by hand are all shown.
        if set(hidden) <= set(plain.columns):
            plain = plain.drop(columns=hidden)
        if not {"lower", "upper"} <= set(plain.columns) or plain.columns.has_duplicates:
            lengths = np.full(len(plain), np.nan)
        else:
            lengths = pd.to_numeric(plain["upper"] - plain["lower"], errors="coerce").to_numpy(
                float
            )
        cells = plain.astype(object)
        for k, name in enumerate(plain.columns):
            cells.iloc[:, k] = [
                _cell(name, value, length) for value, length in zip(plain.iloc[:, k], lengths)
            ]
        return self._with_reference_rows(cells) if "estimate" in cells.columns else cells

    def _with_reference_rows(self, cells: pd.DataFrame) -> pd.DataFrame:
        for first, label in self.attrs.get("reference_rows", {}).items():
            if first in cells.index and cells.index.is_unique:
                row, at = (
                    pd.DataFrame("", [label], cells.columns).assign(estimate="reference"),
                    cells.index.get_loc(first),
                )
                cells = pd.concat([cells.iloc[:at], row, cells.iloc[at:]])
        return cells

    def __repr__(self) -> str:
        # In a terminal pandas would drop the middle columns, which are the interval.
        with pd.option_context(
            "display.max_columns", None, "display.width", WIDTH, "display.max_colwidth", None
        ):
            notes = [fill(line, WIDTH) for line in self.attrs.get("caption", "").splitlines()]
            return "\n".join([*map(str.rstrip, repr(self.cells()).splitlines()), *notes])

    def _repr_html_(self) -> str:
        notes = "<br>".join(map(escape, self.attrs.get("caption", "").splitlines()))
        with pd.option_context("display.html.use_mathjax", False):
            table = self.cells()._repr_html_() or ""
        return f'{table}<p class="tex2jax_ignore mathjax_ignore">{notes}</p>'


def _cell(column: object, value: object, length: float) -> str:
    if isinstance(value, tuple):
        return ", ".join(map(str, value))
    if not isinstance(value, float | np.floating):
        return "" if value is None else str(value)
    if np.isnan(value):
        return ""
    if column in SHARES:
        return f"{value:.2f}" if column != "coverage" else f"{value:.3f}"
    if str(column).startswith(("elpd", "se_")):
        return f"{value:z.1f}"
    return rounded(float(value), length if column in IN_UNITS else np.nan)


def rounded(value: float, unit: float = np.nan) -> str:
    """To the second digit of `unit`, or else to three digits. What is not zero never looks it."""
    if value == 0 or not np.isfinite(value):
        return "0" if value == 0 else str(value)
    size = int(np.floor(np.log10(abs(value))))
    place = min(int(np.floor(np.log10(unit))) - 1, size) if 0 < unit < np.inf else size - 2
    if place >= -5 and size < 6:
        return f"{value:.{max(-place, 0)}f}"
    return f"{value:.{min(max(size - place, 1), 6)}e}"
