"""The coverage of credible sets as n grows (Theorems 3 and 4 of Pal & Ghosal).

`h`, `psi` and `psi_0` are their (3.11) to (3.13), for c_j = sigma = 1. Otherwise the penalty that
they take is lambda0 / (sigma sqrt(c_j)).
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy import special
from scipy.optimize import elementwise

from ..penalties import Lasso
from ..solver import Geometry, Problem
from .calibration import quantile
from .credibility import check_coverage, half_penalty
from .entries import subset_of
from .norms import EDGE, Norm, Seminorm, read_norm

CHUNK_ENTRIES = 2**19


def h(lambda0: ArrayLike, zeta: ArrayLike, sign: ArrayLike = 0) -> np.ndarray:
    """The credibility of the shortest closed interval around the lasso that holds the truth.

    `zeta` is the least-squares error in standard errors. The true `sign` picks h_+, h_0 or h_-.
    """
    bias, zeta = half_penalty(lambda0), np.asarray(zeta, float)
    active = special.erf(abs(zeta - np.sign(np.asarray(sign)) * bias) / np.sqrt(2))
    inactive = special.ndtr(abs(abs(zeta) - bias)) - special.ndtr(-abs(zeta) - bias)
    return np.where(np.asarray(sign) == 0, inactive, active)[()]


def psi(alpha: ArrayLike, lambda0: ArrayLike) -> np.ndarray:
    """The limiting coverage of a non-zero coefficient, at credibility 1 - alpha."""
    check_coverage(alpha, "alpha")
    bias, z = half_penalty(lambda0), -special.ndtri(np.divide(alpha, 2))
    return special.ndtr(z - bias) - special.ndtr(-z - bias)


def psi_0(alpha: ArrayLike, lambda0: ArrayLike) -> np.ndarray:
    """A lower bound on the limiting coverage of a zero coefficient: P(h_0 <= 1 - alpha)."""
    check_coverage(alpha, "alpha")
    bias, level = np.broadcast_arrays(half_penalty(lambda0), 1 - np.asarray(alpha, float))

    def excess(zeta: np.ndarray, bias: np.ndarray, level: np.ndarray) -> np.ndarray:
        return h(2 * bias, zeta) - level

    def crossing(far: np.ndarray) -> np.ndarray:
        """Where h_0, which is least at the bias, passes the level on the way to `far`."""
        bracket = np.minimum(bias, far), np.maximum(bias, far)
        root = elementwise.find_root(excess, bracket, args=(bias, level))
        return np.where(root.success, root.x, far)

    inside = 2 * (special.ndtr(-crossing(0 * bias)) - special.ndtr(-crossing(bias + 10)))
    return np.where(excess(bias, bias, level) < 0, inside, 0.0)[()]


def limiting_coverage(
    credibility: ArrayLike,
    lambda0: ArrayLike,
    signs: ArrayLike = 1,
    *,
    gram: ArrayLike | None = None,
    sigma: float = 1.0,
    lower_bound: bool = False,
    calibration: str = "none",
    norm: str | Seminorm = "max",
    subset: int | Sequence[int] | None = None,
    replications: int = 2000,
    draws: int = 499,
    seed: int | np.random.Generator | None = 0,
) -> np.ndarray | float:
    """The limiting coverage of the ball around the lasso that has this posterior probability.

    One sign gives the closed form for a predictor that is uncorrelated with the others, and then
    `credibility`, `lambda0` and `gram` broadcast. A vector of signs gives Theorem 3 by simulation,
    with a standard error of sqrt(coverage (1 - coverage) / replications).

    Parameters
    ----------
    credibility
        The posterior probability of the ball.
    lambda0
        The limit of lam sqrt(n).
    signs
        The sign of the true coefficient (1, 0 or -1), or of each.
    gram
        The limit of X'X / n, on the scale that lam acts on: c_j for one sign, and a matrix for
        several. By default, the identity.
    sigma
        The noise's standard deviation.
    lower_bound
        Give the paper's bound, which counts a truth on the ball's edge as a miss. For one zero
        coefficient that is psi_0; for a non-zero one, bound and limit are both psi.
    calibration
        "none", or "general" for the ball that holds this share of the dense draws.
    norm, subset
        As in `credible_region` with `standardize=False`; `subset` takes positions.
    replications, draws, seed
        The number of simulated data sets, and of draws for each.
    """
    check_coverage(credibility, "credibility")
    bias, signs = half_penalty(lambda0), np.sign(np.asarray(signs, float))
    if signs.ndim > 1 or not signs.size or np.isnan(signs).any():
        raise ValueError("signs must be 1, 0 or -1, or a vector of those.")
    if not 0 < sigma < np.inf:
        raise ValueError(f"sigma must be positive and finite; got {sigma}.")
    if calibration not in (("none", "general") if signs.ndim else ("none",)):
        raise ValueError(
            f"calibration must be 'none', or 'general' with a vector of signs; got {calibration!r}."
        )
    if not signs.ndim:
        return _uncorrelated(credibility, 2 * bias / sigma, bool(signs), gram, lower_bound)
    if np.ndim(credibility) or bias.ndim:
        raise ValueError("With a vector of signs, give one credibility and one lambda0.")
    level = float(np.asarray(credibility))
    if replications < 1 or level > draws / max(draws + 1, 1):
        raise ValueError(
            f"Use at least one replication, and at least {np.ceil(level / (1 - level)):.0f} draws."
        )
    limit = _Limit(_read_gram(gram, len(signs)), signs, float(bias), sigma)
    chosen, norm = subset_of(subset, [str(j) for j in range(len(signs))]), read_norm(norm)
    measure = Norm(norm, np.ones(len(chosen)))
    if norm == "ellipsoid":
        measure = Norm.ellipsoid(limit.inverse[np.ix_(chosen, chosen)])

    rng, covered = np.random.default_rng(seed), 0
    length = max(CHUNK_ENTRIES // (draws * len(signs)), 1)
    for first in range(0, replications, length):
        errors = limit.noise(rng, min(length, replications - first), 1)
        dense, lasso = errors + limit.noise(rng, len(errors), draws), limit.project(errors)
        posterior = dense if calibration == "general" else limit.project(dense)
        radius = quantile(measure((posterior - lasso)[..., chosen]), level)
        truth = measure(lasso[:, 0, chosen])
        hits = truth * EDGE < radius if lower_bound else truth <= radius * EDGE
        covered += int(hits.sum())
    return covered / replications


def _uncorrelated(
    credibility: ArrayLike, lambda0: np.ndarray, active: bool, gram: ArrayLike | None, bound: bool
) -> np.ndarray:
    variance = np.asarray(1.0 if gram is None else gram, float)
    if variance.ndim > 1 or not ((variance > 0) & (variance < np.inf)).all():
        raise ValueError(
            "With one sign, gram is the predictor's variance, a positive number. A Gram matrix "
            "needs a vector of signs."
        )
    alpha, scaled = 1 - np.asarray(credibility, float), lambda0 / np.sqrt(variance)
    if active:
        return psi(alpha, scaled)
    if bound:
        return psi_0(alpha, scaled)
    # The atom at zero is on the interval's edge until the lasso is z standard errors from it.
    return special.erf((scaled / 2 - special.ndtri(alpha / 2)) / np.sqrt(2))


def _read_gram(gram: ArrayLike | None, p: int) -> np.ndarray:
    matrix = np.eye(p) if gram is None else np.asarray(gram, float)
    if matrix.shape == (p, p) and np.isfinite(matrix).all() and (matrix.diagonal() > 0).all():
        unit = matrix / np.sqrt(np.outer(matrix.diagonal(), matrix.diagonal()))
        if np.allclose(unit, unit.T) and np.linalg.eigvalsh(unit)[0] > 1e-12:
            return matrix
    raise ValueError(
        f"With {p} signs, gram must be a symmetric, positive definite {p} x {p} matrix."
    )


class _Limit:
    """The limit experiment, whose vectors are sqrt(n) times an error."""

    def __init__(self, gram: np.ndarray, signs: np.ndarray, bias: float, sigma: float) -> None:
        self.geometry, self.inverse = Geometry(gram), np.linalg.inv(gram)
        self.root = sigma * np.linalg.inv(np.linalg.cholesky(gram))
        self.lambda0, self.factors = 2 * bias, (signs == 0).astype(float)
        # A non-zero coefficient keeps its sign, so its penalty is linear: a shift of the vector.
        self.shift = bias * self.inverse @ signs

    def noise(self, rng: np.random.Generator, *shape: int) -> np.ndarray:
        return rng.standard_normal((*shape, len(self.root))) @ self.root

    def project(self, vectors: np.ndarray) -> np.ndarray:
        """The minimiser of the paper's (3.1) or (3.3)."""
        shifted = (vectors - self.shift).reshape(-1, len(self.shift))
        problem = Problem(self.geometry, shifted, self.lambda0, self.factors)
        return Lasso().apply(problem).coefficients.reshape(vectors.shape)
