"""A data frame that prints as a table for a paper. Its values stay unrounded."""

from html import escape
from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd

# Columns in the units of the coefficient, which are rounded alike within a row.
IN_UNITS = ("estimate", "lower", "upper", "mean", "sd", "truth")
SHARES = ("inclusion", "credibility", "stability", "coverage")
WIDTH, MOST_NAMED = 100, 6


class Table(pd.DataFrame):
    """Its `attrs` may hold a `caption`, the `hidden` columns, and factors' `reference_rows`."""

    @property
    def _constructor(self) -> type[Table]:
        return Table

    def round(self, decimals: Any = 0, *args: Any, **kwargs: Any) -> Table:
        """Rounded as pandas does, and then shown with those digits."""
        table = super().round(decimals, *args, **kwargs)
        table.attrs = self.attrs | {"rounded": True}
        return table

    def cells(self) -> pd.DataFrame:
        """The table as it is shown, ready for `to_latex`, `to_markdown` or `to_csv`."""
        plain, hidden = pd.DataFrame(self), self.attrs.get("hidden", [])
        plain.attrs = {}
        # Columns that were picked out by hand are all shown.
        if set(hidden) <= set(plain.columns):
            plain = plain.drop(columns=hidden)
        if self.attrs.get("rounded"):
            return plain
        lengths = np.full(len(plain), np.nan)
        if {"lower", "upper"} <= set(plain.columns) and plain.columns.is_unique:
            lower, upper = (
                pd.to_numeric(plain[end], errors="coerce") for end in ("lower", "upper")
            )
            lengths = (upper.astype(float) - lower.astype(float)).to_numpy()
        ratios = bool(self.attrs.get("exponentiated"))
        texts = [
            [_cell(column, value, length, ratios) for column, value in zip(plain.columns, row)]
            for row, length in zip(plain.astype(object).to_numpy(), lengths)
        ]
        cells = pd.DataFrame(texts, plain.index, plain.columns, dtype=object)
        return self._with_reference_rows(cells) if "estimate" in cells.columns else cells

    def _with_reference_rows(self, cells: pd.DataFrame) -> pd.DataFrame:
        for first, label in self.attrs.get("reference_rows", {}).items():
            if first in cells.index and cells.index.is_unique:
                row = pd.DataFrame("", [label], cells.columns).assign(estimate="reference")
                at = cells.index.get_loc(first)
                cells = pd.concat([cells.iloc[:at], row, cells.iloc[at:]])
        return cells

    def _shown(self) -> tuple[pd.DataFrame, list[str]]:
        """Of a long table pandas would show the two ends, and hide what was found."""
        notes, most = self.attrs.get("caption", "").splitlines(), pd.get_option("display.max_rows")
        selected = self.get("selected")
        is_mask = isinstance(selected, pd.Series) and selected.dtype == bool
        if most and len(self) > most and is_mask and 0 < selected.sum() < len(self):
            note = f"Only the {selected.sum():,} selected rows of {len(self):,} are shown."
            return self[selected.to_numpy()].cells(), [note, *notes]
        return self.cells(), notes

    def __repr__(self) -> str:
        cells, notes = self._shown()
        # In a terminal pandas would drop the middle columns, which are the interval.
        with pd.option_context(
            "display.max_columns", 20, "display.width", WIDTH, "display.max_colwidth", None
        ):
            lines = map(str.rstrip, repr(cells).splitlines())
        return "\n".join([*lines, *(fill(note, WIDTH) for note in notes)])

    def _repr_html_(self) -> str | None:
        cells, notes = self._shown()
        with pd.option_context("display.max_colwidth", None):
            table = cells._repr_html_()
        caption = "<br>".join(map(escape, notes))
        # The classes keep a notebook from reading dollar signs as mathematics.
        return table and f'<div class="tex2jax_ignore mathjax_ignore">{table}<p>{caption}</p></div>'


def _cell(column: object, value: object, length: float, ratios: bool) -> str:
    if column == "term" and isinstance(value, str):
        return short_term(value)
    if isinstance(value, tuple):
        if column == "terms" and len(value) > MOST_NAMED:
            return f"{value[0]}, {value[1]}, ..., {value[-1]} ({len(value)} terms)"
        return ", ".join(map(str, value))
    if not isinstance(value, float | np.floating):
        return "" if value is None else str(value)
    if np.isnan(value):
        return ""
    if column in SHARES:
        return f"{value:.2f}" if column != "coverage" else f"{value:.3f}"
    if column in ("r_hat", "ess_bulk"):
        return f"{value:.2f}" if column == "r_hat" else f"{value:.0f}"
    if column == "p_value":
        return f"{value:#.2g}" if value else "<1e-300"
    if column in ("elpd", "elpd_diff", "se_diff"):
        return f"{value:z.1f}"
    return rounded(float(value), length if column in IN_UNITS else np.nan, ratios)


def short_term(name: str) -> str:
    """Of many terms that enter together, the first and the number of the others."""
    first, *rest = name.split(" + ")
    return f"{first} + {len(rest)} more" if len(rest) > 1 and len(name) > 25 else name


def rounded(value: float, unit: float = np.nan, is_ratio: bool = False) -> str:
    """To the second digit of `unit`, or else to three digits.

    What is not zero never looks it, and a ratio keeps at least two digits.
    """
    if value == 0 or not np.isfinite(value):
        return "0" if value == 0 else str(value)
    size = int(np.floor(np.log10(abs(value))))
    unit = min(unit, abs(value)) if is_ratio else unit
    place = min(int(np.floor(np.log10(unit))) - 1, size) if 0 < unit < np.inf else size - 2
    if place >= -5 and size < 6:
        return f"{value:.{max(-place, 0)}f}"
    return f"{value:.{min(max(size - place, 1), 6)}e}"
