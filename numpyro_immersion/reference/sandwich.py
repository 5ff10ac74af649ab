"""Variances that stay right when the noise differs between rows, or is shared within clusters.

These are HC2 and CR2, with the degrees of freedom of Bell and McCaffrey (2002). The rows come
whitened: their design Q has orthonormal columns, and their residuals have unit variance if the
model is right. Each column of `contrasts` takes Q's coefficients to one of the user's.
"""

from collections.abc import Callable

import numpy as np

from ..threads import batches

# The design, the residuals, and the scores of any other parameters, for a run of rows.
type Chunk = tuple[np.ndarray, np.ndarray, np.ndarray]
CHUNK_ENTRIES = 2**21
# The degrees of freedom are exact among this many rows or clusters, those of most leverage.
EXACT = 1024
# A row with more leverage than this is fitted exactly, so its residual says nothing.
MOST_LEVERAGE = 1 - 1e-8


def by_row(
    chunk: Callable[[slice], Chunk], contrasts: np.ndarray, repeats: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The variance of the score, and each contrast's degrees of freedom.

    A row stands for `repeats` independent ones, and its residual is that of one of them.
    """
    meat, sums = np.zeros(()), np.zeros((4, contrasts.shape[1]))
    top, top_squares = np.empty((0, len(contrasts))), np.empty((0, contrasts.shape[1]))
    top_room, spare = np.empty(0), 0.0
    for rows in batches(len(repeats), CHUNK_ENTRIES // len(contrasts)):
        (design, residuals, others), count = chunk(rows), repeats[rows]
        leverage = np.einsum("ij,ij->i", design, design) / count
        # A row that is fitted exactly is given the model's own variance.
        room = np.where(leverage < MOST_LEVERAGE, 1 - leverage, 0)
        adjusted = np.divide(residuals, np.sqrt(room), out=np.ones(len(room)), where=room > 0)
        scores = np.hstack([design * adjusted[:, None], others])
        meat = meat + scores.T @ scores
        squares = (design @ contrasts) ** 2
        sums[:3] += np.array([np.ones(len(room)), leverage * (room > 0), room == 0]) @ squares
        sums[3] += (room > 0) / count @ squares**2
        spare += count @ (leverage * room)
        top_room = np.r_[top_room, room * (count == 1)]
        chosen = np.argsort(np.where(top_room > 0, top_room, 2), kind="stable")[:EXACT]
        chosen = chosen[top_room[chosen] > 0]
        top, top_room = np.vstack([top, design])[chosen], top_room[chosen]
        top_squares = np.vstack([top_squares, squares])[chosen]
    total, loaded, assumed, diagonal = sums
    # The variance of the estimated variance has a term for each pair of rows.
    weights, hat = top_squares / top_room[:, None], (top @ top.T) ** 2
    np.fill_diagonal(hat, 0)
    pairs, within = np.einsum("ij,ij->j", weights, hat @ weights), hat.sum(axis=1)
    if (rest := spare - within.sum()) > 1e-9:
        pairs += (loaded - within @ weights) ** 2 / rest
    pooled = assumed**2 / max(repeats.sum() - len(contrasts), 1)
    return meat, _ratio(total, diagonal + pairs + pooled)


def by_cluster(
    chunk: Chunk, contrasts: np.ndarray, clusters: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The same for independent clusters, which are numbered from 0."""
    design, residuals, others = chunk
    sizes, order = np.bincount(clusters), np.argsort(clusters, kind="stable")
    firsts, width = np.cumsum(sizes) - sizes, design.shape[1]
    leverage = np.bincount(clusters, np.einsum("ij,ij->i", design, design))
    most = min(EXACT, max(16 * CHUNK_ENTRIES // contrasts.size, 2))
    is_top = np.zeros(len(sizes), bool)
    is_top[np.argsort(-leverage, kind="stable")[:most]] = True
    scores, own, shared = [], [], []
    # The model's own variance stands in for what no cluster's residuals can show.
    unseen = np.zeros((width, width))
    for size in np.unique(sizes[sizes > 0]):
        members = np.flatnonzero(sizes == size)
        for part in batches(len(members), CHUNK_ENTRIES // (max(size, width) * contrasts.shape[1])):
            index = order[firsts[members[part], None] + np.arange(size)]
            left, values, right = np.linalg.svd(design[index], full_matrices=False)
            seen = values**2 < MOST_LEVERAGE
            gains = seen / np.sqrt(np.where(seen, 1 - values**2, 1))
            along = (residuals[index][:, None] @ left)[:, 0] * values * gains
            scores.append(np.hstack([(along[:, None] @ right)[:, 0], others[index].sum(axis=1)]))
            unseen += right[~seen].T @ right[~seen]
            loads = right @ contrasts * (values * seen)[..., None]
            own.append((loads**2).sum(axis=1))
            top = is_top[members[part]]
            shared.append(right[top].mT @ (loads * (values * gains)[..., None])[top])
    stacked, diagonal, crossed = np.vstack(scores), np.vstack(own), np.concatenate(shared).T
    meat = stacked.T @ stacked
    meat[:width, :width] += unseen
    small = crossed.mT @ crossed if crossed.shape[2] < width else crossed @ crossed.mT
    pairs = (small**2).sum(axis=(1, 2)) - ((crossed**2).sum(axis=1) ** 2).sum(axis=1)
    df = _ratio(diagonal.sum(axis=0), (diagonal**2).sum(axis=0) + pairs)
    # The effect of a single cluster cannot be told from that cluster's own noise.
    return meat, np.where(diagonal.sum(axis=0) > 1e-9 * (contrasts**2).sum(axis=0), df, 0)


def root_of(matrix: np.ndarray) -> np.ndarray:
    """R with R'R = `matrix`, which may be singular, for entries of like size."""
    jitter = 1e-13 * matrix.diagonal().max() + 1e-300
    return np.linalg.cholesky(matrix + jitter * np.eye(len(matrix))).T


def _ratio(mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    return np.divide(mean**2, variance, out=np.ones(len(mean)), where=variance > 0)
