"""The named methods. Each is called in the same way, and each can be pickled."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import selective
from ..design.scaling import Scaling
from ..design.tables import TableLike
from ..errors import listing
from ..immersion.immerse import immerse
from ..models.exact import sample_conjugate
from ..penalties import BY_NAME, PenaltyLike
from ..traces.containers import Trace
from .bayesian import bayesian_lasso, horseshoe, regularised_horseshoe
from .fits import Fit, TraceFit, as_fit
from .frequentist import bootstrap_lasso, least_squares, t_half_widths

CHAINS = 4


class Method(ABC):
    @abstractmethod
    def __call__(
        self, X: TableLike, y: TableLike, coverage: float, seed: int | None, draws: int
    ) -> Fit:
        """Fit the method, with `draws` draws or resamples in all if it takes any."""


def _sampling(seed: int | None, draws: int) -> dict[str, Any]:
    return {"draws": -(-draws // CHAINS), "chains": CHAINS, "seed": seed}


@dataclass(frozen=True)
class Immersion(Method):
    """`sample_conjugate`, then `immerse`."""

    penalty: PenaltyLike = "lasso"
    lam: str | float = "auto"
    calibration: str = "general"

    def __call__(
        self, X: TableLike, y: TableLike, coverage: float, seed: int | None, draws: int
    ) -> Fit:
        dense = sample_conjugate(X, y, **_sampling(seed, draws))
        result = immerse(dense, X, penalty=self.penalty, lam=self.lam, seed=seed, progressbar=False)
        return as_fit(result, X, y, coverage, self.calibration)


@dataclass(frozen=True)
class Baseline(Method):
    """A function of `baselines`, or a `functools.partial` of one."""

    function: Callable[..., Trace]

    def __call__(
        self, X: TableLike, y: TableLike, coverage: float, seed: int | None, draws: int
    ) -> Fit:
        return as_fit(self.function(X, y, **_sampling(seed, draws)), X, y, coverage)


@dataclass(frozen=True)
class LeastSquares(Method):
    """Its intervals come from the t distribution itself, not from draws of it."""

    def __call__(
        self, X: TableLike, y: TableLike, coverage: float, seed: int | None, draws: int
    ) -> Fit:
        fit = TraceFit(least_squares(X, y, **_sampling(seed, draws)), X, y, coverage, "general")
        half = t_half_widths(Scaling(fit.reader.statistics()[0]), coverage)
        table = fit.table
        lower = np.where(half > 0, table["estimate"] - half, table["lower"])
        upper = np.where(half > 0, table["estimate"] + half, table["upper"])
        fit.table = table.assign(
            lower=lower, upper=upper, length=upper - lower, selected=(lower > 0) | (upper < 0)
        )
        return fit


@dataclass(frozen=True)
class Selective(Method):
    """`selective.intervals`. With no more rows than predictors it needs `sigma`."""

    method: str = "polyhedral"
    condition: str = "model"
    lam: float | None = None
    sigma: float | None = None

    def __call__(
        self, X: TableLike, y: TableLike, coverage: float, seed: int | None, draws: int
    ) -> Fit:
        table = selective.intervals(X, y, coverage=coverage, seed=seed, **vars(self))
        return as_fit(table, X, y, coverage)


@dataclass(frozen=True)
class Custom(Method):
    """A user's function of X and y, which returns a trace or a table of selective intervals."""

    function: Callable[[TableLike, TableLike], Any]

    def __call__(
        self, X: TableLike, y: TableLike, coverage: float, seed: int | None, draws: int
    ) -> Fit:
        return as_fit(self.function(X, y), X, y, coverage)


METHODS: dict[str, Method] = {
    "immersion": Immersion(),
    **{f"immersion_{penalty}": Immersion(penalty) for penalty in BY_NAME},
    "horseshoe": Baseline(horseshoe),
    "regularised_horseshoe": Baseline(regularised_horseshoe),
    "bayesian_lasso": Baseline(bayesian_lasso),
    "bootstrap_lasso": Baseline(bootstrap_lasso),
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
