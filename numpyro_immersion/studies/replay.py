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
from ..traces.containers import Groups, Trace, unpack
from ..traces.layout import as_variables, by_draw
from .data import DataSet

# From a response and a seed to dense draws.
type Refit = Callable[[np.ndarray, int], Trace]
MOST_ATTEMPTS = 100


@dataclass(frozen=True)
class Simulator:
    """The likelihood on the user's rows, with its other parameters at their posterior means."""

    regression: Regression
    truth: np.ndarray
    residuals: np.ndarray | None = None  # if given, the errors are these with random signs

    @classmethod
    def of(cls, regression: Regression, truth: np.ndarray, errors: str) -> Simulator:
        rows, family = regression.rows, regression.family
        assert rows is not None and family is not None
        if errors not in ("model", "residuals"):
            raise ValueError(f"errors must be 'model' or 'residuals'; got {errors!r}.")
        if {"lower", "upper"} & set(rows.data) and any(
            np.isfinite(a).any() and np.ptp(a) for a in rows.data.values()
        ):
            raise ValueError(
                "The limits at which the uncensored rows would have been censored are unknown. "
                "Simulate them with studies.run."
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
        design = coordinates.design()
        share = coordinates.weights / coordinates.weights.sum()
        fit = np.r_[coordinates.scaling.least_squares, free_fit(coordinates)]
        response = rows.y - rows.offset
        if not regression.is_quadratic:
            fit = coordinates.inward(*np.split(regression.mean, [regression.beta.shape[1]]))
        residuals = response - design @ fit
        # A residual is smaller than its error by this factor.
        room = 1 - share * ((design @ coordinates.whitening.T) ** 2).sum(axis=1)
        return cls(regression, truth, residuals / np.sqrt(room.clip(min=1e-8)))

    def __call__(self, _: np.ndarray, X: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A constant response, as rare events can give, has no analysis and is drawn again."""
        for _attempt in range(MOST_ATTEMPTS):
            if np.ptp(y := self._draw(rng)):
                return y
        raise ValueError("Under this truth the response is always constant. Choose another truth.")

    def _draw(self, rng: np.random.Generator) -> np.ndarray:
        law, rows = self.regression.law(self.truth[None]), self.regression.rows
        assert rows is not None
        for design, covariance in rows.effects:
            groups = design.shape[1] // len(covariance)
            effects = rng.multivariate_normal(np.zeros(len(covariance)), covariance, groups)
            law = law._replace(eta=law.eta + (design @ effects.ravel()).reshape(law.eta.shape))
        if self.residuals is None:
            return law.sample(rng)[0].astype(float)
        signs = rng.choice([-1, 1], rows.n)
        # Rows of one cluster keep their signs together.
        signs = signs if rows.clusters is None else signs[rows.clusters]
        return law.eta[0, 0] + signs * self.residuals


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
            trace = self.refit(self._in_all_rows(data.y), data.seed)
        elif self.sampler is not None:
            trace = resample(regression, self.sampler, self.draws, data.seed)
        else:
            trace = self._stand_in(regression, data.seed)
        reading = with_draws(self.reading, trace, data.y)
        projections = project_reading(reading, self.settings, self.folds, data.seed)
        result = assemble(reading, projections, self.settings, False, [], None)
        return summary(result, data.coverage, self.calibration).reset_index(drop=True)

    def _in_all_rows(self, y: np.ndarray) -> np.ndarray:
        """With a filler in the rows of weight zero, which the user's own sampler expects."""
        rows = self.reading.regressions[0].rows
        if rows is None or rows.positions is None:
            return y
        kept, count = rows.positions
        whole = np.full(count, y[0])
        whole[kept] = y
        return whole

    def _stand_in(self, regression: Regression, seed: int) -> Trace:
        """New coefficients, beside the user's own draws of every other variable."""
        posterior, rng = self.reading.posterior, np.random.default_rng(seed)
        chosen = np.resize(np.arange(posterior.sizes["draw"]), self.draws)
        posterior = posterior.isel(chain=[0], draw=chosen).assign_coords(draw=np.arange(self.draws))
        loss, reference, *_ = gather_evidence(
            regression, self.settings, None, regression.free[:, :0]
        )
        assert reference is not None
        if not loss.coordinates.scaling.wide:
            reference = reference.with_intercept_column(regression.intercept_column)
            normals = rng.standard_normal((self.draws, len(reference.model_root)))
            draws = reference.centre + normals @ reference.model_root
        elif regression.is_quadratic and regression.free.shape[1] <= 1:
            options = {"intercept": bool(regression.free.shape[1])}
            own = unpack(resample(regression, options, self.draws, seed))["posterior"]
            draws = by_draw(own, [name for name in ("beta", "intercept") if name in own])
        else:
            raise ValueError(
                "With more predictors than rows no flat prior can stand in for yours. Pass your "
                "sampler as refit=."
            )
        variables = as_variables(draws, posterior, self.reading.specification.layout.names)
        return Groups({"posterior": posterior.assign(variables)})
