"""Cheap dense draws for a generalised linear model, in place of MCMC on each simulated data set."""

import numpy as np
from scipy.linalg import solve_triangular

from ..design.families import Family, Parameters
from ..errors import ConvergenceError

MAX_STEPS = 50
# The most that one step may move the linear predictor, and the move that counts as none.
LONGEST_STEP, TOLERANCE = 4.0, 1e-7


def normal_approximation(
    family: Family,
    X: np.ndarray,
    y: np.ndarray,
    draws: int,
    seed: int,
    *,
    intercept: bool = True,
    parameters: Parameters | None = None,
    offset: np.ndarray | float = 0.0,
    weights: np.ndarray | float = 1.0,
) -> dict[str, np.ndarray]:
    """Normal draws around the maximum likelihood fit, with the inverse Fisher information."""
    assert family.weight is not None
    given = parameters or {}
    design = np.column_stack([X, np.ones(len(X))]) if intercept else X
    fit = np.zeros(design.shape[1])
    for _ in range(MAX_STEPS):
        eta = design @ fit + offset
        root = np.sqrt(weights * family.weight(eta, given))
        gap = family.working_response(y, eta, given) - eta
        upper = np.linalg.qr(root[:, None] * np.column_stack([design, gap]), mode="r")
        upper, projected = upper[: len(fit), :-1], upper[: len(fit), -1]
        if len(X) <= len(fit) or not upper.diagonal().all():
            break
        step = solve_triangular(upper, projected)
        move = abs(design @ step).max()
        fit += step * LONGEST_STEP / max(move, LONGEST_STEP)
        if move < TOLERANCE:
            noise = np.random.default_rng(seed).standard_normal((len(fit), draws))
            sample = fit + solve_triangular(upper, noise).T
            samples = {"beta": sample[:, : X.shape[1]]}
            return samples | {"intercept": sample[:, -1]} if intercept else samples
    raise ConvergenceError(
        f"This {family.name} regression has no maximum likelihood fit: the predictors separate "
        "the responses, or are too many. Use more rows, or a sampler with a proper prior."
    )
