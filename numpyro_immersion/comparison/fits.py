"""What any method's result comes down to: a table of coefficients, and a way to score new rows."""

import warnings
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from ..design.coding import Coding
from ..design.scaling import Options, Scaling
from ..design.tables import TableLike, infer_coding, read_table, read_vector
from ..errors import listing
from ..families import Law
from ..read import Request, read
from ..reports.summary import summary
from ..reports.validation import held_out_law, log_mean
from ..result import FIT, IMMERSION, SELECTION, Result
from ..selective import true_values
from ..selective.targets import TARGET as SELECTIVE_TARGET
from ..threads import batches
from ..traces.containers import Trace, unpack
from ..traces.layout import draw_count
from .frequentist import LEAST_SQUARES, t_half_widths
from .methods import Task

# The coefficient that an interval is for.
FULL_MODEL, SELECTED_MODEL = "full model", "selected model"
CHUNK_ENTRIES = 2**21


class Scores(NamedTuple):
    """One value for each new row."""

    squared_error: np.ndarray
    log_score: np.ndarray


class Fit(ABC):
    """One method's answer to a task: its `result` is a trace, or a table of selective intervals."""

    def __init__(self, result: Any, task: Task) -> None:
        self.result, self.task = result, task

    @abstractmethod
    def table(self) -> pd.DataFrame:
        """A row for each feature. The worst R-hat of the draws is in `attrs`."""

    @abstractmethod
    def score(self, X: TableLike, y: TableLike) -> Scores:
        """The squared error of the mean prediction, and the log predictive density."""

    @abstractmethod
    def true_values(self, beta: np.ndarray) -> np.ndarray:
        """What each column's interval aims at, if the mean of y is X @ beta plus a constant."""


def as_fit(result: Any, task: Task) -> Fit:
    return (SelectiveFit if isinstance(result, pd.DataFrame) else TraceFit)(result, task)


def coefficient_table(
    features: list[str], target: str, r_hat: float, **columns: Any
) -> pd.DataFrame:
    columns |= {"length": columns["upper"] - columns["lower"], "target": target}
    order = ["estimate", "lower", "upper", "length", "inclusion", "selected", "target"]
    table = pd.DataFrame({key: columns[key] for key in order}, pd.Index(features, name="feature"))
    table.attrs["r_hat"] = r_hat
    return table


