"""Link functions. Each takes NumPy and JAX arrays alike."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.scipy.special
import numpy as np
import scipy.special

from ..solver.geometry import Array, is_traced, namespace


def special(*arrays: Array) -> Any:
    return jax.scipy.special if is_traced(*arrays) else scipy.special


@jax.custom_jvp
def _traced_softplus(x: Array) -> Array:
    return jax.nn.softplus(x)


# JAX's own derivative takes three transcendental functions.
_traced_softplus.defjvps(lambda tangent, _, x: tangent * jax.nn.sigmoid(x))


def softplus(x: Array) -> Array:
    return _traced_softplus(x) if is_traced(x) else x.clip(min=0) + np.log1p(np.exp(-abs(x)))


def exp(x: Array) -> Array:
    return namespace(x).exp(x)


def log(x: Array) -> Array:
    return namespace(x).log(x)


def log_one_minus_exp(x: Array) -> Array:
    return log(-namespace(x).expm1(x))


def _inside(probability: np.ndarray) -> np.ndarray:
    return np.clip(probability, 1e-300, 1 - 2**-53)


class Link(NamedTuple):
    """From a parameter to its linear predictor and back. A probability has its two logarithms."""

    forward: Callable[[np.ndarray], np.ndarray]
    inverse: Callable[[Array], Array]
    log_inverse: Callable[[Array], Array]
    log_complement: Callable[[Array], Array] = lambda eta: log(1 - eta)


LINKS = {
    "identity": Link(lambda mu: mu, lambda eta: eta, log),
    "log": Link(log, exp, lambda eta: eta),
    "inverse": Link(lambda mu: 1 / mu, lambda eta: 1 / eta, lambda eta: -log(eta)),
    "logit": Link(
        lambda p: scipy.special.logit(_inside(p)),
        lambda eta: special(eta).expit(eta),
        lambda eta: eta - softplus(eta),
        lambda eta: -softplus(eta),
    ),
    "probit": Link(
        lambda p: scipy.special.ndtri(_inside(p)),
        lambda eta: special(eta).ndtr(eta),
        lambda eta: special(eta).log_ndtr(eta),
        lambda eta: special(eta).log_ndtr(-eta),
    ),
    "cloglog": Link(
        lambda p: log(-np.log1p(-_inside(p))),
        lambda eta: -namespace(eta).expm1(-exp(eta)),
        lambda eta: log_one_minus_exp(-exp(eta)),
        lambda eta: -exp(eta),
    ),
}
OF_PROBABILITIES = ("logit", "probit", "cloglog")
