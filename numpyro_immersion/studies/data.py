"""One simulated data set, as a method receives it."""

from dataclasses import dataclass

import numpy as np

from ..comparison.methods import Task
from ..design.tables import Table
from .settings import Setting


@dataclass(eq=False, kw_only=True)
class DataSet(Task):
    """What a study gives a method. All methods share it, so none may change it.

    Attributes
    ----------
    X, y
        The predictors, in the design's own form, and the response.
    beta, linear_predictor
        The truth, for oracles.
    family
        The name of the likelihood.
    coverage
        The level that intervals and regions should aim for.
    seed
        For the method's own random numbers.
    """

    seed: int = 0
    beta: np.ndarray
    linear_predictor: np.ndarray
    table: Table


def simulate(setting: Setting, seeds: np.random.SeedSequence, coverage: float) -> DataSet:
    rng = np.random.default_rng(seeds)
    X, table = setting.draw_design(rng)
    beta = setting.true_coefficients(table)
    eta = setting.intercept + table.values @ beta
    y = setting.draw_response(eta, table.values, rng)
    family = setting.family.name if setting.family else "gaussian"
    seed = int(rng.integers(2**31))
    return DataSet(X, y, family, coverage, seed=seed, beta=beta, linear_predictor=eta, table=table)
