"""A regression with beta ~ Normal(0, sigma * widths), and beta and sigma integrated out."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from ..design.scaling import Scaling, gram_root
from ..solver import Array

# Wide designs are padded with rows of zeros, so that folds of nearly one size share a compilation.
ROW_MULTIPLE = 8


class Reduced(NamedTuple):
    """At most min(n, p) rows that have the likelihood of all n, the intercept integrated out.

    The residual sum of squares of beta is `leftover + sum((response - beta @ columns)**2)`.
    """

    columns: Array  # (p, rows)
    response: Array  # (rows,)
    leftover: Array
    df: Array
    gram: Array  # (p, p); None where there are fewer rows than columns
    information: Array  # (p,), each column's sum of squares


class Basis(NamedTuple):
    """An order and signs for the columns, and a unit for y."""

    order: np.ndarray
    signs: np.ndarray
    unit: float

    @classmethod
    def plain(cls, p: int) -> Basis:
        return cls(np.arange(p), np.ones(p), 1.0)

    @classmethod
    def canonical(cls, scaling: Scaling) -> Basis:
        """Set by the data alone, so that units and column order do not change a seed's draws."""
        unit = scaling.noise(scaling.response_variance, scaling.n)
        order = np.argsort(-abs(scaling.covariance / unit).round(9), kind="stable")
        return cls(order, np.where(scaling.covariance[order] < 0, -1.0, 1.0), unit)

    def inward(self, rows: np.ndarray) -> np.ndarray:
        return rows[..., self.order] * self.signs

    def outward(self, beta: np.ndarray) -> np.ndarray:
        return (beta * (self.signs * self.unit)).take(np.argsort(self.order), axis=-1)


def reduce_rows(scaling: Scaling, basis: Basis) -> Reduced:
    """The regression in the solver's coordinates, rearranged by `basis`."""
    n, df = scaling.n, float(scaling.n - scaling.options.centre)
    if scaling.wide:
        padding = (0, -len(scaling.response_root) % ROW_MULTIPLE)
        columns = np.pad(basis.inward(scaling.geometry.matrix).T * n**0.5, [(0, 0), padding])
        response = np.pad(scaling.response_root * n**0.5 / basis.unit, padding)
        return Reduced(columns, response, 0.0, df, None, (columns**2).sum(axis=1))
    gram = n * basis.inward(basis.inward(scaling.geometry.matrix).T)
    columns = gram_root(gram).T if scaling.dependent.any() else np.linalg.cholesky(gram)
    response = basis.inward(scaling.least_squares) @ columns / basis.unit
    leftover = n * float(scaling.mean_squared_error(scaling.least_squares)) / basis.unit**2
    return Reduced(columns, response, max(leftover, 0.0), df, gram, gram.diagonal())


class Collapsed(NamedTuple):
    """One factorisation, which gives both the evidence for the widths and the draw of beta."""

    widths: Array
    lower: Array  # the Cholesky factor of X'X + S^-2, or of I + X S^2 X' if that is smaller
    whitened: Array  # X'y, or y, after a solve with that factor
    squares: Array  # y' (I + X S^2 X')^-1 y
    log_evidence: Array


def row_products(data: Reduced, widths: Array) -> Array:
    """X S^2 X', which is most of the work of a sweep with more columns than rows."""
    scaled = data.columns * widths[:, None]
    return scaled.T @ scaled


def collapse(data: Reduced, widths: Array, products: Array = None) -> Collapsed:
    """`products` are the `row_products` of these widths, if they are known."""
    if data.gram is None:
        lower = cholesky(row_products(data, widths) if products is None else products, 1.0)
        whitened = solve(lower, data.response)
        squares, volume = data.leftover + whitened @ whitened, jnp.log(lower.diagonal())
    else:
        lower = cholesky(data.gram, widths**-2)
        whitened = solve(lower, data.columns @ data.response)
        squares = data.leftover + (data.response**2 - whitened**2).sum()
        volume = jnp.log(lower.diagonal() * widths)
    log_evidence = -volume.sum() - data.df / 2 * jnp.log(squares)
    return Collapsed(widths, lower, whitened, squares, log_evidence)


def draw_coefficients(data: Reduced, fit: Collapsed, sigma: Array, normals: Array) -> Array:
    """beta given the widths and sigma, from p standard normals and then one for each row."""
    p = len(fit.widths)
    if data.gram is not None:
        return solve(fit.lower, fit.whitened + sigma * normals[:p], transpose=True)
    # Bhattacharya, Chakraborty & Mallick (2016): correct a draw from the prior, in O(n^2 p).
    prior = sigma * fit.widths * normals[:p]
    gap = fit.whitened - solve(fit.lower, prior @ data.columns + sigma * normals[p:])
    return prior + fit.widths**2 * (data.columns @ solve(fit.lower, gap, transpose=True))


def cholesky(matrix: Array, diagonal: Array) -> Array:
    shifted = jnp.where(jnp.eye(len(matrix), dtype=bool), matrix + diagonal, matrix)
    return lax.linalg.cholesky(shifted, symmetrize_input=False)


def solve(lower: Array, vector: Array, transpose: bool = False) -> Array:
    return lax.linalg.triangular_solve(
        lower, vector[:, None], left_side=True, lower=True, transpose_a=transpose
    )[:, 0]
