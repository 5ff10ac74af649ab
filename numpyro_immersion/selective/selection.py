"""The lasso's model and signs: found by the solver, then made exact on the support."""

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from ..design.scaling import Scaling
from ..design.ties import TIE_TOLERANCE, find_dependent
from ..errors import ConvergenceError, listing
from ..penalties import Lasso
from ..solver import Geometry, Problem

# A predictor within this share of the threshold is on a knot, and counts as not selected.
KNOT = 1e-10


def column_names(scaling: Scaling) -> np.ndarray:
    """The name of each of the solver's coordinates, in a design without copies."""
    return np.array(scaling.stats.names)[~scaling.constant]


def refuse_ties(scaling: Scaling) -> None:
    """The selection event is a polyhedron only if the lasso has one solution."""
    if scaling.copies:
        names = np.array(scaling.stats.names)[np.concatenate(scaling.copies)]
        raise ValueError(
            f"The columns {listing(names, 20)} are tied: they are copies or multiples of each "
            "other, so the lasso's choice among them is arbitrary. Keep one of each set."
        )
    if scaling.dependent.any():
        names = np.array(scaling.stats.names)[scaling.support(scaling.dependent)]
        raise ValueError(
            f"The columns {listing(names, 20)} are tied: some are linear combinations of the "
            "others, so the lasso's choice among them is arbitrary. Drop those that are redundant."
        )


def rank(geometry: Geometry) -> int:
    if not geometry.factored:
        return geometry.size
    unit_columns = geometry.matrix / np.sqrt(geometry.diagonal)
    return int(np.linalg.matrix_rank(unit_columns, rtol=1e-10))


def approximate_lasso(scaling: Scaling, lam: float) -> np.ndarray:
    problem = Problem(scaling.geometry, scaling.least_squares[None], np.asarray(lam))
    return Lasso().apply(problem).coefficients[0]


def exact_lasso(
    geometry: Geometry, covariance: np.ndarray, lam: float, guess: np.ndarray, names: np.ndarray
) -> np.ndarray:
    """The solution that meets the optimality conditions to rounding, from a close `guess`.

    Next to a knot the guess can have one predictor too many or too few. The conditions are then
    restored a predictor at a time, always the first that breaks them, a rule that cannot cycle.
    """
    threshold, signs, spread = lam / 2, np.sign(guess), np.sqrt(geometry.diagonal)
    for _ in range(50 + 2 * np.count_nonzero(guess)):
        model, solution = np.flatnonzero(signs), np.zeros(len(signs))
        gram, margin = geometry.submatrices(model), np.zeros(len(signs))
        if model.size and (dependent := model[find_dependent(gram)]).size:
            # More predictors than the rank allows: the least of those in the guess must go.
            size = np.where(guess != 0, abs(guess) * spread, np.inf)[dependent]
            signs[dependent[size.argmin()]] = 0
            continue
        factor = cho_factor(gram)
        solution[model] = cho_solve(factor, covariance[model] - threshold * signs[model])
        inverse = cho_solve(factor, np.eye(len(model)))
        residual = covariance - geometry.times(solution)
        # How far past the threshold each predictor's correlation would be if it were left out.
        margin[model] = (signs * solution)[model] / inverse.diagonal()
        margin = np.where(signs == 0, abs(residual) - threshold, margin) / threshold
        broken = np.flatnonzero(np.where(signs == 0, margin > 2 * KNOT, margin < KNOT))
        if not broken.size:
            _require_unique(geometry, model, inverse, (signs == 0) & (margin > -KNOT), names)
            return solution
        first = broken[0]
        signs[first] = 0 if signs[first] else np.sign(residual[first])
    raise ConvergenceError(
        "The lasso's selection could not be settled, because some columns are tied or nearly so. "
        "Use a larger lam, or drop predictors that are nearly collinear."
    )


def _require_unique(
    geometry: Geometry, model: np.ndarray, inverse: np.ndarray, level: np.ndarray, names: np.ndarray
) -> None:
    """A column that is level with the threshold and in the model's span could join it freely."""
    for column in np.flatnonzero(level):
        products = geometry.submatrices(np.r_[model, column])[-1]
        weights = inverse @ products[:-1]
        if products[-1] - weights @ products[:-1] < TIE_TOLERANCE * products[-1]:
            involved = model[weights**2 * geometry.diagonal[model] > TIE_TOLERANCE * products[-1]]
            raise ValueError(
                f"The columns {listing(names[np.sort(np.r_[involved, column])], 20)} are tied: one "
                "is a signed average of the others, so the lasso has many solutions. Drop one."
            )
