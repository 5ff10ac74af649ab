"""The data behind each coefficient vector, as a weighted least-squares problem."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..design.families import GAUSSIAN
from ..design.scaling import Scaling, constant_columns
from ..design.statistics import SufficientStats, fold_labels, summarise_folds, summarise_rows
from ..design.tables import Table
from ..errors import caution
from ..models.pilot import Noise, sparse_pilot
from ..traces.consistency import checked_draws
from ..traces.layout import per_block
from ..traces.regression import Regression
from .secant import MeanFit, secant_term

# The degrees of freedom of a noise level that is taken as known.
KNOWN = 10**9


@dataclass(frozen=True)
class Block:
    stats: SufficientStats
    gain: float  # the mean Fisher weight
    # Whether the projection centres X, which it may only if an intercept can take up the change.
    centre: bool
    carrier: int | None  # the constant column that is the intercept, if no variable is
    # Where `stats` have had the secant update: those that describe the spread of the draws.
    plain: SufficientStats | None = None


def read_blocks(
    regression: Regression, rule: str | float, folds: Any, seed: int | None
) -> list[Block]:
    folds = folds if rule in ("cv", "cv-1se") else None
    if folds is not None and not regression.has_response:
        raise ValueError("Cross-validation needs the response. Pass y=, or choose another lam.")
    stats, rows = regression.stats, regression.rows
    if stats is not None and (folds is None or rows is None or rows.y is None):
        if folds is not None and not stats.folds:
            raise ValueError("Cross-validation needs X and y, or sufficient_stats(..., folds=10).")
        return [_block(regression, stats, 1.0)]
    assert rows is not None
    response, fisher, fit = _working_data(regression)
    prior = np.ones(len(rows.X)) if rows.weights is None else rows.weights
    count = regression.specification.layout.blocks(regression.posterior)
    labels = None
    if folds is not None:
        repeats = count if regression.specification.per_outcome else 1
        labels = np.repeat(fold_labels(folds, len(prior) // repeats, seed), repeats)

    def summarise(X: np.ndarray, y: np.ndarray, weights: np.ndarray | None) -> SufficientStats:
        table = Table(X, regression.specification.coding, None)
        if labels is None:
            return summarise_rows(table, y, weights)
        return summarise_folds(table, y, weights, labels)

    blocks = []
    for number in range(count):
        own = prior if rows.block is None else prior * (rows.block == number)
        if np.count_nonzero(own) < 2:
            raise ValueError(
                f"Coefficient vector {number} has fewer than two rows of data, which is too few to "
                "project it. Drop it from the trace, or project the population's coefficients."
            )
        gain = float(np.average(fisher, weights=own))
        weights = None if (own * fisher == 1).all() else own * fisher / gain
        block = _block(regression, summarise(rows.X, response, weights), gain)
        # A number as lam asks for the stated objective; a rule asks for a good selection.
        if fit is not None and isinstance(rule, str):
            term = secant_term(fit, number, rows.X, own, block.centre)
            if term is not None:
                moved = response + term @ fit.coefficients[number]
                updated = summarise(rows.X + term, moved, weights)
                block = replace(block, stats=updated, plain=block.stats)
        blocks.append(block)
    return blocks


def _block(regression: Regression, stats: SufficientStats, gain: float) -> Block:
    layout, posterior = regression.specification.layout, regression.posterior
    intercept = layout.read_intercept(posterior)
    if intercept is not None and intercept.shape[1] == layout.blocks(posterior):
        return Block(stats, gain, True, None)
    carriers = np.flatnonzero(constant_columns(stats) & (stats.mean[:-1] != 0))
    if not carriers.size and regression.has_random_terms:
        _check_centred(stats)
    return Block(stats, gain, bool(carriers.size), int(carriers[0]) if carriers.size else None)


def _check_centred(stats: SufficientStats) -> None:
    matrix = stats.matrix
    squares = ((matrix**2).sum(axis=0) if stats.factored else matrix.diagonal())[:-1]
    if np.mean(stats.weight * stats.mean[:-1] ** 2 / np.where(squares > 0, squares, np.inf)) > 2:
        caution(
            "X is far from centred and the model has no common intercept, so dropping a predictor "
            "would move every prediction, and the selection is distorted. Centre X in the model, "
            "or give it a common intercept beside the varying ones."
        )


def _working_data(regression: Regression) -> tuple[np.ndarray, np.ndarray, MeanFit | None]:
    """y on the linear predictor's scale, and the Fisher weights at the posterior mean."""
    specification, posterior, rows = regression.specification, regression.posterior, regression.rows
    assert rows is not None
    family, n = specification.family, len(rows.X)
    response, fisher = np.zeros(n) if rows.y is None else rows.y, np.ones(n)
    offset = 0.0 if rows.offset is None else np.atleast_2d(rows.offset).mean(axis=0)
    fit = None
    if family.weight is not None:
        mean = posterior[specification.variables].astype(float).mean(["chain", "draw"])
        eta = specification.linear_predictor(mean, rows._replace(offset=None))[0] + offset
        given = {role: a[0] for role, a in specification.parameter_draws(mean, rows).items()}
        specification.require(given)
        if rows.y is not None and regression.has_random_terms and not regression.reproducible:
            # Terms that we cannot see may hold the whole level, on which the weights depend.
            level = family.level(rows.y, eta, given)
            eta, offset = eta + level, offset + level
        response, fisher = family.working_response(response, eta, given), family.weight(eta, given)
        fit = MeanFit(family, eta, given, specification.layout.read_coefficients(mean)[0])
    return response - offset, fisher, fit


def has_own_residuals(regression: Regression) -> bool:
    """Whether a fit of y on X shows the noise: the model is Gaussian, unpooled and complete."""
    specification, plain = regression.specification, not regression.has_random_terms
    unpooled = specification.per_outcome or not specification.layout.block_dim
    return regression.has_response and specification.family is GAUSSIAN and plain and unpooled


def noise_level(regression: Regression, scaling: Scaling, beta: np.ndarray) -> Noise:
    """The sigma for which the dense draws have covariance sigma^2 C^-1 / n; NaN if unknown."""
    specification = regression.specification
    if has_own_residuals(regression):
        exact = regression.exact_mean
        if scaling.wide and exact is not None and "pilot" in exact.attrs:
            return Noise(float(exact.attrs["pilot"][0]), int(exact.attrs["pilot"][1]))
        if scaling.wide:
            return sparse_pilot(scaling)
        return Noise(scaling.least_squares_noise(), scaling.residual_df)
    if specification.family.discrete and not regression.has_random_terms:
        # Weights are multiplicities here, so they add to the information.
        rows = regression.rows
        if rows is not None and rows.y is not None:
            return Noise(float(np.sqrt(scaling.n / scaling.stats.weight)), KNOWN)
    theta = scaling.inward(beta[checked_draws(regression.posterior, 4096)])
    theta -= theta.mean(axis=0)
    if theta.any():
        trace = (scaling.geometry.times(theta) * theta).sum() / (len(theta) - 1)
        return Noise(float(np.sqrt(scaling.n * trace / min(theta.shape[1], scaling.n))), KNOWN)
    sigma = specification.parameters.get("sigma", np.nan)
    return Noise(
        per_block(regression.posterior, sigma).mean() if isinstance(sigma, str) else sigma, KNOWN
    )
