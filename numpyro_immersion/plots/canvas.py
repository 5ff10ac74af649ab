"""What all the plots share: axes, colours, rows and captions."""

from __future__ import annotations

from collections.abc import Sequence
from textwrap import fill
from typing import TYPE_CHECKING, Any

import numpy as np

from .text import display_names, literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's colours, which stay distinct under colour blindness, and a purple.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#5d3a9b", "#8c6d31")
GREY, PALE = "#808080", "#80808020"
WIDTH, ROW_INCHES, MARGIN_INCHES = 7.5, 0.24, 1.3
SMALL = 8.0
MOST_ROWS = 1000
LEGEND: dict[str, Any] = {"frameon": False, "fontsize": SMALL + 0.5, "handlelength": 2.8}


def axes(ax: Axes | None, height: float = 4.0, width: float = WIDTH) -> Axes:
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.subplots(figsize=(width, height), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def room_for(names: Sequence[str]) -> float:
    """The inches that long names add to a figure's width."""
    return 0.07 * max([0, *(len(name) - 10 for name in display_names(names))])


def room_under(notes: Sequence[str]) -> float:
    """The inches that small print adds to a figure's height."""
    return 0.16 * sum(1 + len(note) // 75 for note in notes)


def most_relevant(order: np.ndarray, top: int | None) -> np.ndarray:
    """The first `top` of `order`, or all of it."""
    if top is not None and not (isinstance(top, int | np.integer) and top >= 1):
        raise ValueError(f"top must be a whole number of at least 1, or None; got {top!r}.")
    if len(order[:top]) > MOST_ROWS:
        raise ValueError(f"A plot can name at most {MOST_ROWS:,} coefficients. Lower top=.")
    return order[:top]


def font_size(ax: Axes, lines: float, largest: float = 10.0) -> float:
    """The size in points at which this many lines fit down the axes."""
    return min(largest, 0.85 * 72 * ax.bbox.height / ax.figure.dpi / max(lines, 1))


def name_rows(ax: Axes, names: Sequence[str]) -> None:
    """One row for each name, from the top down."""
    ax.set_yticks(range(len(names)), display_names(names), fontsize=font_size(ax, len(names)))
    ax.set_ylim(max(len(names), 1) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)
    ax.grid(False, axis="y")


def beside(ax: Axes, y: float, offset: float, text: str, **style: Any) -> None:
    """Text to the right of the axes, `offset` points away."""
    ax.annotate(
        text,
        (1, y),
        (offset, 0),
        xycoords=("axes fraction", "data"),
        textcoords="offset points",
        annotation_clip=False,
        **{"va": "center", **style},
    )


def legend_above(ax: Axes, handles: Sequence[Any], names: Sequence[str], columns: int) -> None:
    ax.legend(handles, names, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=columns, **LEGEND)


def legend_beside(ax: Axes, handles: Sequence[Any], names: Sequence[str]) -> None:
    ax.legend(handles, names, loc="upper left", bbox_to_anchor=(1.01, 1), **LEGEND)


def caption(ax: Axes, label: str, *notes: str) -> None:
    """The x axis's label, and small print under it."""
    ax.set_xlabel(literal(label))
    letters = int(np.clip(17 * ax.bbox.width / ax.figure.dpi, 40, 98))
    ax.annotate(
        literal("\n".join(fill(note, letters) for note in notes if note)),
        (0.5, 0),
        (0, -4),
        xycoords=ax.xaxis.label,
        textcoords="offset points",
        ha="center",
        va="top",
        fontsize=SMALL,
        alpha=0.75,
    )
