"""The polyhedral method for any selection event that is a union of polyhedra."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..design.tables import as_floats, require_finite
from .checks import number, require_choice
from .path import FLAT
from .pieces import merge, outer_ends, stack
from .pivots import Tails
from .table import Statistics, tabulate, truncated_outcome, truncation_sets

type Polyhedron = tuple[np.ndarray, np.ndarray]


def polyhedral_intervals(
    y: ArrayLike,
    contrasts: ArrayLike | Mapping[Any, ArrayLike],
    polyhedra: Sequence[Any],
    *,
    sigma: ArrayLike,
    coverage: float = 0.95,
    method: str = "polyhedral",
    lower_share: float = 0.5,
    null: float = 0.0,
) -> pd.DataFrame:
    """Intervals for contrasts of a normal vector's mean, given that it fell in some polyhedra.

    Parameters
    ----------
    y : array of shape (n,)
    contrasts : array of shape (n,) or (k, n), or dict of arrays
        Each vector eta sets the target eta' E[y]. It may depend on y only through the event.
    polyhedra : (A, b), or a list of them
        The selection event: A @ y <= b holds for at least one pair. They may overlap.
    sigma : float or array of shape (n, n)
        The standard deviation of independent noise, or the covariance matrix of y.
    coverage, method, lower_share, null
        As in `selective.intervals`. `method` is "polyhedral" or "umau".

    Returns
    -------
    DataFrame
        One row for each contrast, with the columns of `selective.intervals`.
    """
    require_choice("method", method, ("polyhedral", "umau"))
    tails, null = Tails(coverage, lower_share), number("null", null)
    if method == "umau":
        tails.require_equal(method)
    y = np.atleast_1d(as_floats(y, "y"))
    if y.ndim != 1 or not y.size:
        raise ValueError(f"y must be a vector; it has shape {y.shape}.")
    require_finite(y, "y")
    if isinstance(contrasts, Mapping):
        eta, labels = (
            _rows(list(contrasts.values()), "contrasts", len(y)),
            list(map(str, contrasts)),
        )
    else:
        eta = _rows(contrasts, "contrasts", len(y))
        labels = list(map(str, range(len(eta))))
    event = _read_polyhedra(polyhedra, len(y))
    if not any((A @ y <= b).all() for A, b in event):
        raise ValueError(
            "y is in none of the polyhedra, so this is not the event that was observed. Each "
            "(A, b) must be written as A @ y <= b."
        )

    pulls = _times_covariance(eta, sigma)
    variance = (pulls * eta).sum(axis=1)
    if not (variance > 0).all():
        raise ValueError(f"The contrast {labels[variance.argmin()]!r} is zero or has no variance.")
    statistics = Statistics(eta @ y, np.sqrt(variance))
    steps = pulls / statistics.sd[:, None]
    slices = np.stack([_slice(A, b, y, steps) for A, b in event], axis=1)
    pieces = stack([merge(union) for union in slices])
    bottom, top = outer_ends(pieces)
    if not ((bottom < 0) & (top > 0)).all():
        raise ValueError(
            "y lies on the boundary of the event, where no interval exists. With continuous noise "
            "that does not happen: check for ties or rounding in y."
        )
    outcome = truncated_outcome(statistics, pieces, tails, null, method == "umau")
    attrs = {
        "target": "contrast of the mean of y",
        "method": method,
        "truncation": truncation_sets(statistics, pieces, labels),
    }
    return tabulate(outcome, labels, tails, statistics.sd, **attrs)


def _slice(A: np.ndarray, b: np.ndarray, y: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """For each step, the range of t with A (y + t step) <= b; empty ones have lower >= upper."""
    slack, rates = b - A @ y, steps @ A.T
    # A face that is parallel to the line, but for rounding, holds everywhere on it or nowhere.
    parallel = abs(rates) <= FLAT * np.outer(*(np.linalg.norm(a, axis=1) for a in (steps, A)))
    crossing = slack / np.where(parallel, 1, rates)
    lower = crossing.max(axis=1, where=~parallel & (rates < 0), initial=-np.inf)
    upper = crossing.min(axis=1, where=~parallel & (rates > 0), initial=np.inf)
    return np.column_stack([lower, np.where((parallel & (slack < 0)).any(axis=1), lower, upper)])


def _times_covariance(eta: np.ndarray, sigma: ArrayLike) -> np.ndarray:
    if np.ndim(sigma) == 0:
        return eta * number("sigma", sigma, above=0) ** 2
    covariance, n = as_floats(sigma, "sigma"), eta.shape[1]
    require_finite(covariance, "sigma")
    rounding = 1e-10 * abs(covariance).max(initial=0)
    if (
        covariance.shape != (n, n)
        or abs(covariance - covariance.T).max() > rounding
        or np.linalg.eigvalsh(covariance)[0] < -rounding
    ):
        raise ValueError(
            f"sigma must be one standard deviation, or a covariance matrix of shape {(n, n)} that "
            "is symmetric and has no negative eigenvalue."
        )
    return eta @ covariance


def _read_polyhedra(polyhedra: Sequence[Any], n: int) -> list[Polyhedron]:
    try:
        # In a list of pairs, the first entry starts with a matrix; in one pair, with a row.
        pairs = polyhedra if np.ndim(polyhedra[0][0]) == 2 else [polyhedra]
        unpacked = [(A, b) for A, b in pairs]
    except (TypeError, ValueError, LookupError) as error:
        raise ValueError(
            "polyhedra must be a pair (A, b) of a matrix and a vector, or a list of such pairs."
        ) from error
    event = [(_rows(A, "A", n), np.atleast_1d(as_floats(b, "b"))) for A, b in unpacked]
    for A, b in event:
        if b.shape != (len(A),) or np.isnan(b).any():
            raise ValueError(f"b must hold a number for each of the {len(A)} rows of its A.")
    return event


def _rows(values: Any, name: str, n: int) -> np.ndarray:
    matrix = np.atleast_2d(as_floats(values, name))
    if matrix.shape[1:] != (n,):
        raise ValueError(
            f"{name} has shape {matrix.shape}, but needs {n} columns, as y has values."
        )
    require_finite(matrix, name)
    return matrix
