"""The named methods. Each is called in the same way, and each can be pickled."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .. import selective
from ..design.scaling import Scaling
from ..design.tables import TableLike
from ..errors import listing
from ..immersion.immerse import immerse
from ..models.exact import sample_conjugate
from ..models.glm import sample_glm
from ..penalties import BY_NAME, PenaltyLike
from ..traces.containers import Trace
from .bayesian import bayesian_lasso, horseshoe, regularised_horseshoe
from .fits import Fit, TraceFit, as_fit
from .frequentist import bootstrap_lasso, least_squares, t_half_widths

CHAINS = 4


class Task(NamedTuple):
    """One data set, and what every method is told about it."""

    X: TableLike
    y: np.ndarray
    coverage: float
    seed: int | None
    draws: int  # or resamples, in all
    family: str = "gaussian"

    @property
    def sampling(self) -> dict[str, Any]:
        return {"draws": -(-self.draws // CHAINS), "chains": CHAINS, "seed": self.seed}

    def dense(self) -> Trace:
        if self.family == "gaussian":
            return sample_conjugate(self.X, self.y, **self.sampling)
        return sample_glm(self.X, self.y, self.family, **self.sampling)

    def require_gaussian(self) -> None:
        if self.family != "gaussian":
            raise ValueError(f"This method is for a Gaussian response, not a {self.family} one.")


@dataclass(frozen=True)
class Method:
    """By itself, the dense posterior under weak priors."""

    def __call__(self, task: Task) -> Fit:
        return as_fit(self.run(task), task.X, task.y, task.coverage)

    def run(self, task: Task) -> Any:
        """A trace, or a table of selective intervals."""
        return task.dense()


@dataclass(frozen=True)
class Immersion(Method):
    penalty: PenaltyLike = "auto"

    def run(self, task: Task) -> Trace:
        return immerse(
            task.dense(), task.X, penalty=self.penalty, seed=task.seed, progressbar=False
        )


@dataclass(frozen=True)
class Shrinkage(Method):
    sampler: Callable[..., Trace]

    def run(self, task: Task) -> Trace:
        return self.sampler(task.X, task.y, family=task.family, **task.sampling)


class Bootstrap(Method):
    def run(self, task: Task) -> Trace:
        task.require_gaussian()
        return bootstrap_lasso(task.X, task.y, **task.sampling)


class LeastSquares(Method):
    """Its intervals come from the t distribution itself, not from draws of it."""

    def __call__(self, task: Task) -> Fit:
        task.require_gaussian()
        fit = TraceFit(
            least_squares(task.X, task.y, **task.sampling), task.X, task.y, task.coverage
        )
        half, table = t_half_widths(Scaling(fit.reader.statistics()[0]), task.coverage), fit.table
        lower = np.where(half > 0, table["estimate"] - half, table["lower"])
        upper = np.where(half > 0, table["estimate"] + half, table["upper"])
        fit.table = table.assign(
            lower=lower, upper=upper, length=upper - lower, selected=(lower > 0) | (upper < 0)
        )
        return fit


@dataclass(frozen=True)
class Selective(Method):
    method: str = "polyhedral"
    condition: str = "model"

    def run(self, task: Task) -> Any:
        task.require_gaussian()
        return selective.intervals(
            task.X, task.y, coverage=task.coverage, seed=task.seed, **vars(self)
        )


@dataclass(frozen=True)
class Custom(Method):
    """A user's function of X and y."""

    function: Callable[[TableLike, TableLike], Any]

    def run(self, task: Task) -> Any:
        return self.function(task.X, task.y)


METHODS: dict[str, Method] = {
    "immersion": Immersion(),
    **{f"immersion_{penalty}": Immersion(penalty) for penalty in BY_NAME},
    "dense": Method(),
    "horseshoe": Shrinkage(horseshoe),
    "regularised_horseshoe": Shrinkage(regularised_horseshoe),
    "bayesian_lasso": Shrinkage(bayesian_lasso),
    "bootstrap_lasso": Bootstrap(),
    "least_squares": LeastSquares(),
    "polyhedral": Selective(),
    "polyhedral_signs": Selective(condition="signs"),
    **{name: Selective(name) for name in ("umau", "split", "randomized", "fission", "posi")},
}
SPELLINGS = {"regularized_horseshoe": "regularised_horseshoe", "randomised": "randomized"}


def method_named(name: str) -> Method:
    key = name.strip().lower().replace("-", "_").replace(" ", "_")
    key = SPELLINGS.get(key, key)
    if key not in METHODS:
        raise ValueError(f"Unknown method {name!r}. Choose from {listing(METHODS, len(METHODS))}.")
    return METHODS[key]
