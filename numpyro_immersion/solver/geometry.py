"""The Gram matrix that all draws share, and the linear step that it gives the solver."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import linalg, sparse

# A NumPy array, or a JAX tracer when a map runs under `jit`.
type Array = Any
# Up to this many columns, a dense product takes less time than finding the zeros.
DENSEST_PRODUCT = 400


def is_traced(*arrays: object) -> bool:
    return any(isinstance(array, jax.core.Tracer) for array in arrays)


def namespace(*arrays: object) -> Any:
    return jnp if is_traced(*arrays) else np


def traced_group_sum(rows: Array, groups: Array) -> Array:
    return rows if groups is None else jax.ops.segment_sum(rows.T, groups, len(groups))[groups].T


class Operators(NamedTuple):
    """The geometry as the iterations need it. S is diag(step)."""

    matrix: Array  # C, or its root
    resolvent: Array  # (I + C S)^-1, or F where (S^-1 + C)^-1 = S - F'F; in single precision
    step: Array
    spread: Array  # the root of C's diagonal
    groups: Array


@dataclass(frozen=True, eq=False)
class Geometry:
    """The metric of the projection: a Gram matrix C, and the groups that move as one.

    With `factored`, `matrix` is a root R of shape (n, p) with C = R'R, and C is never formed.
    `groups` numbers each coordinate's group from 0; None means that each is its own.
    """

    matrix: Array
    groups: np.ndarray | None = None
    factored: bool = False
    _cache: dict[tuple, Operators] = field(default_factory=dict, init=False, repr=False)

    @property
    def size(self) -> int:
        return self.matrix.shape[1]

    @property
    def product_size(self) -> int:
        """The multiplications in one product with C."""
        return self.matrix.size * (2 if self.factored else 1)

    @cached_property
    def columns(self) -> Array:
        """The transpose of a root, laid out for picking columns."""
        return self.matrix.T.copy()

    @cached_property
    def diagonal(self) -> Array:
        return (self.matrix**2).sum(axis=0) if self.factored else self.matrix.diagonal()

    @cached_property
    def membership(self) -> np.ndarray:
        return np.arange(self.size) if self.groups is None else self.groups

    @cached_property
    def group_sizes(self) -> np.ndarray:
        """The size of each coordinate's group."""
        return np.bincount(self.membership)[self.membership]

    @cached_property
    def row_space(self) -> tuple[np.ndarray, np.ndarray]:
        """For a root R, the eigenvalues of RR' that are not zero, and their vectors."""
        values, vectors = np.linalg.eigh(self.matrix @ self.matrix.T)
        kept = values > 1e-13 * values[-1]
        return values[kept], vectors[:, kept]

    @cached_property
    def inverse(self) -> np.ndarray:
        spread = np.sqrt(self.diagonal)
        return np.linalg.inv(self.matrix / spread / spread[:, None]) / spread / spread[:, None]

    @cached_property
    def unexplained(self) -> np.ndarray:
        """The part of each diagonal entry that the other columns leave unexplained."""
        ridge = np.diag(1e-8 * self.diagonal + 1e-300)
        root = linalg.lapack.dtrtri(linalg.lapack.dpotrf(self.matrix + ridge)[0])[0]
        return 1 / np.einsum("ij,ij->i", root, root)

    def dense(self) -> Array:
        return self.matrix.T @ self.matrix if self.factored else self.matrix

    def times(self, rows: Array) -> Array:
        """C applied to each row."""
        return (rows @ self.columns) @ self.matrix if self.factored else rows @ self.matrix

    def times_sparse(self, rows: np.ndarray) -> np.ndarray:
        """The same for rows that are mostly zero."""
        return self.times(sparse.csr_array(rows) if self.size > DENSEST_PRODUCT else rows)

    def quadratic_form(self, rows: np.ndarray) -> np.ndarray:
        """v'Cv for each row v."""
        left = rows @ (self.columns if self.factored else self.matrix)
        return np.einsum("...i,...i->...", left, left if self.factored else rows)

    def submatrices(self, index: np.ndarray) -> np.ndarray:
        """C restricted to each row of `index`."""
        if self.factored:
            columns = self.columns[index]
            return columns @ columns.swapaxes(-1, -2)
        return self.matrix.take(index[..., :, None] * self.size + index[..., None, :])

    def group_sum(self, rows: Array) -> Array:
        """Replace each entry by the sum over its group."""
        if self.groups is None:
            return rows
        if is_traced(rows):
            return traced_group_sum(rows, self.groups)
        order = np.argsort(self.groups, kind="stable")
        starts = np.flatnonzero(np.diff(self.groups[order], prepend=-1))
        return np.add.reduceat(rows[..., order], starts, axis=-1)[..., self.groups]

    def magnitude(self, rows: Array) -> Array:
        """Replace each entry by the Euclidean norm of its group."""
        if self.groups is None:
            return abs(rows)
        squared = self.group_sum(rows**2)
        # Written so that the derivative at zero is finite.
        return (squared + (squared == 0)) ** 0.5 * (squared > 0)

    def operators(self, uniform_step: bool, concavity: float) -> Operators:
        """Factorise once for every problem that shares this geometry."""
        key = uniform_step, concavity
        if key not in self._cache:
            self._cache[key] = self._factorise(*key)
        return self._cache[key]

    def _factorise(self, uniform_step: bool, concavity: float) -> Operators:
        xp, (rows, p) = namespace(self.matrix), self.matrix.shape
        diagonal = xp.where(self.diagonal > 0, self.diagonal, 1.0)
        if uniform_step:
            stiffness = xp.full_like(diagonal, xp.exp(xp.log(diagonal).mean()))
        else:
            stiffness = self.group_sum(diagonal) / self.group_sizes.astype(diagonal.dtype)
        # Wide designs have sparser solutions, which shorter steps reach sooner.
        stiffness = stiffness * max(p / rows, 1.0) ** 0.4
        step = 1 / xp.maximum(stiffness, 3 * concavity)
        root_step = xp.sqrt(step)
        if self.factored:
            scaled = self.matrix * root_step
            lower = xp.linalg.cholesky(xp.eye(rows, dtype=step.dtype) + scaled @ scaled.T)
            resolvent = xp.linalg.inv(lower) @ scaled * root_step
        else:
            scaled = self.matrix * root_step * root_step[:, None]
            inverse = xp.linalg.inv(xp.eye(p, dtype=step.dtype) + scaled)
            resolvent = inverse * root_step / root_step[:, None]
        spread = xp.sqrt(diagonal)
        return Operators(self.matrix, resolvent.astype("float32"), step, spread, self.groups)
