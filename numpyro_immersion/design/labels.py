"""Wherever two labelled things meet, they are paired here: by label, or not at all."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..errors import listing


def row_labels(values: object) -> pd.Index | None:
    """The labels along the first axis, if there are any."""
    if isinstance(values, pd.DataFrame | pd.Series):
        return values.index
    if isinstance(values, xr.DataArray) and values.ndim:
        return values.indexes.get(values.dims[0])
    return None


def is_numbering(labels: Sequence[Any] | pd.Index) -> bool:
    """Whether the labels only count from 0 or 1, as those that ArviZ makes up do."""
    text = list(map(str, labels[:1]))
    start = int(text[0]) if text in (["0"], ["1"]) else 0
    return all(str(label) == str(number) for number, label in enumerate(labels, start))


def positions(wanted: Iterable[Hashable], found: Iterable[Hashable], what: str) -> np.ndarray:
    """Where each wanted label is among those found; -1 for one that is missing."""
    first, second = (a if isinstance(a, pd.Index) else pd.Index(list(a)) for a in (wanted, found))
    if first.equals(second):
        return np.arange(len(first))
    if first.has_duplicates or second.has_duplicates:
        repeated = first[first.duplicated()].append(second[second.duplicated()]).unique()
        raise ValueError(
            f"The labels of {what} differ and repeat {listing(repeated)}, so they cannot be "
            "paired. Give both the same labels, or pass an array to go by position."
        )
    return second.get_indexer(first)


def aligned(values: Any, wanted: pd.Index | None, name: str, other: str = "X") -> Any:
    """`values` with its rows in the order of `wanted`. Without labels, rows go by position."""
    found = row_labels(values)
    if wanted is None or found is None or len(found) != len(wanted) or found.equals(wanted):
        return values
    order = positions(wanted, found, f"{other} and {name}")
    if (order < 0).any():
        raise ValueError(
            f"{other} and {name} have different indexes, so their rows cannot be paired. Give them "
            f"the same index, or pass {name}.to_numpy() to pair them by position."
        )
    if isinstance(values, xr.DataArray):
        # As a NumPy array, since xarray cannot index one of pandas' text arrays.
        return values.copy(data=values.values)[order]
    return values.iloc[order]


def row_keys(index: pd.Index) -> np.ndarray:
    """A number for each label of any kind, by which rows can be paired after saving."""
    return pd.util.hash_pandas_object(index, index=False).to_numpy().view("int64")


def as_pandas(values: Any) -> Any:
    """A `DataArray` whose last axis has labels as a series or a frame; anything else as it is."""
    is_labelled = isinstance(values, xr.DataArray) and values.ndim in (1, 2)
    return values.to_pandas() if is_labelled and values.dims[-1] in values.indexes else values


def column_labels(values: object) -> pd.Index | None:
    """The labels along the last axis, if there are any."""
    if isinstance(values, xr.DataArray):
        return row_labels(values.T)
    return values.columns if isinstance(values, pd.DataFrame) else row_labels(values)


def match_names(wanted: Iterable[str], known: Iterable[str]) -> list[str | None]:
    """Each wanted name's spelling in `known`, overlooking case and outer spaces where safe."""
    exact = set(known)
    loose: dict[str, str | None] = {}
    for name in exact:
        loose[folded(name)] = None if folded(name) in loose else name
    return [name if name in exact else loose.get(folded(name)) for name in wanted]


def folded(name: str) -> str:
    return name.strip().casefold()
