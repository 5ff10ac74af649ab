"""Estimates, intervals and inclusion, for one method or several."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ..errors import listing
from ..reports.entries import short_label, subset_of
from ..selective.targets import TARGET
from . import canvas
from .canvas import COLOURS, GREY, PALE, SMALL
from .estimates import Estimates, read_estimates
from .text import display_names, interval_text, percent

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SCALES = {
    "units": "coefficient",
    "sd": "effect of one standard deviation of the predictor",
    "row": "coefficient (each row on its own scale)",
}
MARKERS = "osD^vPXp"
# An interval can be read when it takes up this share of the axis.
NARROWEST = 0.02


def plot_forest(
    results: Any,
    coverage: float = 0.95,
    calibration: str = "auto",
    *,
    by: str = "coefficient",
    exponentiate: bool = False,
    subset: str | int | Sequence[str | int] | None = None,
    top: int | None = 25,
    scale: str = "auto",
    limits: tuple[float, float] | None = None,
    var_names: str | Sequence[str] | None = None,
    filter_vars: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Each coefficient's estimate and interval, with its inclusion probability beside it.

    A hollow marker is not selected. An interval that runs past the axis ends in an arrow.

    Parameters
    ----------
    results
        A result or any other trace, a table from `summary` or `selective.intervals`, a dict or
        list of those, or what `compare` returns.
    coverage, calibration, by, exponentiate, var_names, filter_vars
        As in `summary`. Tables and comparisons keep the intervals that they have.
    subset
        The coefficients to show, in this order.
    top
        Without a subset, the most rows; None for all. The most often selected are kept.
    scale
        The axis is in the coefficients' own "units", in the effect of one "sd" of each predictor,
        or scaled for each "row". The printed numbers are in the axis's units, if it has any.
        "auto" is "units", or "row" if some intervals would be too short to read.
    limits
        The ends of the axis.
    ax
        By default, that of a new figure of a fitting size.

    Examples
    --------
    >>> X, y = ni.datasets.diabetes()
    >>> ax = ni.plot_forest(ni.immerse(ni.sample_conjugate(X, y), X), subset=["bmi", "map"])
    """
    if scale not in ("auto", *SCALES):
        raise ValueError(f"scale must be one of {listing(['auto', *SCALES])}; got {scale!r}.")
    if limits is not None and not -np.inf < limits[0] < limits[1] < np.inf:
        raise ValueError(f"limits must be two finite numbers, the smaller first; got {limits}.")
    methods = read_estimates(
        results,
        coverage=coverage,
        calibration=calibration,
        by=by,
        exponentiate=exponentiate,
        var_names=var_names,
        filter_vars=filter_vars,
    )
    if len({method.ratios for method in methods}) > 1:
        raise ValueError(
            "Some of these are ratios and some are not. Give all the same exponentiate=."
        )
    ratios = methods[0].ratios
    if ratios and limits is not None:
        if limits[0] <= 0:
            raise ValueError(f"limits must be positive for ratios; got {limits}.")
        limits = np.log(limits[0]), np.log(limits[1])
    # A selective table lacks rows, so the others set the order.
    tables = [method.table for method in sorted(methods, key=lambda method: method.selective)]
    every = pd.concat(tables).index.unique()
    rows = _relevant(every, methods, top) if subset is None else _chosen(every, subset)
    scale, factor, (low, high) = _choose_scale(methods, rows, scale)
    margin = 0.04 * (high - low) or 1.0
    limits = limits or (low - margin, high + margin)

    count = len(methods)
    row_inches = max(canvas.ROW_INCHES, 0.135 * (count + 0.6))
    notes = _notes(methods, scale)
    if subset is None and len(rows) < len(every):
        notes.append(f"The {len(rows)} most often selected of {len(every)} coefficients.")
    height = 0.8 + canvas.room_under(notes) + 0.4 * (count > 1) + row_inches * max(len(rows), 2)
    ax = canvas.axes(ax, height, canvas.WIDTH + canvas.room_for(list(rows)))
    canvas.name_rows(ax, list(rows))
    for row in range(0, len(rows), 2):
        ax.axhspan(row - 0.5, row + 0.5, color=PALE, linewidth=0, zorder=0)
    ax.axvline(0, color=GREY, linewidth=0.8, zorder=1)
    step = 1 / (count + 0.6)
    size = canvas.font_size(ax, len(rows) * (1 if count == 1 else 1 / step), SMALL + 0.5)
    has_inclusion = any(table["inclusion"].notna().any() for table in tables)
    clipped = False
    for k, method in enumerate(methods):
        table = method.table.reindex(rows).assign(factor=factor)
        table["y"] = np.arange(len(rows)) + step * (k - (count - 1) / 2)
        table, style = table.dropna(subset="selected"), _style(k, method)
        clipped |= _draw(ax, table.dropna(subset="estimate"), limits, style, 0.6 * size)
        if scale == "sd":
            table = table.assign(
                **table[["estimate", "lower", "upper", "sd"]].mul(table["factor"], axis=0)
            )
        if ratios:
            table = table.assign(**np.exp(table[["estimate", "lower", "upper"]]))
        _print_numbers(
            ax, table, ratios, has_inclusion, size, style["color"] if count > 1 else None
        )
    ax.set_xlim(limits)
    if scale == "row":
        ax.set_xticks([0], ["1" if ratios else "0"])
    elif ratios:
        _ratio_ticks(ax, limits)
    _print_headings(ax, has_inclusion, size)
    if count > 1:
        _legend(ax, methods)
    label = SCALES[scale]
    if ratios:
        label = label.replace("coefficient", "ratio").replace("effect of", "ratio for")
    if all(method.selective for method in methods):
        label = label.replace("coefficient", TARGET)
    canvas.caption(
        ax,
        label,
        *notes,
        "An arrow marks an interval that goes on past the axis." if clipped else "",
        "" if len(rows) else "No predictor was selected.",
    )
    return ax


