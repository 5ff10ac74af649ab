"""One simulated data set, as a method receives it."""

from dataclasses import dataclass, field
from time import perf_counter

import numpy as np

from ..design.tables import Table, TableLike
from ..families import Family
from ..models.exact import sample_conjugate
from ..models.glm import sample_glm
from ..traces.containers import Trace
from .settings import Setting


@dataclass(eq=False)
class DataSet:
    """What a method is given. All methods share it, so none may change it.

    Attributes
    ----------
    X, y
        The predictors, in the design's own form, and the response.
    beta, linear_predictor
        The truth, for oracles.
    coverage
        The level that intervals and regions should aim for.
    seed
        For the method's own random numbers.
    """

    X: TableLike
    y: np.ndarray
    beta: np.ndarray
    linear_predictor: np.ndarray
    coverage: float
    seed: int
    table: Table
    family: Family | None
    # The time that methods have saved so far by sharing dense draws.
    seconds_saved: float = 0.0
    _samples: dict[tuple[int, bool], tuple[Trace, float]] = field(default_factory=dict)

    def dense(self, draws: int = 999, robust: bool = False) -> Trace:
        """Dense draws, made once for all the methods that ask, and timed as part of each.

        They come from `sample_conjugate`, or from `sample_glm` for a logistic or Poisson response.
        """
        if (draws, robust) in self._samples:
            trace, seconds = self._samples[draws, robust]
            self.seconds_saved += seconds
            return trace
        start = perf_counter()
        if self.family is None:
            trace = sample_conjugate(
                self.X, self.y, draws=draws, chains=1, seed=self.seed, robust=robust
            )
        elif robust:
            raise ValueError(f"Robust draws are for additive errors, not {self.family.name} data.")
        else:
            trace = sample_glm(
                self.X, self.y, self.family.name, draws=draws, chains=1, seed=self.seed
            )
        self._samples[draws, robust] = trace, perf_counter() - start
        return trace


def simulate(setting: Setting, seeds: np.random.SeedSequence, coverage: float) -> DataSet:
    rng = np.random.default_rng(seeds)
    X, table = setting.draw_design(rng)
    beta = setting.true_coefficients(table)
    eta = setting.intercept + table.values @ beta
    y = setting.draw_response(eta, table.values, rng)
    return DataSet(X, y, beta, eta, coverage, int(rng.integers(2**31)), table, setting.family)
