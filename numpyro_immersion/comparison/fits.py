"""What any method's result comes down to: a table of coefficients, and a way to score new rows."""

import warnings
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from ..design.coding import Coding
from ..design.tables import TableLike, infer_coding, read_table, read_vector
from ..errors import listing
from ..read import Request, read
from ..reports.summary import summary
from ..reports.validation import held_out_law, log_mean
from ..result import FIT, IMMERSION, SELECTION, Result
from ..selective import true_values
from ..selective.targets import TARGET as SELECTIVE_TARGET
from ..threads import batches
from ..traces.containers import Trace, unpack
from ..traces.layout import draw_count

# The coefficient that an interval is for.
FULL_MODEL, SELECTED_MODEL = "full model", "selected model"
CHUNK_ENTRIES = 2**21


class Scores(NamedTuple):
    """One value for each new row."""

    squared_error: np.ndarray
    log_score: np.ndarray


class Fit(ABC):
    """One method's answer on one data set.

    Attributes
    ----------
    result
        What the method itself returned: a trace, or a table from `selective.intervals`.
    table
        A row for each feature, with `estimate`, `lower`, `upper`, `length`, `inclusion`, `selected`
        and `target`.
    r_hat
        The worst R-hat of its draws; NaN if it has none.
    """

    result: Any
    table: pd.DataFrame
    r_hat: float = np.nan

    @abstractmethod
    def score(self, X: TableLike, y: TableLike) -> Scores:
        """The squared error of the mean prediction, and the log predictive density."""

    @abstractmethod
    def true_values(self, X: TableLike, beta: np.ndarray) -> np.ndarray:
        """What each row's interval aims at, if the mean of y is X @ beta plus a constant."""


def as_fit(result: Any, X: TableLike, y: TableLike, coverage: float) -> Fit:
    if isinstance(result, pd.DataFrame):
        return SelectiveFit(result, X, y, coverage)
    return TraceFit(result, X, y, coverage)


def coefficient_table(features: list[str], target: str, **columns: Any) -> pd.DataFrame:
    columns["length"], columns["target"] = columns["upper"] - columns["lower"], target
    order = ["estimate", "lower", "upper", "length", "inclusion", "selected", "target"]
    return pd.DataFrame({name: columns[name] for name in order}, pd.Index(features, name="feature"))


class TraceFit(Fit):
    def __init__(self, trace: Trace, X: TableLike, y: TableLike, coverage: float) -> None:
        groups, own = unpack(trace), None
        if IMMERSION not in groups and FIT not in groups:
            with warnings.catch_warnings():
                # A trace is shown with its own intervals, whatever its likelihood.
                warnings.filterwarnings("ignore", "Only the draws were used")
                reading = read(trace, Request(X, y))
            groups, own = reading.groups, reading.specification
        self.result, self.reader = trace, Result(groups, immersed=False, specification=own)
        specification = self.reader.specification
        if specification.layout.block_dim:
            raise ValueError(
                "Only one vector of coefficients can be compared. Use summary for this trace."
            )
        table, coding = (
            summary(groups, coverage, var_names=specification.layout.coefficients),
            infer_coding(X),
        )
        names = ("estimate", "lower", "upper", "inclusion", "selected")
        features = _features(specification.coding, coding)
        columns = {name: table[name].to_numpy() for name in names}
        if SELECTION in groups and not self.reader.is_immersed:
            # A resampled method chooses by its fit to the data, not by a vote of its refits.
            columns["selected"] = columns["estimate"] != 0
        position = {name: j for j, name in enumerate(coding.names)}
        order = np.argsort([position.get(name, len(position)) for name in features], kind="stable")
        self.table = coefficient_table(features, FULL_MODEL, **columns).iloc[order]
        self.r_hat = float(self.reader.record.attrs.get("max_r_hat", table["r_hat"].max()))

    def score(self, X: TableLike, y: TableLike) -> Scores:
        parts, rows = [], getattr(X, "iloc", X)
        for part in batches(len(y), CHUNK_ENTRIES // draw_count(self.reader.posterior)):
            law = held_out_law(self.reader, rows[part], y[part])
            parts.append(((y[part] - law.mean().mean(axis=0)) ** 2, log_mean(law.log_likelihood())))
        scores, reader = Scores(*map(np.concatenate, zip(*parts))), self.reader
        if reader.is_immersed or FIT not in reader.groups or not law.family.quadratic:
            return scores
        # Our own linear methods have an estimate that is free of Monte Carlo error.
        design, estimate = (
            read_table(X, reader.specification.coding).values,
            reader.estimate(reader.layout.names),
        )
        fitted = design @ estimate[: design.shape[1]] + estimate[design.shape[1] :].sum()
        return scores._replace(squared_error=(y - fitted) ** 2)

    def true_values(self, X: TableLike, beta: np.ndarray) -> np.ndarray:
        return pd.Series(beta, infer_coding(X).names).reindex(self.table.index).to_numpy(float)


def _features(own: Coding, given: Coding) -> list[str]:
    """A trace's coefficients under the names that X gives them."""
    if not (own.named and given.named):
        if len(own.columns) == len(given.columns):
            return given.names
    else:
        known = {column[1:]: column.name for column in given.columns}
        features = [known.get(column[1:], column.name) for column in own.columns]
        if set(features) & set(given.names):
            return features
    raise ValueError(
        f"This trace has coefficients for {listing(own.names)}, but X has the columns "
        f"{listing(given.names)}. Pass the X that it was fitted to."
    )


class SelectiveFit(Fit):
    """A predictor that was not selected has the estimate 0, and no interval."""

    def __init__(self, result: pd.DataFrame, X: TableLike, y: TableLike, coverage: float) -> None:
        attrs, design = result.attrs, read_table(X)
        single = {f"beta[{name}]": name for name in design.coding.names}
        if attrs.get("target") != SELECTIVE_TARGET or not set(result.index) <= set(single):
            raise ValueError(
                "A table must come from selective.intervals on this X, without contrasts. For "
                "any other method, pass its trace."
            )
        if not np.isclose(attrs["coverage"], coverage):
            raise ValueError(
                f"These intervals have coverage {attrs['coverage']:g}, but the others have "
                f"{coverage:g}. Give both the same coverage=."
            )
        self.result, self.coding, self._labels = result, design.coding, list(single)
        rows, selected = result.reindex(self._labels), np.isin(self._labels, list(result.index))
        self.beta = np.where(selected, rows["estimate"], 0.0)
        self.table = coefficient_table(
            self.coding.names,
            SELECTED_MODEL,
            estimate=self.beta,
            lower=rows["lower"].to_numpy(float),
            upper=rows["upper"].to_numpy(float),
            inclusion=np.nan,
            selected=selected,
        )
        residuals = read_vector(y, "y", design) - design.values @ self.beta
        self.intercept = residuals.mean() * attrs["intercept"]
        # What the selected model leaves out is noise to its predictions.
        df = max(len(residuals) - selected.sum() - attrs["intercept"], 1)
        self.sigma = max(np.linalg.norm(residuals - self.intercept) / df**0.5, attrs["sigma"])

    def score(self, X: TableLike, y: TableLike) -> Scores:
        design = read_table(X, self.coding)
        y, mean = read_vector(y, "y", design), self.intercept + design.values @ self.beta
        return Scores((y - mean) ** 2, stats.norm.logpdf(y, mean, self.sigma))

    def true_values(self, X: TableLike, beta: np.ndarray) -> np.ndarray:
        values = true_values(self.result, X, read_table(X).values @ beta)
        return values.reindex(self._labels).to_numpy(float)
