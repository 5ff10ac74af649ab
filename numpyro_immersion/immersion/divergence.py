"""The exact loss of a likelihood that is not Gaussian, as the solver takes it."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import jax
import numpy as np

from ..families import Family, Given
from ..families.base import Statistic
from ..families.derivatives import LONG_TILE, information, matrix_root, score
from ..reference.likelihood import weigh
from ..regression import Rows
from ..threads import batches, map_on_cores

# A curvature is the mean over this many of the draws.
CURVATURE_DRAWS = 12


class Divergence:
    """The mean Kullback-Leibler divergence of a point's fitted law from each dense draw's.

    With `observed`, y itself takes the place of those laws, which gives the log likelihood.
    """

    def __init__(
        self,
        family: Family,
        rows: Rows,
        design: np.ndarray,
        aliases: np.ndarray,
        dense: np.ndarray,
        given: Given,
        observed: bool = False,
    ) -> None:
        self.family, self.y, self.dense = family, rows.y, dense
        self.is_least_at_dense = not observed
        self.aliases, size = aliases, aliases.shape[1]
        self.design = design.reshape(rows.columns, rows.n, -1)
        self.offset = (
            np.reshape(rows.offset, (rows.columns, 1, -1)) if np.ndim(rows.offset) else None
        )
        self.share = rows.counts / rows.counts.sum()
        self.spread = np.sqrt(
            np.einsum("knq,knq,n->q", self.design, self.design, self.share) / rows.columns
        )
        self.weighted = self.design * self.share[:, None]
        self.given = {role: np.atleast_2d(values) for role, values in given.items()}
        self.dense_free, self.free = dense[:, size:], dense[:, size:].copy()

        def target(part: slice) -> Statistic:
            eta, own = family.columns(self.eta(dense[part])), _take(self.given, part)
            if not observed:
                return family.expected(self.y, eta, own)
            assert self.y is not None
            return family.statistic(self.y, eta, own)

        first = target(slice(0, 2))
        varies = [np.ndim(values) == 2 and len(values) > 1 for values in first]
        self.target = tuple(
            np.empty((len(dense), rows.n)) if v else np.atleast_2d(a) for v, a in zip(varies, first)
        )

        def fill(part: slice) -> None:
            for whole, values, v in zip(self.target, target(part), varies):
                if v:
                    whole[part] = values

        if any(varies):
            self._over(fill, len(dense))

    def eta(self, points: np.ndarray) -> np.ndarray:
        eta = points @ self.design.mT
        return eta if self.offset is None else eta + self.offset

    def _over(self, function: Callable[[slice], Any], count: int) -> list[Any]:
        """Apply a function to runs of draws that fill a tile."""

        def run(parts: list[slice]) -> list[Any]:
            with np.errstate(all="ignore"):
                return list(map(function, parts))

        parts = batches(count, LONG_TILE // len(self.share))
        return [
            result
            for part in map_on_cores(run, [parts[s] for s in batches(len(parts), 8)])
            for result in part
        ]

    def _fit(self, draws: np.ndarray, points: np.ndarray) -> np.ndarray:
        def fit(part: slice) -> np.ndarray:
            target, given = _take((self.target, self.given), draws[part])
            return (
                self.family.kernel(target, self.family.columns(self.eta(points[part])), given)
                @ self.share
            )

        return np.concatenate(self._over(fit, len(draws)))

    @cached_property
    def _dense_fit(self) -> np.ndarray:
        return np.full(len(self.dense), np.nan)

    def value(self, draws: np.ndarray, points: np.ndarray) -> np.ndarray:
        if (new := draws[np.isnan(self._dense_fit[draws])]).size:
            self._dense_fit[new] = self._fit(new, self.dense[new])
        return self._dense_fit[draws] - self._fit(draws, points)

    def gradient(self, draws: np.ndarray, points: np.ndarray) -> np.ndarray:
        def gradient(part: slice) -> np.ndarray:
            target, given = _take((self.target, self.given), draws[part])
            return -(score(self.family, target, self.eta(points[part]), given) @ self.weighted).sum(
                axis=0
            )

        return np.vstack(self._over(gradient, len(draws)))

    @cached_property
    def _root(self) -> np.ndarray:
        root = (self.design * np.sqrt(self.share / len(self.design))[:, None]).reshape(
            -1, self.design.shape[-1]
        )
        return np.linalg.qr(root, mode="r") if len(root) > root.shape[1] else root

    def reach(self, moves: np.ndarray) -> np.ndarray:
        return np.linalg.norm(moves @ self._root.T, axis=1)

    def weights(self, draws: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Each row's Fisher information, averaged over some of the points."""
        some = np.linspace(0, len(draws) - 1, min(len(draws), CURVATURE_DRAWS)).astype(int)
        with np.errstate(all="ignore"):
            found = information(
                self.family, self.y, self.eta(points[some]), _take(self.given, draws[some])
            )
        return np.nan_to_num(found, posinf=0).mean(axis=2)

    def curvature(self, draws: np.ndarray, points: np.ndarray) -> np.ndarray:
        roots = matrix_root(self.weights(draws, points) * self.share)
        return weigh(roots, self.design).reshape(-1, self.design.shape[-1])


def _take(arrays: Any, draws: Any) -> Any:
    return jax.tree.map(lambda array: array if len(array) == 1 else array[draws], arrays)
