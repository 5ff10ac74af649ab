"""Draws that calibrate a wide design, whose dense draws say nothing outside the rows' span.

Each is V + z_j'(X D - X V) / (z_j' x_j), with V a sparse projection of a dense draw D and z_j the
residual of a lasso of column j on the others (Pal & Ghosal, arXiv 2410.16577).
"""

from functools import lru_cache

import numpy as np

from ..design.scaling import Scaling
from ..errors import caution
from ..models.pilot import Noise, universal_lam
from ..penalties import MCP, Lasso
from ..solver import Geometry, Problem

# The nodewise lam, in units of sqrt(2 log(p) / n). Larger values give shorter intervals, which
# fall short of their coverage on correlated designs.
NODEWISE_LAM = 0.25
# Any z_j gives a valid correction, so these lassos need not be solved tightly.
NODEWISE_TOLERANCE = 1e-2
NODEWISE_ENTRIES = 2**21
# Where z_j's correlation with another column is above CROWDED, in the same units, lam falls in
# steps until it is under RELIEVED.
CROWDED, RELIEVED, LAM_STEP, MOST_LAMS = 1.0, 0.35, 0.2, 8


class Debiaser:
    def __init__(self, scaling: Scaling, noise: Noise, from_response: bool) -> None:
        """With `from_response`, D is drawn afresh from y, so the user's prior plays no part."""
        self.scaling, self.noise, self.from_response = scaling, noise, from_response
        self.rng = np.random.default_rng(0)
        root = scaling.geometry.matrix
        self.correction, crowded = _correction(root.tobytes(), root.shape, scaling.n)
        if crowded > root.shape[1] / 4:
            caution(
                f"{crowded} of the {root.shape[1]} distinct columns are almost combinations of a "
                "few others. With so few rows their effects cannot be told apart, and the "
                "intervals may cover too rarely. Run check_coverage, or merge similar columns."
            )

    def __call__(self, theta: np.ndarray) -> np.ndarray:
        scaling, (sigma, df) = self.scaling, self.noise
        if self.from_response:
            spread = sigma * np.sqrt(df / scaling.n / self.rng.chisquare(df, (len(theta), 1)))
            errors = spread * self.rng.standard_normal((len(theta), len(scaling.inverse_root)))
            theta = (scaling.response_root + errors) @ scaling.inverse_root
        free = np.where(scaling.factors == 0, 0.0, 1.0)
        problem = Problem(scaling.geometry, theta, universal_lam(scaling, sigma), free)
        sparse = MCP().apply(problem).coefficients
        return sparse + ((theta - sparse) @ scaling.geometry.matrix.T) @ self.correction


@lru_cache(maxsize=1)
def _correction(buffer: bytes, shape: tuple[int, int], n: int) -> tuple[np.ndarray, int]:
    """z_j / (z_j' x_j) as columns, and how many columns are crowded by near-copies.

    It depends on X alone, so a simulation computes it once.
    """
    root = np.frombuffer(buffer).reshape(shape)
    geometry, p = Geometry(root / np.linalg.norm(root, axis=0), factored=True), shape[1]
    unit = np.sqrt(2 * np.log(max(p, 2)) / n)
    residuals, length, crowded = np.empty(shape), max(NODEWISE_ENTRIES // p, 128), 0
    for first in range(0, p, length):
        columns = np.eye(min(length, p - first), p, first)
        residuals[:, first : first + length], count = _nodewise(geometry, columns, unit)
        crowded += count
    return residuals / (residuals * root).sum(axis=0), crowded


def _nodewise(geometry: Geometry, columns: np.ndarray, unit: float) -> tuple[np.ndarray, int]:
    """The z_j of these columns, and how many of them needed a smaller lam.

    The bias that V leaves grows with z_j's largest correlation with another column, which is
    lam / 2 over the norm of z_j. A column with near-copies has a short z_j.
    """
    others, fitted = np.where(columns, np.inf, 1.0), np.zeros_like(columns)
    residuals, rows = np.empty((len(columns), len(geometry.matrix))), np.arange(len(columns))
    for step, lam in enumerate(NODEWISE_LAM * unit * LAM_STEP ** np.arange(MOST_LAMS)):
        problem = Problem(
            geometry, columns, lam, others, start=fitted, tolerance=NODEWISE_TOLERANCE
        )
        fitted[rows] = Lasso().apply(problem.take(rows)).coefficients
        residuals[rows] = (columns[rows] - fitted[rows]) @ geometry.matrix.T
        bound = unit * (RELIEVED if step else CROWDED)
        rows = rows[lam / 2 > bound * np.linalg.norm(residuals[rows], axis=1)]
        if not step:
            crowded = len(rows)
        if not rows.size:
            break
    return residuals.T, crowded
