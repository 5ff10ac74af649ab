"""Statistics of a Dask array or frame: one task for each partition, pooled in a tree."""

from functools import partial
from typing import Any

import numpy as np

from .folds import Folds
from .streaming import Tally, numbered_from, require_length, tally_chunk
from .tables import TableLike

FAN_IN = 8
JOINED = {"y": "__response__", "weights": "__weights__"}


class _PartitionError(Exception):
    """Carries a partition's number and its error back from a worker."""


def is_partitioned(X: object) -> bool:
    return hasattr(type(X), "to_delayed")


def tally_partitions(X: Any, y: TableLike, weights: TableLike, folds: Folds | None) -> Tally:
    """Runs on the current Dask scheduler. Tasks are pure, so a lost worker's are run again."""
    from dask import compute, delayed

    vectors = {"y": y} | ({} if weights is None else {"weights": weights})
    known = _known_lengths(X)
    if _is_array(X):
        blocks = _blocks(X)
        chunks = list(zip(blocks, *(_matching_blocks(v, name, X) for name, v in vectors.items())))
    else:
        blocks = _joined(X, vectors).to_delayed()
        chunks = [(block,) for block in blocks]
    # Only folds need to know where a partition starts. Counting is part of the same pass.
    starts = [0] * len(blocks)
    for k in range(1, len(blocks) if folds else 0):
        before = starts[k - 1]
        starts[k] = before + known[k - 1] if known else delayed(_after)(before, blocks[k - 1])
    # One copy of the folds in the graph, however many partitions there are.
    shared = delayed(partial(_tally, folds), traverse=False)
    tallies = [shared(k, starts[k], *chunk) for k, chunk in enumerate(chunks)]
    while len(tallies) > 1:
        runs = range(0, len(tallies), FAN_IN)
        tallies = [delayed(_pool)(*tallies[first : first + FAN_IN]) for first in runs]
    try:
        return tallies[0].compute()
    except _PartitionError as failure:
        number, error = failure.args
    with numbered_from(sum(known[:number] or compute(*map(delayed(len), blocks[:number])))):
        raise error


def _after(first: int, block: Any) -> int:
    return first + len(block)


def _tally(
    folds: Folds | None, number: int, first: int, X: Any, y: Any = None, weights: Any = None
) -> Tally:
    if y is None:
        y, weights = X[JOINED["y"]], X.get(JOINED["weights"])
        X = X.drop(columns=list(JOINED.values()), errors="ignore")
    try:
        return tally_chunk(X, y, weights, folds, first)
    except ValueError as error:
        raise _PartitionError(number, error) from None


def _pool(*tallies: Tally) -> Tally:
    return sum(tallies, Tally())


def _is_array(collection: Any) -> bool:
    return hasattr(type(collection), "rechunk")


def _known_lengths(X: Any) -> tuple[int, ...]:
    return X.chunks[0] if _is_array(X) and not np.isnan(X.shape[0]) else ()


def _joined(X: Any, vectors: dict[str, Any]) -> Any:
    """One frame, since Dask would merge the files behind X and those behind y differently."""
    for name, vector in vectors.items():
        if not is_partitioned(vector) or _is_array(vector) or vector.ndim != 1:
            raise ValueError(f"{name} must be a Dask series. Take it from the same frame as X.")
    frame = X.to_frame() if X.ndim == 1 else X
    return frame.assign(**{JOINED[name]: vector for name, vector in vectors.items()})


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
    if len(blocks) != X.numblocks[0]:
        raise ValueError(f"{name} must have the blocks of X. Call compute_chunk_sizes() on both.")
    return blocks
