"""What a likelihood must say about itself, and the law that it gives each row under each draw."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from ..solver import Array
from .links import LINKS

# The family's parameters, and the data that go with y: `trials`, or censoring limits.
type Given = Mapping[str, Array]
# Functions of y in which the log density is linear, wherever it depends on the linear predictor.
type Statistic = tuple[Array, ...]


@dataclass(frozen=True)
class Family(ABC):
    """A likelihood with its link.

    The log density is `kernel` plus `constant`. They take NumPy and JAX arrays alike, and JAX gives
    their derivatives. At the `expected` statistic, they also give the Kullback-Leibler divergence
    and the Fisher information.
    """

    link: str

    name: ClassVar[str]
    links: ClassVar[tuple[str, ...]]  # the usual one first
    # Each parameter's link. The `dispersion` takes up what a submodel drops.
    parameters: ClassVar[Mapping[str, str]] = {}
    dispersion: ClassVar[str | None] = None
    data: ClassVar[tuple[str, ...]] = ()
    # Whether the linear predictor has several columns, along its first axis.
    vector: ClassVar[bool] = False
    # Whether the loss is the squared change in the linear predictor, and weights are precisions.
    quadratic: ClassVar[bool] = False
    # Whether the maximum likelihood fit can lie at infinity, as under separation.
    separable: ClassVar[bool] = False
    # Whether the variance can be wrong while the mean is right.
    sandwich: ClassVar[bool] = True

    @abstractmethod
    def kernel(self, statistic: Statistic, eta: Array, given: Given) -> Array: ...

    def constant(self, statistic: Statistic, given: Given) -> Array:
        return 0.0

    def quick_score(self, statistic: Statistic, eta: np.ndarray, given: Given) -> np.ndarray | None:
        """The kernel's derivative in closed form, for a family where that is worth having."""
        return None

    @abstractmethod
    def sample(self, eta: np.ndarray, given: Given, rng: np.random.Generator) -> np.ndarray: ...

    def supports(self, y: np.ndarray, given: Given) -> np.ndarray:
        return np.isfinite(y)

    def statistic(self, y: np.ndarray, eta: np.ndarray, given: Given) -> Statistic:
        return (y,)

    def expected(self, y: np.ndarray | None, eta: np.ndarray, given: Given) -> Statistic:
        """The statistic's expectation. Only survival times need y, for their time at risk."""
        return (self.mean(eta, given),)

    def location(self, eta: Array, given: Given) -> Array:
        """The parameter that the link acts on."""
        return LINKS[self.link].inverse(eta)

    def predictor(self, location: np.ndarray, given: Given) -> np.ndarray:
        return LINKS[self.link].forward(location)

    def mean(self, eta: np.ndarray, given: Given) -> np.ndarray:
        return self.location(eta, given)

    def widening(self, divergence: Array, dispersion: Array, information: float) -> Array:
        """The factor on the dispersion that makes up for what a projection has lost.

        `divergence` is twice the mean Kullback-Leibler divergence, and `information` the mean
        Fisher information of the linear predictor.
        """
        return np.sqrt(1 + divergence)

    def noise_per_loss(self, given: Given) -> float:
        """How much of a projection's loss the dispersion must take up."""
        return 1.0

    @property
    def label(self) -> str:
        return self.name + f" ({self.link} link)" * (self.link != self.links[0])

    def columns(self, eta: Array) -> Array:
        """A linear predictor of shape (columns, ...), as the other methods take it."""
        return eta if self.vector else eta[0]

    def check_response(self, y: np.ndarray, given: Given) -> None:
        if (impossible := ~self.supports(y, given)).any():
            raise ValueError(
                f"{impossible.sum()} values of y are impossible in the {self.name} family, first "
                f"{y[impossible][0]:g}. Check family= and y (and trials=, for binomial counts)."
            )


def is_count(y: np.ndarray) -> np.ndarray:
    return (y >= 0) & (y == np.round(y))


class Law(NamedTuple):
    """The distribution of each row under each draw."""

    family: Family
    eta: np.ndarray  # (columns, draws, rows)
    given: dict[str, np.ndarray]  # each broadcasts against (draws, rows)
    y: np.ndarray | None = None
    weights: np.ndarray | None = None  # of the rows' log densities

    @property
    def counts(self) -> np.ndarray:
        return np.ones(self.eta.shape[-1]) if self.weights is None else self.weights

    @np.errstate(over="ignore", divide="ignore", invalid="ignore")
    def log_likelihood(self) -> np.ndarray:
        assert self.y is not None
        family, eta = self.family, self.family.columns(self.eta)
        statistic = family.statistic(self.y, eta, self.given)
        values = family.kernel(statistic, eta, self.given) + family.constant(statistic, self.given)
        return values if self.weights is None else np.where(self.weights, values * self.weights, 0)

    @np.errstate(over="ignore")
    def mean(self) -> np.ndarray:
        """(draws, rows), or the probabilities as (categories, draws, rows)."""
        return self.family.mean(self.family.columns(self.eta), self.given)

    @np.errstate(over="ignore")
    def sample(self, rng: np.random.Generator) -> np.ndarray:
        return self.family.sample(self.family.columns(self.eta), self.given, rng)

    def with_response(self, y: np.ndarray) -> Law:
        """A censoring limit of NaN stands for y itself."""
        limits = {
            k: np.where(np.isnan(v), y, v) for k, v in self.given.items() if k in ("lower", "upper")
        }
        return self._replace(y=y, given=self.given | limits)

    def take(self, rows: np.ndarray) -> Law:
        given = {k: v[..., rows] if np.shape(v)[-1] > 1 else v for k, v in self.given.items()}
        y, weights = (None if a is None else a[rows] for a in (self.y, self.weights))
        return Law(self.family, self.eta[..., rows], given, y, weights)

    def widened(self, factor: np.ndarray) -> Law:
        """With the dispersion times a `factor` that broadcasts against (draws, rows)."""
        role = self.family.dispersion
        if role is None or role not in self.given:
            return self
        return self._replace(given=self.given | {role: self.given[role] * factor})
