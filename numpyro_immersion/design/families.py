"""The likelihoods, each with its usual link: identity, logit or log."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from scipy import optimize, special, stats

from ..errors import listing

# `sigma`, `nu`, `alpha` or `trials`, each of which broadcasts against the linear predictor.
Parameters = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Family:
    name: str
    parameters: tuple[str, ...]
    # Each function takes the linear predictor and the parameters.
    mean: Callable[[np.ndarray, Parameters], np.ndarray]
    distribution: Callable[[np.ndarray, Parameters], stats.distributions.rv_frozen]
    # The Fisher weight, and the derivative of the mean; None where both are constant.
    weight: Callable[[np.ndarray, Parameters], np.ndarray] | None = None
    mean_slope: Callable[[np.ndarray, Parameters], np.ndarray] | None = None
    link: str = "identity"

    @property
    def discrete(self) -> bool:
        return self.weight is not None

    def log_density(self, y: np.ndarray, eta: np.ndarray, parameters: Parameters) -> np.ndarray:
        law = self.distribution(eta, parameters)
        return law.logpmf(y) if self.discrete else law.logpdf(y)

    def sample(
        self, eta: np.ndarray, parameters: Parameters, rng: np.random.Generator
    ) -> np.ndarray:
        return self.distribution(eta, parameters).rvs(size=eta.shape, random_state=rng)

    def working_response(
        self, y: np.ndarray, eta: np.ndarray, parameters: Parameters
    ) -> np.ndarray:
        """y on the scale of the linear predictor, to first order around `eta`."""
        if self.mean_slope is None:
            return y
        return eta + (y - self.mean(eta, parameters)) / self.mean_slope(eta, parameters)

    def level(
        self,
        y: np.ndarray,
        eta: np.ndarray,
        parameters: Parameters,
        weights: np.ndarray | None = None,
    ) -> float:
        """What must be added to `eta` for its means to average the same as y."""
        if not self.discrete:
            return float(np.average(y - eta, weights=weights))

        def surplus(shift: float) -> float:
            return float(np.average(self.mean(eta + shift, parameters) - y, weights=weights))

        reach = abs(eta).max() + 50
        if not surplus(-reach) < 0 < surplus(reach):
            return 0.0
        return float(optimize.bisect(surplus, -reach, reach, xtol=1e-6))

    def check_response(self, y: np.ndarray, parameters: Parameters) -> None:
        most = 1 if self.name == "bernoulli" else parameters.get("trials", np.inf)
        impossible = self.discrete & ((y < 0) | (y > most) | (y != np.round(y)))
        if impossible.any():
            raise ValueError(
                f"{impossible.sum()} values of y are impossible in the {self.name} family, first "
                f"{y[impossible][0]:g}. Check family= and y (and trials=, for binomial counts)."
            )


def _probability(eta: np.ndarray) -> np.ndarray:
    # Past this the probability rounds to 1, and a failure would have no finite log density.
    return special.expit(np.clip(eta, -36, 36))


def _rate(eta: np.ndarray, _: Parameters) -> np.ndarray:
    return np.exp(np.clip(eta, -100, 100))


def _binomial(name: str, parameters: tuple[str, ...]) -> Family:
    def variance(eta: np.ndarray, given: Parameters) -> np.ndarray:
        return given.get("trials", 1) * _probability(eta) * _probability(-eta)

    return Family(
        name,
        parameters,
        mean=lambda eta, given: given.get("trials", 1) * _probability(eta),
        distribution=lambda eta, given: stats.binom(
            np.asarray(given.get("trials", 1), int), _probability(eta)
        ),
        weight=variance,
        mean_slope=lambda eta, given: np.maximum(variance(eta, given), 1e-300),
        link="logit",
    )


GAUSSIAN = Family(
    "gaussian", ("sigma",), lambda eta, _: eta, lambda eta, given: stats.norm(eta, given["sigma"])
)
STUDENT_T = Family(
    "student_t",
    ("sigma", "nu"),
    lambda eta, _: eta,
    lambda eta, given: stats.t(given["nu"], eta, given["sigma"]),
)
BERNOULLI = _binomial("bernoulli", ())
BINOMIAL = _binomial("binomial", ("trials",))
POISSON = Family(
    "poisson", (), _rate, lambda eta, given: stats.poisson(_rate(eta, given)), _rate, _rate, "log"
)
# The variance is mu + mu^2 / alpha, as in PyMC and NumPyro's NegativeBinomial2.
NEGATIVE_BINOMIAL = Family(
    "negative_binomial",
    ("alpha",),
    _rate,
    lambda eta, given: stats.nbinom(given["alpha"], 1 / (1 + _rate(eta, given) / given["alpha"])),
    weight=lambda eta, given: 1 / (1 / _rate(eta, given) + 1 / given["alpha"]),
    mean_slope=_rate,
    link="log",
)

FAMILIES = {
    family.name: family
    for family in (GAUSSIAN, STUDENT_T, BERNOULLI, BINOMIAL, POISSON, NEGATIVE_BINOMIAL)
}
_SPELLINGS = {name.replace("_", ""): family for name, family in FAMILIES.items()} | {
    "normal": GAUSSIAN,
    "t": STUDENT_T,
    "logistic": BERNOULLI,
}


def as_family(name: str) -> Family:
    key = "".join(filter(str.isalpha, str(name).lower()))
    if key not in _SPELLINGS:
        raise ValueError(f"The family {name!r} is not supported. Choose from {listing(FAMILIES)}.")
    return _SPELLINGS[key]
