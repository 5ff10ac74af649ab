"""The one table that every method returns."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from . import length
from .pieces import merge
from .pivots import Inference, Tails, infer, randomized_logit_cdf
from .posi import LargestStatistic
from .unbiased import infer_unbiased, unbiased_rate

KAPPA = 0.99


class Statistics(NamedTuple):
    """An estimate of each target, with its standard deviation if nothing had been selected."""

    estimate: np.ndarray
    sd: np.ndarray

    def shift(self, value: float) -> np.ndarray:
        return (value - self.estimate) / self.sd


class Outcome(NamedTuple):
    """A method's answer. Lengths are in standard deviations of its statistics."""

    statistics: Statistics
    inference: Inference
    infinite_expected_length: np.ndarray | bool
    max_length: np.ndarray | float
    quantile_bound: np.ndarray | float


def truncated_outcome(
    statistics: Statistics, pieces: np.ndarray, tails: Tails, null: float, unbiased: bool
) -> Outcome:
    if unbiased:
        inference = infer_unbiased(pieces, statistics.shift(null), tails)
        rates, longest = np.full(2, unbiased_rate(tails.alpha)), np.full(len(pieces), np.inf)
    else:
        inference = infer(pieces, statistics.shift(null), tails)
        rates = length.divergence_rates(tails)
        longest = np.array([length.length_bounds(union, tails)[0] for union in pieces])
    infinite = length.has_infinite_mean(pieces, tails)
    quantile = length.quantile_bound(pieces, 0.0, KAPPA, rates)
    return Outcome(statistics, inference, infinite, longest, quantile)


def randomized_outcome(
    statistics: Statistics, pieces: np.ndarray, tails: Tails, null: float, tau: float
) -> Outcome:
    inference = infer(pieces, statistics.shift(null), tails, partial(randomized_logit_cdf, tau=tau))
    # Never longer than data fission (Kivaranovic & Leeb, arXiv 2007.12448).
    longest = stats.norm.isf(tails.misses).sum() * np.hypot(1, 1 / tau)
    return Outcome(statistics, inference, bool(np.isinf(longest)), longest, 0.0)


def independent_outcome(statistics: Statistics, tails: Tails, null: float, df: float) -> Outcome:
    """The textbook interval, for statistics that played no part in the selection."""
    under, over = stats.t.isf(tails.misses, df)
    shift = statistics.shift(null)
    p_value = tails.p_value(stats.t.cdf(-shift, df), stats.t.cdf(shift, df))
    return _fixed_length(statistics, under, over, p_value)


def simultaneous_outcome(
    statistics: Statistics, law: LargestStatistic, constant: float, null: float
) -> Outcome:
    return _fixed_length(statistics, constant, constant, law.sf(abs(statistics.shift(null))))


def _fixed_length(statistics: Statistics, under: float, over: float, p: np.ndarray) -> Outcome:
    inference = Inference(np.full(len(p), -under), np.full(len(p), over), p)
    return Outcome(statistics, inference, bool(np.isinf(under + over)), under + over, under + over)


def tabulate(
    outcome: Outcome, labels: Sequence[str], tails: Tails, usual_sd: np.ndarray, **attrs: Any
) -> pd.DataFrame:
    """`usual_sd` is that of least squares on all rows, against which lengths are measured."""
    (estimate, sd), (lower, upper, p_value) = outcome.statistics, outcome.inference
    columns = {
        "estimate": estimate,
        "sd": sd,
        "lower": estimate + sd * lower,
        "upper": estimate + sd * upper,
        "p_value": p_value,
        "length_ratio": (upper - lower) * sd / (tails.usual_length * usual_sd),
        "infinite_expected_length": np.broadcast_to(outcome.infinite_expected_length, len(sd)),
        "max_length": sd * outcome.max_length,
        "length_q99_bound": sd * outcome.quantile_bound,
    }
    table = pd.DataFrame(columns, index=pd.Index(labels, dtype=str))
    table.attrs = {"coverage": float(tails.coverage), **attrs}
    return table


def truncation_sets(
    statistics: Statistics, pieces: np.ndarray, labels: Sequence[str]
) -> dict[str, list[list[float]]]:
    """Each target's union in the user's units, as plain lists, which pandas can compare."""
    rows = zip(labels, *statistics, pieces)
    return {label: (w + sd * merge(union)).tolist() for label, w, sd, union in rows}