class TraceFit(Fit):
    def __init__(self, trace: Trace, task: Task) -> None:
        super().__init__(trace, task)
        groups, specification = unpack(trace), None
        if IMMERSION not in groups and FIT not in groups:
            with warnings.catch_warnings():
                # A trace is shown with its own intervals, whatever its likelihood.
                warnings.filterwarnings("ignore", "Only the draws were used")
                reading = read(trace, Request(task.X, task.y))
            groups, specification = reading.groups, reading.specification
        self.reader = Result(groups, immersed=False, specification=specification)
        if self.reader.layout.block_dim:
            raise ValueError(
                "Only one vector of coefficients can be compared. Use summary for this trace."
            )

    def table(self) -> pd.DataFrame:
        reader, coding = self.reader, infer_coding(self.task.X)
        features = _features(reader.specification.coding, coding)
        own = summary(reader.groups, self.task.coverage, var_names=reader.layout.coefficients)
        names = ("estimate", "lower", "upper", "inclusion", "selected")
        columns = {name: own[name].to_numpy() for name in names}
        if SELECTION in reader.groups and not reader.is_immersed:
            # A resampled method chooses by its fit to the data, not by a vote of its refits.
            columns["selected"] = columns["estimate"] != 0
        if not reader.is_immersed and reader.record.attrs["method"] == LEAST_SQUARES:
            columns |= self._t_intervals(columns)
        r_hat = float(reader.record.attrs.get("max_r_hat", own["r_hat"].max()))
        position = {name: j for j, name in enumerate(coding.names)}
        order = np.argsort([position.get(name, len(position)) for name in features], kind="stable")
        return coefficient_table(features, FULL_MODEL, r_hat, **columns).iloc[order]

    def _t_intervals(self, columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """From the t distribution itself, not from draws of it."""
        statistics = self.reader.statistics()[0]
        centre = (self.reader.sampler or {}).get("intercept", True)
        half = t_half_widths(Scaling(statistics, Options(centre)), self.task.coverage)
        lower = np.where(half > 0, columns["estimate"] - half, columns["lower"])
        upper = np.where(half > 0, columns["estimate"] + half, columns["upper"])
        return {"lower": lower, "upper": upper, "selected": (lower > 0) | (upper < 0)}

    def score(self, X: TableLike, y: TableLike) -> Scores:
        reader, parts = self.reader, []
        rows: Any = getattr(X, "iloc", X)
        if reader.specification.family is None:
            raise ValueError(
                f"Its likelihood is unknown, since {reader.specification.draws_alone}. Return the "
                "MCMC object, or a trace that has a log_likelihood group."
            )
        for part in batches(len(y), CHUNK_ENTRIES // draw_count(reader.posterior)):
            law = held_out_law(reader, rows[part], y[part])
            parts.append((law.mean().mean(axis=0), log_mean(_smoothed(law).log_likelihood())))
        fitted, log_score = map(np.concatenate, zip(*parts))
        if FIT in reader.groups and not reader.is_immersed and law.family.quadratic:
            # Our own linear methods have an estimate that is free of Monte Carlo error.
            design = read_table(X, reader.specification.coding).values
            beta, level = np.split(reader.estimate(reader.layout.names), [design.shape[1]])
            fitted = design @ beta + level.sum()
        return Scores((y - fitted) ** 2, log_score)

    def true_values(self, beta: np.ndarray) -> np.ndarray:
        return beta


def _smoothed(law: Law) -> Law:
    """A mixture of normals with the same mean and variance, whose parts overlap.

    A fit that nearly interpolates has a tiny sigma, and its draws' densities are then narrow spikes
    that a new y falls between. Where sigma is not small, this changes nothing that shows.
    """
    if not law.family.quadratic:
        return law
    share = law.eta.shape[1] ** -0.4
    centre = law.eta.mean(axis=1, keepdims=True)
    sigma = np.sqrt(law.given["sigma"] ** 2 + share * law.eta[0].var(axis=0))
    eta = centre + np.sqrt(1 - share) * (law.eta - centre)
    return law._replace(eta=eta, given=law.given | {"sigma": sigma})


def _features(own: Coding, given: Coding) -> list[str]:
    """A trace's coefficients under the names that X gives them."""
    if not (own.named and given.named):
        if len(own.columns) == len(given.columns):
            return given.names
    else:
        known = {column[1:]: column.name for column in given.columns}
        # A formula calls a dummy "site[b]" or "site[T.b]".
        spelled = {
            f"{column.source}[{prefix}{column.level}]": column.name
            for column in given.columns
            for prefix in ("", "T.")
        }
        features = [known.get(c[1:]) or spelled.get(c.name, c.name) for c in own.columns]
        if set(features) & set(given.names):
            return features
    raise ValueError(
        f"This trace has coefficients for {listing(own.names)}, but X has the columns "
        f"{listing(given.names)}. Pass the X that it was fitted to."
    )


class SelectiveFit(Fit):
    """A predictor that was not selected has the estimate 0, and no interval."""

    def __init__(self, result: pd.DataFrame, task: Task) -> None:
        super().__init__(result, task)
        attrs, design = result.attrs, read_table(task.X)
        single = {f"beta[{name}]": name for name in design.coding.names}
        if attrs.get("target") != SELECTIVE_TARGET or not set(result.index) <= set(single):
            raise ValueError(
                "A table must come from selective.intervals on this X, without contrasts. For "
                "any other method, pass its trace."
            )
        if not np.isclose(attrs["coverage"], task.coverage):
            raise ValueError(
                f"These intervals have coverage {attrs['coverage']:g}, but the others have "
                f"{task.coverage:g}. Give both the same coverage=."
            )
        self.coding, self.rows = design.coding, result.reindex(list(single))
        self.selected = self.rows.index.isin(result.index)
        self.beta = np.where(self.selected, self.rows["estimate"], 0.0)
        residuals = task.y - design.values @ self.beta
        self.intercept = residuals.mean() * attrs["intercept"]
        # What the selected model leaves out is noise to its predictions.
        df = max(len(residuals) - self.selected.sum() - attrs["intercept"], 1)
        self.sigma = max(np.linalg.norm(residuals - self.intercept) / df**0.5, attrs["sigma"])

    def table(self) -> pd.DataFrame:
        return coefficient_table(
            self.coding.names,
            SELECTED_MODEL,
            np.nan,
            estimate=self.beta,
            lower=self.rows["lower"].to_numpy(float),
            upper=self.rows["upper"].to_numpy(float),
            inclusion=np.nan,
            selected=self.selected,
        )

    def score(self, X: TableLike, y: TableLike) -> Scores:
        design = read_table(X, self.coding)
        y, mean = read_vector(y, "y", design), self.intercept + design.values @ self.beta
        return Scores((y - mean) ** 2, stats.norm.logpdf(y, mean, self.sigma))

    def true_values(self, beta: np.ndarray) -> np.ndarray:
        values = true_values(self.result, self.task.X, read_table(self.task.X).values @ beta)
        return values.reindex(self.rows.index).to_numpy(float)
