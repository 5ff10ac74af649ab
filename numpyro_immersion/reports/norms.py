"""The norms that shape a joint region."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..errors import listing

type Seminorm = Callable[[np.ndarray], float]
# Each named norm's order. An ellipsoid is a ball in whitened coordinates.
ORDERS = {"max": np.inf, "l1": 1.0, "l2": 2.0, "ellipsoid": 2.0}
ALIASES = {"ellipsoidal": "ellipsoid", "linf": "max"}
# A point on the edge in theory, as zero often is, stays inside despite rounding.
EDGE = 1 + 1e-12


def read_norm(norm: str | Seminorm, *others: str) -> str | Seminorm:
    if callable(norm):
        return norm
    name = str(norm).strip().lower()
    if (name := ALIASES.get(name, name)) not in (known := [*ORDERS, *others]):
        raise ValueError(
            f"Unknown norm {norm!r}. Choose from {listing(known)}, or give a function."
        )
    return name


@dataclass(frozen=True, eq=False)
class Norm:
    """A norm of vectors along the last axis, after each entry is divided by its `scale`.

    An entry whose scale is zero cannot move. `whitener` W makes the norm that of v @ W.
    """

    kind: str | Seminorm
    scale: np.ndarray
    whitener: np.ndarray | None = None

    @classmethod
    def ellipsoid(cls, covariance: np.ndarray) -> Norm:
        scale = np.sqrt(covariance.diagonal())
        divisor = np.where(scale > 0, scale, 1)
        correlation = covariance / divisor / divisor[:, None] + np.diag(scale == 0)
        values, vectors = np.linalg.eigh(correlation)
        if values[0] <= 1e-13 * values[-1]:
            raise ValueError(
                "These coefficients are tied, so their ellipsoid is flat. Choose a subset without "
                "ties, or another norm."
            )
        return cls("ellipsoid", scale, vectors / np.sqrt(values))

    def coordinates(self, vectors: np.ndarray) -> np.ndarray:
        scaled = vectors / np.where(self.scale > 0, self.scale, np.inf)
        return scaled if self.whitener is None else scaled @ self.whitener

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        if callable(self.kind):
            return _apply(self.kind, vectors)
        size = np.linalg.norm(self.coordinates(vectors), ORDERS[self.kind], axis=-1)
        return np.where(vectors[..., self.scale == 0].any(axis=-1), np.inf, size)


def _apply(seminorm: Seminorm, vectors: np.ndarray) -> np.ndarray:
    """One vector at a time, which is how a norm is most often written."""
    rows = np.array(vectors).reshape(-1, vectors.shape[-1])
    sizes = np.array([seminorm(row) for row in rows], float)
    if sizes.size != len(rows) or not ((sizes >= 0) & (sizes < np.inf)).all():
        raise ValueError(
            f"A seminorm must take a vector of {rows.shape[1]} differences to one finite number "
            "that is not negative."
        )
    return sizes.reshape(vectors.shape[:-1])
