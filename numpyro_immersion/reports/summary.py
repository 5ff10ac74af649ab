"""The summary table, and its intervals as labelled data."""

from collections.abc import Sequence
from html import escape
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..traces.containers import Trace
from ..traces.result import Result
from .calibration import calibrate, resolve_calibration
from .contrasts import contrast_intervals
from .diagnostics import diagnose


class SummaryTable(pd.DataFrame):
    """A data frame that prints, under its rows, how they were made."""

    @property
    def _constructor(self) -> type["SummaryTable"]:
        return SummaryTable

    def __repr__(self) -> str:
        # In a terminal pandas would drop the middle columns, which are the interval.
        with pd.option_context("display.max_columns", None):
            return f"{super().__repr__()}\n{self.attrs.get('caption', '')}".rstrip()

    def _repr_html_(self) -> str:
        return f"{super()._repr_html_() or ''}<p>{escape(self.attrs.get('caption', ''))}</p>"


def summary(
    result: Trace,
    coverage: float = 0.95,
    calibration: str = "general",
    *,
    var_names: str | Sequence[str] | None = None,
    filter_vars: str | None = None,
) -> pd.DataFrame:
    """One row for each coefficient: its estimate, calibrated interval and inclusion probability.

    Parameters
    ----------
    result
        A result of `immerse`, or a trace from `sample_conjugate` or `baselines`, whose intervals
        are equal-tailed.
    coverage
        The frequentist coverage that the intervals aim for.
    calibration
        "general", "sharp", "debiased", "orthogonal" or "none". With more predictors than rows,
        "general" means "debiased".
    var_names, filter_vars
        As in `arviz.summary`; by default, the coefficients.

    Returns
    -------
    DataFrame
        A data frame, with its settings in `attrs`, and the columns

        - `estimate`: the projection of the dense posterior mean
        - `mean`, `sd`: of the projected draws
        - `lower`, `upper`: the interval; `credibility`: the share of projected draws inside it
        - `inclusion`: the probability of not being zero; `selected`: whether that is above 0.5
        - `mcse_mean`, `mcse_inclusion`: Monte Carlo errors
        - `ess_bulk`, `r_hat`: of the dense draws
    """
    reader = Result(result, immersed=False)
    names, calibration = (
        reader.names(var_names, filter_vars),
        resolve_calibration(reader, calibration),
    )
    lower, upper = calibrate(reader, names, coverage, calibration)
    draws, inclusion = reader.draws(names), reader.selected(names).mean(axis=(0, 1))
    count = draws[..., 0].size
    sd = draws.std(axis=(0, 1), ddof=min(count - 1, 1))
    ess, r_hat = diagnose(reader.dense(names))
    effective = np.where(np.isnan(ess), count, ess)
    columns = {
        "estimate": reader.estimate(names),
        "mean": draws.mean(axis=(0, 1)),
        "sd": sd,
        "lower": lower,
        "upper": upper,
        "credibility": ((draws >= lower) & (draws <= upper)).mean(axis=(0, 1)),
        "inclusion": inclusion,
        "selected": inclusion > 0.5,
        "mcse_mean": sd / np.sqrt(effective),
        "mcse_inclusion": np.sqrt(inclusion * (1 - inclusion) / effective),
        "ess_bulk": ess,
        "r_hat": r_hat,
    }
    if not reader.has_selection and np.isin(inclusion, (0, 1)).all():
        # A method with no exact zeros, but for constant columns, has no inclusion probabilities.
        unknown = np.full(len(sd), np.nan)
        excludes_zero = (lower > 0) | (upper < 0)
        columns |= {"inclusion": unknown, "mcse_inclusion": unknown, "selected": excludes_zero}
    table = SummaryTable(columns, index=reader.labels(names))
    table.attrs = describe(reader, coverage, calibration)
    return table


def intervals(
    result: Trace,
    coverage: float = 0.95,
    calibration: str = "general",
    *,
    var_names: str | Sequence[str] | None = None,
    filter_vars: str | None = None,
    contrasts: Any = None,
) -> xr.Dataset:
    """The intervals of `summary`, with the trace's own dimensions and `bound` (lower, upper).

    With `contrasts`, the dataset instead has the `estimate` and `interval` of linear combinations
    of the coefficients, along `contrast`. Give weights by name, as in
    `{"a - b": {"a": 1, "b": -1}}` or a data frame with a row for each contrast, or as an array
    with a column for each coefficient.
    """
    reader = Result(result, immersed=False)
    names, calibration = (
        reader.names(var_names, filter_vars),
        resolve_calibration(reader, calibration),
    )
    if contrasts is not None:
        combined = contrast_intervals(reader, names, contrasts, coverage, calibration)
        return combined.assign_attrs(describe(reader, coverage, calibration))
    lower, upper = (
        reader.labelled(b, names) for b in calibrate(reader, names, coverage, calibration)
    )
    both = {n: ((*lower[n].dims, "bound"), np.stack([lower[n], upper[n]], -1)) for n in names}
    dataset = lower.assign(both).assign_coords(bound=["lower", "upper"])
    return dataset.assign_attrs(describe(reader, coverage, calibration))


def describe(reader: Result, coverage: float, calibration: str) -> dict[str, Any]:
    """The settings behind a report, and a caption that states them."""
    attrs: dict[str, Any] = {"coverage": float(coverage), "calibration": calibration}
    caption = f"{100 * coverage:g}% intervals, {calibration}"
    note = ""
    if reader.sampler and reader.sampler["robust"]:
        attrs["robust"], note = "HC3", "; robust (HC3) draws"
    if not reader.is_immersed:
        method = reader.record.attrs["method"]
        return attrs | {"method": method, "caption": f"{caption}; {method}{note}"}
    lam, lam_inclusion = (reader.record[name].values.tolist() for name in ("lam", "lam_inclusion"))
    rule, penalty = reader.settings["lam"], reader.settings["penalty_label"].removesuffix("()")
    caption += f" calibration; {penalty}, lam = {_numbers(lam)}"
    if rule == "auto":
        caption += f" (Cp), and {_numbers(lam_inclusion)} (universal) for inclusion"
    elif isinstance(rule, str):
        caption += f" ({rule})"
    return attrs | {
        "penalty": penalty,
        "lam": lam,
        "lam_inclusion": lam_inclusion,
        "caption": caption + note,
    }


def _numbers(values: float | list[float]) -> str:
    return " to ".join(dict.fromkeys(f"{value:.3g}" for value in (np.min(values), np.max(values))))
