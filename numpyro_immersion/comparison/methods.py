"""What a method is, for `compare` and for studies, and the methods that have names."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

from .. import selective
from ..design.tables import TableLike
from ..errors import listing
from ..immersion.immerse import immerse
from ..models.exact import sample_conjugate
from ..models.glm import sample_glm
from ..penalties import BY_NAME, PenaltyLike
from ..traces.containers import Trace
from .bayesian import bayesian_lasso, horseshoe, regularised_horseshoe
from .frequentist import bootstrap_lasso, least_squares


@dataclass(eq=False)
class Task:
    """One data set, and what a method is told about it. Methods share it, and may not change it.

    Attributes
    ----------
    X, y
        The predictors, in their own form, and the response.
    family
        The name of the likelihood.
    coverage
        The level that intervals and regions should aim for.
    seed
        For the method's own random numbers.
    chains
        How many a sampler should run.
    """

    X: TableLike
    y: np.ndarray
    family: str = "gaussian"
    coverage: float = 0.95
    seed: int | None = 0
    chains: int = 4
    _samples: dict[tuple, tuple[Trace, float]] = field(default_factory=dict, init=False, repr=False)
    _seconds_saved: float = field(default=0.0, init=False, repr=False)

    def dense(self, draws: int = 999, robust: bool = False, chains: int = 1) -> Trace:
        """Dense draws, made once for all the methods that ask, and timed as part of each.

        They come from `sample_conjugate`, or from `sample_glm` for a binary or count response.
        """
        key, start = (draws, robust, chains), perf_counter()
        if key in self._samples:
            trace, seconds = self._samples[key]
            self._seconds_saved += seconds
            return trace
        sampling = self.sampling(draws, chains)
        if self.family == "gaussian":
            trace = sample_conjugate(self.X, self.y, robust=robust, **sampling)
        elif robust:
            raise ValueError(f"Robust draws are for additive errors, not {self.family} data.")
        else:
            trace = sample_glm(self.X, self.y, self.family, **sampling)
        self._samples[key] = trace, perf_counter() - start
        return trace

    def sampling(self, draws: int, chains: int) -> dict[str, Any]:
        """A sampler's arguments, for this many draws in all."""
        return {"draws": -(-draws // chains), "chains": chains, "seed": self.seed}

    def clock(self) -> float:
        """Seconds, which run on as if each method had made its own dense draws."""
        return perf_counter() + self._seconds_saved


# It returns a trace or a table of selective intervals. A study takes a few other answers too.
type Method = Callable[[Task], Any]


def dense(task: Task, draws: int) -> Trace:
    return task.dense(draws, chains=task.chains)


def immersion(task: Task, draws: int, penalty: PenaltyLike = "auto") -> Trace:
    return immerse(dense(task, draws), task.X, penalty=penalty, seed=task.seed, progressbar=False)


def _shrinkage(fit: Callable[..., Trace], task: Task, draws: int) -> Trace:
    return fit(task.X, task.y, family=task.family, **task.sampling(draws, task.chains))


def _frequentist(fit: Callable[..., Trace], task: Task, draws: int) -> Trace:
    _require_gaussian(task)
    return fit(task.X, task.y, **task.sampling(draws, task.chains))


def _selective(task: Task, draws: int, **options: Any) -> Any:
    _require_gaussian(task)
    return selective.intervals(task.X, task.y, coverage=task.coverage, seed=task.seed, **options)


def _require_gaussian(task: Task) -> None:
    if task.family != "gaussian":
        raise ValueError(
            f"This method is for a Gaussian response, not a {task.family} one. Choose 'immersion', "
            "'dense', 'horseshoe', 'regularised_horseshoe' or 'bayesian_lasso'."
        )


METHODS: dict[str, Callable[[Task, int], Any]] = {
    "immersion": immersion,
    **{f"immersion_{penalty}": partial(immersion, penalty=penalty) for penalty in BY_NAME},
    "dense": dense,
    "horseshoe": partial(_shrinkage, horseshoe),
    "regularised_horseshoe": partial(_shrinkage, regularised_horseshoe),
    "bayesian_lasso": partial(_shrinkage, bayesian_lasso),
    "bootstrap_lasso": partial(_frequentist, bootstrap_lasso),
    "least_squares": partial(_frequentist, least_squares),
    "polyhedral_signs": partial(_selective, condition="signs"),
    **{
        name: partial(_selective, method=name)
        for name in ("polyhedral", "umau", "split", "randomized", "fission", "posi")
    },
}
SPELLINGS = {"regularized_horseshoe": "regularised_horseshoe", "randomised": "randomized"}


@dataclass(frozen=True)
class Named:
    """A method that `compare` knows by name, with `draws` draws or resamples."""

    name: str
    draws: int = 1000

    def __post_init__(self) -> None:
        if self._key not in METHODS:
            raise ValueError(
                f"Unknown method {self.name!r}. Choose from {listing(METHODS, len(METHODS))}."
            )

    @property
    def _key(self) -> str:
        key = self.name.strip().lower().replace("-", "_").replace(" ", "_")
        return SPELLINGS.get(key, key)

    def __call__(self, task: Task) -> Any:
        return METHODS[self._key](task, self.draws)
