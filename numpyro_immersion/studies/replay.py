"""A result's own model and pipeline, as a response law and a method of a study."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ..design.families import GAUSSIAN, Family, as_family
from ..immersion.immerse import run_recipe
from ..immersion.projector import Recipe
from ..models.exact import sample_conjugate
from ..reports.summary import summary
from ..traces.containers import Trace, unpack
from ..traces.inputs import Inputs
from ..traces.reading import read_regression
from ..traces.specification import Rows, Specification
from .approximation import normal_approximation
from .data import DataSet

# From a response and a seed to dense draws.
Refit = Callable[[np.ndarray, int], Trace]


@dataclass(frozen=True)
class FittedModel:
    """The likelihood on the user's rows, with its other parameters at their posterior medians."""

    family_name: str
    rows: Rows
    parameters: dict[str, np.ndarray]
    residuals: np.ndarray | None = None  # if given, the errors are these with random signs

    @property
    def family(self) -> Family:
        return as_family(self.family_name)

    @property
    def offset(self) -> np.ndarray | float:
        return 0.0 if self.rows.offset is None else self.rows.offset

    def __call__(self, eta: np.ndarray, X: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if self.residuals is None:
            return self.family.sample(eta + self.offset, self.parameters, rng)
        return eta + self.offset + self.residuals * rng.choice([-1, 1], len(eta))

    def flat_draws(self, y: np.ndarray, draws: int, seed: int, options: dict[str, Any]) -> Trace:
        """Dense draws without MCMC. The offset of a Gaussian model must be out of y already."""
        X, weights = self.rows.X, self.rows.weights
        if self.family is GAUSSIAN:
            return sample_conjugate(
                X, y, draws=draws, chains=1, seed=seed, weights=weights, **options
            )
        return normal_approximation(
            self.family,
            X,
            y,
            draws,
            seed,
            parameters=self.parameters,
            offset=self.offset,
            **options,
        )


@dataclass(frozen=True)
class Replay:
    """Dense draws, the projection and the table, all as they were made for the result."""

    model: FittedModel
    specification: Specification
    refit: Refit | None
    sampler: dict[str, Any]
    draws: int
    recipe: Recipe
    lam: str | float
    lam_grid: np.ndarray | None
    folds: int
    calibration: str

    def dense(self, y: np.ndarray, seed: int) -> tuple[Trace, Inputs]:
        rows, family, layout = self.model.rows, self.model.family, self.specification.layout
        inputs = Inputs(rows.X, y, family=family.name, weights=rows.weights, trials=rows.trials)
        if self.refit is not None:
            return self.refit(y, seed), replace(
                inputs,
                coefficients=layout.coefficients,
                intercept=layout.intercept or False,
                family_parameters=self.specification.parameters,
                offset=rows.offset,
            )
        if family is GAUSSIAN:
            inputs = replace(inputs, y=y - self.model.offset)
        else:
            alpha = {k: v.item() for k, v in self.model.parameters.items() if k == "alpha"}
            inputs = replace(inputs, offset=rows.offset, family_parameters=alpha)
        return self.model.flat_draws(inputs.y, self.draws, seed, self.sampler), inputs

    def __call__(self, data: DataSet) -> pd.DataFrame:
        trace, inputs = self.dense(data.y, data.seed)
        regression = read_regression(unpack(trace), inputs)
        result = run_recipe(
            regression, self.recipe, self.lam, self.lam_grid, self.folds, data.seed, False
        )
        return summary(result, data.coverage, self.calibration).reset_index(drop=True)
