"""Statistics of a Dask array or frame: one task for each partition, pooled in a tree."""

from functools import partial
from typing import Any

import numpy as np

from .folds import Folds
from .streaming import Tally, numbered_from, require_length, tally_chunk
from .tables import TableLike

FAN_IN = 8


class _PartitionError(Exception):
    """Carries a partition's number and its error back from a worker."""


def is_partitioned(X: object) -> bool:
    return hasattr(type(X), "to_delayed")


def tally_partitions(X: Any, y: TableLike, weights: TableLike, folds: Folds | None) -> Tally:
    """Runs on the current Dask scheduler. Tasks are pure, so a lost worker's are run again."""
    from dask import compute, delayed

    blocks = _blocks(X)
    responses = _matching_blocks(y, "y", X)
    loads = [None] * len(blocks) if weights is None else _matching_blocks(weights, "weights", X)

    def lengths(count: int) -> tuple[int, ...]:
        # Counting needs only y, which is cheap to read from a columnar file.
        return (_known_lengths(X) or compute(*map(delayed(len), responses[:count])))[:count]

    starts = np.cumsum([0, *lengths(len(blocks) - 1)]) if folds else np.zeros(len(blocks), int)
    # One copy of the folds in the graph, however many partitions there are.
    shared = delayed(partial(_tally, folds), traverse=False)
    tallies = [
        shared(number, int(first), *chunk)
        for number, (first, *chunk) in enumerate(zip(starts, blocks, responses, loads))
    ]
    while len(tallies) > 1:
        runs = range(0, len(tallies), FAN_IN)
        tallies = [delayed(_pool)(*tallies[first : first + FAN_IN]) for first in runs]
    try:
        return tallies[0].compute()
    except _PartitionError as failure:
        number, message = failure.args
    with numbered_from(sum(lengths(number))):
        raise ValueError(message)


def _tally(folds: Folds | None, number: int, first: int, X: Any, y: Any, weights: Any) -> Tally:
    try:
        return tally_chunk(X, y, weights, folds, first)
    except ValueError as error:
        raise _PartitionError(number, str(error)) from None


def _pool(*tallies: Tally) -> Tally:
    return sum(tallies, Tally())


def _is_array(collection: Any) -> bool:
    return hasattr(type(collection), "rechunk")


def _known_lengths(X: Any) -> tuple[int, ...]:
    return X.chunks[0] if _is_array(X) and not np.isnan(X.shape[0]) else ()


def _blocks(collection: Any) -> list[Any]:
    if _is_array(collection) and collection.ndim > 1:
        collection = collection.rechunk(dict.fromkeys(range(1, collection.ndim), -1))
    blocks = collection.to_delayed()
    return list(blocks.ravel() if _is_array(collection) else blocks)


def _matching_blocks(vector: TableLike, name: str, X: Any) -> list[Any]:
    lengths = _known_lengths(X)
    if lengths and not is_partitioned(vector):
        require_length(vector, name, sum(lengths))
        return np.split(np.asarray(vector), np.cumsum(lengths)[:-1])
    if lengths and _known_lengths(vector):
        require_length(vector, name, sum(lengths))
        vector = vector.rechunk({0: lengths})
    blocks = _blocks(vector) if is_partitioned(vector) else []
    if len(blocks) != (X.numblocks[0] if _is_array(X) else X.npartitions):
        raise ValueError(f"{name} must be partitioned as X is. Take both from the same Dask frame.")
    return blocks
