"""Draws whose covariance stays right when the noise varies from row to row."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from ..design.scaling import Scaling

# A row with more leverage than this is fitted exactly, whatever its noise.
MAX_LEVERAGE = 1 - 1e-8


class Influence(NamedTuple):
    residuals: np.ndarray
    leverage: np.ndarray
    # How far a unit of each row's y moves the solver's coefficients and, last, the mean level.
    effects: np.ndarray


def influence(
    scaling: Scaling, X: np.ndarray, y: np.ndarray, weights: np.ndarray | None
) -> Influence:
    """The part that each row plays in the least-squares fit."""
    if scaling.wide:
        raise ValueError(
            f"Least squares leaves no residuals with {scaling.geometry.size} predictors and "
            f"{scaling.n} rows, so the noise of each row cannot be estimated. Assume one variance."
        )
    centred = scaling.options.centre
    share = (np.ones(len(y)) if weights is None else weights) / scaling.stats.weight
    design = scaling.columns_inward(X - scaling.centre)
    solved = cho_solve(cho_factor(scaling.geometry.matrix), design.T).T
    leverage = share * ((solved * design).sum(axis=1) + centred)
    if (exact := np.flatnonzero(leverage > MAX_LEVERAGE)).size:
        raise ValueError(
            f"{exact.size} rows, first row {exact[0]}, are fitted exactly whatever their y, as is "
            "the only row of a factor's level. Their noise cannot be estimated: drop them, or "
            "merge such levels."
        )
    residuals = y - centred * scaling.stats.mean[-1] - design @ scaling.least_squares
    return Influence(
        residuals, leverage, share[:, None] * np.column_stack([solved, np.ones(len(y))])
    )


def sandwich_noise(
    scaling: Scaling, rows: Influence, total: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Normal errors of the coefficients and of the mean level, over the least-squares sigma.

    Their covariance is HC3 (MacKinnon & White, 1985): each row's noise is taken to be as large as
    its residual would be had the row been left out of the fit.
    """
    sigma = scaling.least_squares_noise() * np.sqrt(scaling.stats.weight / scaling.n)  # at weight 1
    left_out = rows.residuals / (1 - rows.leverage) / sigma
    root = np.linalg.qr(rows.effects * left_out[:, None], mode="r")
    noise = rng.standard_normal((total, len(root))) @ root
    return scaling.outward(noise[:, :-1]), noise[:, -1]
