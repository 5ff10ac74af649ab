"""One coefficient's posterior: an atom at zero, and a density elsewhere."""

from __future__ import annotations

from textwrap import fill
from typing import TYPE_CHECKING

import numpy as np
from scipy.ndimage import gaussian_filter1d

from ..reports.entries import positions
from ..reports.reading import open_trace
from ..reports.summary import summary
from ..traces.containers import Trace
from . import canvas
from .canvas import COLOURS, GREY, SMALL
from .text import percent

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Fewer draws than this on one side of zero are shown one by one.
FEWEST, BINS = 50, 400
# The share of the axes under the baseline, which holds the interval, and above probability 1.
FOOT, HEAD = 0.1, 0.1


def plot_coefficient(
    result: Trace,
    coefficient: str | int,
    coverage: float = 0.95,
    calibration: str = "auto",
    *,
    ax: Axes | None = None,
) -> Axes:
    """A coefficient's projected posterior, with its dense posterior and its interval.

    The stem is the probability of exactly zero, on the right axis. The shaded area is the rest.

    Parameters
    ----------
    result
        A result of `immerse`, or a trace from `sample_conjugate` or `baselines`.
    coefficient
        Its label (`"beta[bmi]"`), predictor (`"bmi"`) or position.
    coverage, calibration
        Of the interval, as in `summary`.
    ax
        By default, that of a new figure.
    """
    reader = open_trace(result)
    names = reader.layout.names
    present = np.flatnonzero(reader.present(names))
    (position,) = positions([coefficient], list(np.array(reader.labels(names))[present]))
    table = summary(result, coverage, calibration, var_names=names)
    row, draws = table.iloc[position], reader.draws(names)[..., present[position]].ravel()

    notes = table.attrs["caption"].splitlines()
    ax, peaks = canvas.axes(ax, 3.7 + canvas.room_under(notes)), []
    for side in draws[draws < 0], draws[draws > 0]:
        if curve := _density(side, len(draws)):
            ax.fill_between(
                *curve, color=COLOURS[0], alpha=0.55, linewidth=0, label="non-zero draws"
            )
            peaks.append(curve[1].max())
        elif side.size:
            ax.plot(side, 0 * side, ls="", marker=2, color=COLOURS[0], label="single draws")
    # A wide design's dense draws are mostly prior, and would flatten the rest.
    if reader.is_immersed and not reader.is_wide:
        dense = reader.dense(names)[..., present[position]].ravel()
        if curve := _density(dense, len(dense)):
            ax.plot(*curve, color=GREY, linestyle="--", linewidth=1, label="before projection")
            peaks.append(curve[1].max())
    # The height that stands for probability 1.
    height = max(peaks, default=1.0)
    ax.axhline(0, color=GREY, linewidth=0.6)
    ax.set_ylim(-FOOT * height, (1 + HEAD) * height)
    ax.set_yticks([tick for tick in ax.get_yticks() if peaks and 0 <= tick <= height])
    ax.set_ylabel("posterior density")
    if zero := float(np.mean(draws == 0)):
        _draw_atom(ax, zero, height)
    level = -FOOT * height / 2
    interval = f"estimate and {100 * coverage:g}% interval"
    ends = np.array([row["lower"], row["upper"]], float)
    if np.isinf(ends).any():
        interval, ends = f"{interval} (unbounded)", np.array(ax.get_xlim())
    ax.plot(ends, [level] * 2, color=COLOURS[2], lw=2, label=interval)
    ax.plot(row["estimate"], level, "o", color=COLOURS[2], markersize=5)

    entries = {label: handle for handle, label in zip(*ax.get_legend_handles_labels())}
    canvas.legend_above(ax, list(entries.values()), list(entries), 2 + (len(entries) < 4))
    canvas.caption(ax, fill(table.index[position], 60, max_lines=3, placeholder="…"), *notes)
    return ax


def _draw_atom(ax: Axes, share: float, height: float) -> None:
    colour = COLOURS[1]
    ax.plot([0, 0], [0, share * height], color=colour, lw=2, marker="o", markevery=[1], zorder=4)
    ax.annotate(
        f"{percent(share)} exactly 0",
        (0, share * height),
        (0, 6),
        textcoords="offset points",
        ha="center",
        color=colour,
        fontsize=SMALL + 1,
        bbox={"facecolor": ax.get_facecolor(), "alpha": 0.8, "linewidth": 0, "pad": 1},
    )
    right = ax.secondary_yaxis(
        "right", functions=(lambda y: np.asarray(y) / height, lambda q: np.asarray(q) * height)
    )
    right.set_ticks([0, 0.5, 1])
    right.set_ylabel("probability of exactly 0")
    right.set_color(colour)


def _density(values: np.ndarray, total: int) -> tuple[np.ndarray, np.ndarray] | None:
    """A kernel estimate whose area is these draws' share of `total`.

    It is reflected at their extremes, so that it spills neither across zero nor into the gap that
    a thresholding map leaves.
    """
    if len(values) < FEWEST or np.ptp(values) <= 1e-10 * abs(values).max():
        return None
    counts, edges = np.histogram(values, BINS)
    width = edges[1] - edges[0]
    spread = min(values.std(), np.ptp(np.quantile(values, [0.25, 0.75])) / 1.34)
    bandwidth = max(1.06 * spread * len(values) ** -0.2 / width, 0.5)
    smooth = gaussian_filter1d(counts / (total * width), bandwidth, mode="reflect")
    return np.r_[edges[0], edges[:-1] + width / 2, edges[-1]], np.pad(smooth, 1, mode="edge")
