"""Which coefficients, and which models, are probable."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ..reports.selection import open_result, read_by, selected_terms, visited_models
from ..result import Result
from ..traces.containers import Trace
from . import canvas
from .canvas import COLOURS, GREY, PALE, SMALL
from .text import percent, predictor_names

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_MODELS = 100


def ranked_inclusion(reader: Result, names: Sequence[str], by_term: bool) -> pd.DataFrame:
    """Each label's `name`, `inclusion` and first `entry`, most probable first."""
    index, members, selected = selected_terms(reader, names, by_term=by_term, labelled=True)
    table = pd.DataFrame(
        {
            "name": predictor_names(index),
            "inclusion": selected.mean(axis=0),
            "entry": [own[0] for own in members],
        },
        index,
    )
    return table.sort_values("inclusion", ascending=False, kind="stable")


def plot_inclusion(
    result: Trace,
    *,
    top: int | None = 25,
    by: str = "term",
    var_names: str | Sequence[str] | None = None,
    filter_vars: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Inclusion probabilities as bars, most probable first. Those above 0.5 are selected.

    Parameters
    ----------
    result
        A result of `immerse`.
    top
        The most bars; None for all.
    by, var_names, filter_vars
        As in `summary`.
    ax
        By default, that of a new figure of a fitting size.
    """
    reader, variables, notes = open_result(result, var_names, filter_vars)
    table = ranked_inclusion(reader, variables, read_by(by))
    shown = table.iloc[canvas.most_relevant(np.arange(len(table)), top)]
    names = list(shown["name"])
    inclusion, rest = shown["inclusion"], table["inclusion"].iloc[len(shown) :]

    ax = canvas.axes(ax, 1.0 + canvas.ROW_INCHES * len(shown), 6.5 + canvas.room_for(names))
    colours = np.where(inclusion > 0.5, COLOURS[0], GREY).tolist()
    ax.barh(range(len(shown)), inclusion, 0.7, color=colours)
    ax.axvline(0.5, color=GREY, linestyle="--", linewidth=0.8, zorder=0)
    canvas.name_rows(ax, names)
    ax.set_xlim(0, 1)
    size = canvas.font_size(ax, len(shown), SMALL + 0.5)
    for row, share in enumerate(inclusion):
        canvas.beside(ax, row, 4.5 * size, percent(share), ha="right", fontsize=size)
    hidden = f"{len(rest)} more, none above {percent(rest.max())}." if len(rest) else ""
    canvas.caption(ax, "inclusion probability", hidden, *notes)
    return ax


def plot_models(
    result: Trace,
    models: int = 10,
    *,
    top: int | None = 25,
    by: str = "term",
    var_names: str | Sequence[str] | None = None,
    filter_vars: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The most probable models as the columns of a grid, with a row for each term.

    Parameters
    ----------
    result
        A result of `immerse`.
    models
        How many to show.
    top
        The most rows; None for all. Terms on which these models differ are kept first.
    by, var_names, filter_vars
        As in `summary`.
    ax
        By default, that of a new figure of a fitting size.
    """
    if not (isinstance(models, int | np.integer) and 1 <= models <= MOST_MODELS):
        raise ValueError(f"models must be a whole number from 1 to {MOST_MODELS}; got {models!r}.")
    reader, variables, notes = open_result(result, var_names, filter_vars)
    table = ranked_inclusion(reader, variables, read_by(by))
    visited = visited_models(reader, variables, read_by(by))
    best = visited.head(models)
    present = np.column_stack([table.index.isin(model) for model in best["model"]])
    in_any, in_all = present.any(axis=1), present.all(axis=1)
    rows = np.sort(canvas.most_relevant(np.lexsort((in_all, ~in_any)), top))
    if len(rows) < len(table) and in_any.any():
        rows = rows[in_any[rows]]

    names = list(table["name"].iloc[rows])
    width = 2.0 + 0.5 * max(len(best), 8) + canvas.room_for(names)
    ax = canvas.axes(ax, canvas.MARGIN_INCHES + canvas.ROW_INCHES * len(rows), width)
    row, column = np.indices(present[rows].shape).reshape(2, -1)
    colours = np.where(present[rows].ravel(), COLOURS[0], PALE).tolist()
    ax.bar(column, 0.86, 0.9, row - 0.43, color=colours)
    canvas.name_rows(ax, names)
    ax.set_xlim(-0.5, len(best) - 0.5)
    ax.set_xticks(range(len(best)), map(percent, best["probability"]), fontsize=SMALL)
    ax.tick_params(axis="x", length=0)
    ax.spines["bottom"].set_visible(False)
    ax.grid(False)

    hidden = np.ones(len(table), bool)
    hidden[rows] = False
    kinds = {"all": in_all, "some": in_any & ~in_all, "none": ~in_any}
    counts = {kind: np.count_nonzero(hidden & mask) for kind, mask in kinds.items()}
    left_out = ", ".join(f"{count} in {kind}" for kind, count in counts.items() if count)
    canvas.caption(
        ax,
        "model, by its probability",
        "A filled cell is in the model.",
        f"Models shown: {len(best)} of {len(visited):,} visited, with "
        f"{percent(best['cumulative'].iloc[-1])} of the draws.",
        f"Not shown: {left_out} of these models." if left_out else "",
        *notes,
    )
    return ax
