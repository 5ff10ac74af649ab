"""Split the user's data into training and held-out rows, keeping the form that it came in."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..design.tables import Table, TableLike, as_frame, with_seen_levels


class Fold(NamedTuple):
    held_out: np.ndarray  # a mask over all rows
    X: TableLike
    y: np.ndarray
    X_new: TableLike
    y_new: np.ndarray


def split_rows(X: TableLike, table: Table, y: np.ndarray, labels: np.ndarray) -> Iterator[Fold]:
    """A method has no say on what its training rows never show: a rare dummy, or a rare level."""
    frame = as_frame(X)
    named = frame is not None
    frame = pd.DataFrame(table.values, columns=table.coding.names) if frame is None else frame
    varies = _varies(frame)
    for label in range(labels.max() + 1):
        held_out = labels == label
        kept = _varies(frame[~held_out]) | ~varies
        training, new = frame.loc[~held_out, kept], frame.loc[held_out, kept]
        new = with_seen_levels(new, training, table.coding.levels)
        if not named and kept.all():
            training, new = training.to_numpy(), new.to_numpy()
        yield Fold(held_out, training, y[~held_out], new, y[held_out])


def _varies(frame: pd.DataFrame) -> np.ndarray:
    values = frame.to_numpy()
    return (values != values[0]).any(axis=0)
