"""What changes with lam: inclusion, and the score that chose it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from ..design.labels import positions
from ..immersion.path import inclusion_path
from ..reports.captions import span
from ..reports.selection import selected_terms
from ..result import ROWS, Result
from ..traces.containers import Trace
from ..traces.layout import coordinate, flatten, labels
from . import canvas
from .canvas import COLOURS, GREY
from .selection import ranked_inclusion
from .text import display_names

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis

SCORES = {"auto": "Cp", "cp": "Cp", "bic": "BIC"}
CROSS_VALIDATED = "held-out mean squared error"


def plot_path(
    result: Trace,
    lams: int | Sequence[float] | xr.Dataset = 25,
    *,
    top: int | None = 8,
    ax: Axes | None = None,
) -> Axes:
    """Each term's inclusion probability against lam, with the chosen values marked.

    Parameters
    ----------
    result
        A result of `immerse`.
    lams
        As in `inclusion_path`; or what that returned, which saves projecting again.
    top
        How many of the most probable terms get a colour and a name; the rest are grey.
    ax
        By default, that of a new figure.
    """
    reader = Result(result)
    names = reader.names()
    path = lams if isinstance(lams, xr.Dataset) else inclusion_path(result, lams)
    not_its_own = ValueError("This dataset is not the inclusion_path of this result.")
    if "lam" not in path.dims or not all(name in path for name in names):
        raise not_its_own
    places = positions(reader.labels(names), labels(path.isel(lam=0), names), "the path")
    if (places < 0).any():
        raise not_its_own
    shares = np.array([flatten(path.isel(lam=k), names)[places] for k in range(path.sizes["lam"])])
    # One line stands for a term only if its columns enter and leave together.
    members = selected_terms(reader, names)[1]
    together = not any(np.ptp(shares[:, entries], axis=1).any() for entries in members)
    table = ranked_inclusion(reader, names, by_term=together)
    shares, named = shares[:, table["entry"]], canvas.most_relevant(np.arange(len(table)), top)
    legend = display_names(list(table["name"]))[:top]
    grid, handles = path["lam"].values, []
    ax = canvas.axes(ax, 4.0, canvas.WIDTH + canvas.room_for(legend))
    ax.plot(grid, shares[:, len(named) :], color=GREY, linewidth=0.6, alpha=0.5)
    for k in named:
        style = ("-", "--", ":", "-.")[k // len(COLOURS) % 4]
        handles += ax.plot(grid, shares[:, k], color=COLOURS[k % len(COLOURS)], linestyle=style)
    if others := len(table) - len(named):
        handles, legend = [*handles, ax.lines[0]], [*legend, f"{others} more"]
    canvas.legend_beside(ax, handles, legend)
    ax.set_ylim(-0.02, 1.02)
    ax.set_ylabel("inclusion probability")
    _mark_lams(ax, reader, grid)
    return ax


def plot_tuning(result: Trace, *, ax: Axes | None = None) -> Axes:
    """The cross-validation, Cp or BIC curve that chose lam, with the chosen values marked.

    Parameters
    ----------
    result
        A result of `immerse` whose lam was "cp", "bic", "cv" or "cv-1se".
    ax
        By default, that of a new figure.
    """
    reader = Result(result)
    record, rule = reader.record, reader.settings.get("rule") or reader.settings["lam"]
    if "curve_lam" not in record:
        raise ValueError(
            f"lam={rule!r} was not chosen along a curve. Use lam='cp', 'bic', 'cv' or "
            "'cv-1se' in immerse."
        )
    grids, scores = (np.atleast_2d(record[name]) for name in ("curve_lam", "curve_score"))
    ax, handles = canvas.axes(ax, 3.8, 6.5), []
    for k, (grid, score) in enumerate(zip(grids, scores)):
        colour = COLOURS[k % len(COLOURS)]
        handles += ax.plot(grid, score, color=colour, marker="o", markersize=2.5, linewidth=1.2)
        if "curve_se" in record:
            error = np.atleast_2d(record["curve_se"])[k]
            ax.fill_between(grid, score - error, score + error, color=colour, alpha=0.2, lw=0)
    if reader.layout.block_dim and len(grids) <= len(COLOURS):
        blocks = coordinate(reader.posterior, reader.layout.block_dim)
        canvas.legend_beside(ax, handles, display_names(blocks))
    ax.set_ylabel(
        SCORES.get(rule, "held-out deviance" if ROWS in reader.groups else CROSS_VALIDATED)
    )
    # Far from its least value a curve can climb so high that the dip is lost.
    if np.nanmin(scores) > 0 and np.nanmax(scores) > 5 * np.nanmin(scores):
        ax.set_yscale("log")
        _plain_ticks(ax.yaxis, scores[~np.isnan(scores)])
    band = "The band is one standard error to each side." if "curve_se" in record else ""
    _mark_lams(ax, reader, grids[~np.isnan(scores)], band)
    return ax


def _plain_ticks(axis: Axis, values: np.ndarray) -> None:
    """On a short logarithmic axis, matplotlib's own labels run into each other."""
    from matplotlib.ticker import LogLocator, NullFormatter

    if values.max() < 500 * values.min():
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(NullFormatter())


def _mark_lams(ax: Axes, reader: Result, grid: np.ndarray, note: str = "") -> None:
    """The lam axis, with a line at each value that the result used."""
    lam = reader.record["lam"].values.ravel()
    values = np.r_[grid, lam]
    if (values > 0).all():
        ax.set_xscale("log")
        _plain_ticks(ax.xaxis, values)
    else:
        ax.set_xscale("symlog", linthresh=values[values > 0].min(initial=1))
    for value in np.unique(lam):
        ax.axvline(value, color=ax.xaxis.label.get_color(), linestyle="--", linewidth=1)
    canvas.caption(ax, "lam", f"Dashed: lam = {span(lam)}, as chosen.", note)
