"""A result's own model and pipeline, as a response law and a method of a study."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ..coordinates import Coordinates
from ..design.scaling import Options
from ..immersion.assembly import assemble
from ..immersion.evidence import gather_evidence
from ..immersion.immerse import project_reading
from ..immersion.settings import Settings
from ..models.refitting import resample, with_draws
from ..read import Reading
from ..reference.linear import free_fit
from ..regression import Regression
from ..reports.summary import summary
from ..traces.containers import Groups, Trace
from ..traces.layout import as_variables, draw_count
from .data import DataSet

# From a response and a seed to dense draws.
Refit = Callable[[np.ndarray, int], Trace]


@dataclass(frozen=True)
class Simulator:
    """The likelihood on the user's rows, with its other parameters at their posterior means."""

    regression: Regression
    truth: np.ndarray
    residuals: np.ndarray | None = None  # if given, the errors are these with random signs

    @classmethod
    def of(cls, regression: Regression, truth: np.ndarray, errors: str) -> "Simulator":
        rows, family = regression.rows, regression.family
        assert rows is not None and family is not None
        if errors not in ("model", "residuals"):
            raise ValueError(f"errors must be 'model' or 'residuals'; got {errors!r}.")
        if {"lower", "upper"} & set(rows.data) and any(
            np.isfinite(a).any() and np.ptp(a) for a in rows.data.values()
        ):
            raise ValueError(
                "The limits at which the uncensored rows would have been censored are unknown. Simulate them with studies.run."
            )
        if errors == "model":
            return cls(regression, truth)
        coordinates = Coordinates(regression, Options())
        if (
            family.name not in ("gaussian", "student_t")
            or rows.y is None
            or rows.effects
            or coordinates.scaling.wide
        ):
            raise ValueError(
                "errors='residuals' needs a continuous response, held or passed as y=, with no "
                "random effects and more rows than predictors."
            )
        design, share = coordinates.design(), coordinates.weights / coordinates.weights.sum()
        residuals = (
            coordinates.response
            - design @ np.r_[coordinates.scaling.least_squares, free_fit(coordinates)]
        )
        # A residual is smaller than its error by this factor.
        room = 1 - share * ((design @ coordinates.whitening.T) ** 2).sum(axis=1)
        return cls(regression, truth, residuals / np.sqrt(room.clip(min=1e-8)))

    def __call__(self, _: np.ndarray, X: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        law, rows = self.regression.law(self.truth[None]), self.regression.rows
        assert rows is not None
        for design, covariance in rows.effects:
            effects = rng.multivariate_normal(
                0 * covariance[0], covariance, design.shape[1] // len(covariance)
            )
            law = law._replace(eta=law.eta + (design @ effects.ravel()).reshape(law.eta.shape))
        if self.residuals is None:
            return law.sample(rng)[0].astype(float)
        # Rows of one cluster keep their signs together.
        return (
            law.eta[0, 0]
            + self.residuals
            * rng.choice([-1, 1], rows.n)[... if rows.clusters is None else rows.clusters]
        )


@dataclass(frozen=True)
class Replay:
    """Dense draws, the projection and the table, all as they were made for the result."""

    reading: Reading
    refit: Refit | None
    sampler: dict[str, Any] | None
    draws: int
    settings: Settings
    folds: int
    calibration: str

    def __call__(self, data: DataSet) -> pd.DataFrame:
        regression = self.reading.regressions[0]
        assert regression.rows is not None
        regression = replace(regression, rows=replace(regression.rows, y=data.y))
        if self.refit is not None:
            trace = self.refit(data.y, data.seed)
        elif self.sampler is not None:
            trace = resample(regression, self.sampler, self.draws, data.seed)
        else:
            trace = self._stand_in(regression, np.random.default_rng(data.seed))
        reading = with_draws(self.reading, trace, data.y)
        result = assemble(
            reading,
            project_reading(reading, self.settings, self.folds, data.seed),
            self.settings,
            False,
            [],
            None,
        )
        return summary(result, data.coverage, self.calibration).reset_index(drop=True)

    def _stand_in(self, regression: Regression, rng: np.random.Generator) -> Trace:
        evidence = gather_evidence(regression, self.settings, None, regression.free[:, :0])
        if evidence.loss.coordinates.scaling.wide:
            raise ValueError(
                "With more predictors than rows no flat prior can stand in for yours. Pass your sampler as refit=."
            )
        assert evidence.reference is not None
        reference, posterior = (
            evidence.reference.with_intercept_column(regression.intercept_column),
            self.reading.posterior,
        )
        draws = (
            reference.centre
            + rng.standard_normal((self.draws, len(reference.model_root))) @ reference.model_root
        )
        chain, draw = np.unravel_index(
            rng.integers(draw_count(posterior), size=self.draws),
            (posterior.sizes["chain"], posterior.sizes["draw"]),
        )
        posterior = posterior.isel(chain=[chain[0]], draw=draw).assign_coords(
            draw=np.arange(self.draws)
        )
        return Groups(
            {
                "posterior": posterior.assign(
                    as_variables(draws, posterior, self.reading.specification.layout.names)
                )
            }
        )
