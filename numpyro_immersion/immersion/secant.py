"""Keep a generalised linear model's strong signals from looking cheap to drop.

Rows that the model predicts with confidence have almost no Fisher weight. So the Gram matrix C is
nearly flat along the coefficients theta, however much likelihood shrinking them all would cost, and
the stronger the signals are, the sooner the lasso drops them (the Hauck-Donner effect). A BFGS
update makes C theta the true gradient at the empty model, and leaves other directions as they are.
"""

from typing import NamedTuple

import numpy as np

from ..design.families import Family, Parameters

# The true slope along theta, over C's, at which the update begins and at which it is complete.
ONSET, COMPLETE = 1.4, 1.7


class MeanFit(NamedTuple):
    """A generalised linear model at its posterior mean."""

    family: Family
    eta: np.ndarray
    parameters: Parameters
    coefficients: np.ndarray  # (blocks, p)


def secant_term(
    fit: MeanFit, block: int, X: np.ndarray, counts: np.ndarray, centre: bool
) -> np.ndarray | None:
    """What to add to X for its Gram matrix to take the update; None if C will do.

    `counts` are the rows' multiplicities, and zero outside the block.
    """
    family, eta, given, coefficients = fit
    assert family.weight is not None
    weights, mean = counts * family.weight(eta, given), family.mean(eta, given)
    X = X - np.average(X, axis=0, weights=weights) if centre else X
    signal = X @ coefficients[block]
    empty = eta - signal
    empty = empty + family.level(mean, empty, given, counts) if centre else empty
    residuals = family.working_response(mean, empty, given) - empty
    score = counts * family.weight(empty, given) * residuals
    quadratic = weights * signal
    believed, true = quadratic @ signal, score @ signal
    if not true > ONSET * believed > 0:
        return None
    share = min((true / believed - ONSET) / (COMPLETE - ONSET), 1)
    score = quadratic + share * (score - quadratic)
    change = score / np.sqrt(believed * (score @ signal)) - quadratic / believed
    return np.outer(signal, change @ X)
