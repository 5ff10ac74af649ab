"""How predictions improve as terms are added."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ..reports.table import short_term
from . import canvas
from .canvas import COLOURS, GREY, SMALL
from .text import percent

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_submodels(table: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Each submodel's predictive score less the dense model's, with one standard error.

    Parameters
    ----------
    table
        What `submodels` returns, or some of its rows.
    ax
        By default, that of a new figure of a fitting size.

    Examples
    --------
    >>> X, y = ni.datasets.diabetes()
    >>> ax = ni.plot_submodels(ni.submodels(ni.sample_conjugate(X, y), X))
    """
    needed = {"term", "elpd_diff", "se_diff", "stability", "suggested"}
    if not isinstance(table, pd.DataFrame) or not needed <= set(table) or table.empty:
        raise ValueError("This is not a table of submodels. Call submodels(trace, X) first.")
    rows = canvas.most_relevant(np.arange(len(table)), None)
    names = [
        f"{size}: + {short_term(term)}" if size else "0" for size, term in table["term"].items()
    ]
    notes = table.attrs.get("caption", "").splitlines()
    height = 1.0 + canvas.room_under(notes) + canvas.ROW_INCHES * max(len(table), 3)
    ax = canvas.axes(ax, height, 6.5 + canvas.room_for(names))
    canvas.name_rows(ax, names)
    gaps, errors = table["elpd_diff"].to_numpy(), table["se_diff"].to_numpy()
    # A dense model with more predictors than rows can lie so far behind as to flatten the curve.
    if (gaps - errors).min() <= np.ptp(gaps) + 2 * errors.max():
        ax.axvline(0, color=GREY, linestyle="--", linewidth=0.8)
    colours = np.where(table["suggested"], COLOURS[1], COLOURS[0]).tolist()
    ax.plot(gaps, rows, color=GREY, linewidth=0.6, zorder=1)
    ax.hlines(rows, gaps - errors, gaps + errors, colors=colours, linewidth=1.8)
    ax.scatter(gaps, rows, 24, colours, zorder=3)
    size = canvas.font_size(ax, len(table), SMALL + 0.5)
    if table["stability"].notna().any():
        canvas.beside(
            ax, -0.5, 5 * size, "stability", ha="right", va="bottom", fontsize=size, alpha=0.75
        )
    for row, share, is_suggested in zip(rows, table["stability"], table["suggested"]):
        if not np.isnan(share):
            canvas.beside(ax, row, 5 * size, percent(share), ha="right", fontsize=size)
        if is_suggested:
            canvas.beside(ax, row, 6 * size, "suggested", fontsize=size, color=COLOURS[1])
    canvas.caption(ax, "elpd less that of the dense model, with one standard error", *notes)
    return ax