def _ratio_ticks(ax: Axes, limits: tuple[float, float]) -> None:
    from matplotlib.ticker import LogLocator, MaxNLocator

    low, high = np.exp(np.clip(limits, -300, 300))
    locator = (
        MaxNLocator(5)
        if high < 4 * low
        else LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,), numticks=8)
    )
    ticks = [tick for tick in locator.tick_values(low, high) if low <= tick <= high]
    ax.set_xticks(np.log(ticks), [f"{tick:g}" for tick in ticks])


def _style(k: int, method: Estimates) -> dict[str, Any]:
    return {
        "color": COLOURS[k % len(COLOURS)],
        "marker": MARKERS[(k + k // len(MARKERS)) % len(MARKERS)],
        "linestyle": (0, (3, 1)) if method.selective else "-",
    }


def _chosen(every: pd.Index, subset: Any) -> pd.Index:
    keys = [subset] if isinstance(subset, str | int | np.integer) else subset
    keys = [short_label(key) if isinstance(key, str) and key not in every else key for key in keys]
    return every[canvas.most_relevant(np.array(subset_of(keys, list(every))), None)]


def _across(columns: Sequence[pd.Series], rows: pd.Index) -> pd.DataFrame:
    return pd.DataFrame({k: column.reindex(rows) for k, column in enumerate(columns)}, rows)


def _relevant(every: pd.Index, methods: list[Estimates], top: int | None) -> pd.Index:
    """By inclusion or else selection, then by the estimate against its interval's length."""
    tables = [method.table for method in methods]
    votes = _across([t["inclusion"].fillna(t["selected"]) for t in tables], every).sum(axis=1)
    sizes = _across([t["estimate"].abs() / (t["upper"] - t["lower"]) for t in tables], every)
    order = np.lexsort((-sizes.sum(axis=1), -votes))
    return every[np.sort(canvas.most_relevant(order, top))]


def _choose_scale(
    methods: list[Estimates], rows: pd.Index, scale: str
) -> tuple[str, pd.Series, tuple[float, float]]:
    """The scale, what it multiplies each row by, and the range that the axis must cover."""
    lower, upper = (_across(ends, rows) for ends in zip(*(method.extent() for method in methods)))
    lower, upper, length = lower.min(axis=1), upper.max(axis=1), (upper - lower).max(axis=1)
    reach = np.maximum(lower.abs(), upper.abs())
    factors = {
        "units": pd.Series(1.0, rows),
        "sd": _across([method.table["spread"] for method in methods], rows).mean(axis=1),
        "row": 1 / reach.where(reach > 0, 1.0),
    }
    if factors["sd"].isna().any():
        if scale == "sd":
            raise ValueError(
                "scale='sd' needs a trace, and rows that are all among its predictors. Use "
                "scale='row'."
            )
        del factors["sd"]
    for name in ["units", "row"] if scale == "auto" else [scale]:
        factor = factors[name]
        low, high = np.nanmin([0, *(lower * factor)]), np.nanmax([0, *(upper * factor)])
        if ((length * factor)[length > 0] >= NARROWEST * (high - low)).all():
            break
    return name, factor, (low, high)


def _draw(
    ax: Axes,
    table: pd.DataFrame,
    limits: tuple[float, float],
    style: dict[str, Any],
    size: float,
) -> bool:
    """Draw one method, and say whether any of its intervals was clipped."""
    y, colour, marker = table["y"].to_numpy(), style["color"], style["marker"]
    estimate, *ends = (table[["estimate", "lower", "upper"]].T * table["factor"]).to_numpy()
    lower, upper = np.clip(ends, *limits)
    ax.hlines(y, lower, upper, color=colour, linewidth=0.33 * size, linestyle=style["linestyle"])
    past = [ends[0] < limits[0], ends[1] > limits[1]]
    # Carets, with their tips at the ends of the axis.
    for edge, rows, caret in zip(limits, past, (4, 5)):
        if rows.any():
            ax.plot([edge] * rows.sum(), y[rows], ls="", marker=caret, c=colour, ms=1.5 * size)
    faces = [colour if selected else ax.get_facecolor() for selected in table["selected"]]
    ax.scatter(estimate, y, size**2, marker=marker, facecolors=faces, edgecolors=colour, zorder=3)
    return bool(np.any(past))


def _print_numbers(
    ax: Axes,
    table: pd.DataFrame,
    ratios: bool,
    has_inclusion: bool,
    size: float,
    colour: str | None,
) -> None:
    style = {"fontsize": size, "color": colour}
    for row in table.to_dict("records"):
        if not np.isnan(row["inclusion"]):
            canvas.beside(ax, row["y"], 5.5 * size, percent(row["inclusion"]), ha="right", **style)
        unit = np.fmin(row["upper"] - row["lower"], 4 * row["sd"])
        text = (
            "several columns"
            if np.isnan(row["estimate"])
            else interval_text(row["estimate"], row["lower"], row["upper"], unit, ratios)
        )
        canvas.beside(ax, row["y"], (1 + 6 * has_inclusion) * size, text, **style)


def _print_headings(ax: Axes, has_inclusion: bool, size: float) -> None:
    style = {"fontsize": size, "va": "bottom", "alpha": 0.75}
    if has_inclusion:
        canvas.beside(ax, -0.5, 5.5 * size, "inclusion", ha="right", **style)
    canvas.beside(ax, -0.5, (1 + 6 * has_inclusion) * size, "estimate  [interval]", **style)


def _legend(ax: Axes, methods: list[Estimates]) -> None:
    from matplotlib.lines import Line2D

    handles = [Line2D([], [], **_style(k, method)) for k, method in enumerate(methods)]
    names = display_names([method.name for method in methods])
    canvas.legend_above(ax, handles, names, 3 if max(map(len, names)) < 18 else 2)


def _notes(methods: list[Estimates], scale: str) -> list[str]:
    owners: dict[str, list[str]] = {}
    for method in methods:
        for line in method.note.splitlines():
            owners.setdefault(line, []).append(method.name)
    notes = [
        line if len(names) == len(methods) else f"{', '.join(names)}: {line}"
        for line, names in owners.items()
    ]
    hollow = any(not method.table["selected"].all() for method in methods)
    key = "A hollow marker is not selected. " * hollow
    notes.append(key + "Printed numbers are in the data's units." * (scale == "row"))
    if any(method.selective for method in methods):
        notes.append(
            "Dashed intervals have another target: the coefficient in the model that the lasso "
            "selected, not in the full model."
        )
    return notes
