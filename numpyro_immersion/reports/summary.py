"""The summary table, and its intervals as labelled data."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..result import SELECTION, Result
from ..traces.containers import Trace
from ..traces.diagnostics import diagnose
from .calibration import calibrate, reference_of, resolve_calibration
from .captions import check_chains, describe, is_exact
from .contrasts import contrast_intervals
from .reading import open_trace
from .selection import read_by, selected_terms
from .table import Table

HIDDEN = ["mean", "sd", "credibility", "mcse_mean", "mcse_inclusion", "ess_bulk", "r_hat"]


def summary(
    result: Trace,
    coverage: float = 0.95,
    calibration: str = "auto",
    *,
    by: str = "coefficient",
    exponentiate: bool = False,
    var_names: str | Sequence[str] | None = None,
    filter_vars: str | None = None,
) -> pd.DataFrame:
    """One row for each coefficient: its estimate, calibrated interval and inclusion probability.

    Parameters
    ----------
    result
        A result of `immerse`. Any other trace gets its own equal-tailed credible intervals.
    coverage
        The frequentist coverage that the intervals aim for.
    calibration
        "auto" calibrates against the result's reference, which does not depend on the prior.
        "general", "sharp", "debiased", "orthogonal" and "none" work from the draws.
    by
        "coefficient", or "term" for one row for each factor, spline or other term.
    exponentiate
        Whether to give ratios, such as odds ratios, in place of coefficients.
    var_names, filter_vars
        As in `arviz.summary`; by default, the coefficients.

    Returns
    -------
    DataFrame
        It prints the first five columns, rounded. Its settings are in `attrs`.

        - `estimate`: the sparse estimate; `lower`, `upper`: the interval
        - `inclusion`: the share of draws that are not zero; `selected`: whether that is above 0.5
        - `mean`, `sd`: of the projected draws; `credibility`: their share inside the interval
        - `mcse_mean`, `mcse_inclusion`: Monte Carlo errors
        - `ess_bulk`, `r_hat`: of the dense draws

        By term, the first five are followed by the number of `columns`, the `p_value` of their all
        being zero, and a factor's `reference` level. Only a term of one column has an estimate.

    See Also
    --------
    intervals, plot_forest, submodels, discoveries

    Examples
    --------
    >>> X, y = ni.datasets.diabetes()
    >>> table = ni.summary(ni.immerse(ni.sample_conjugate(X, y), X))
    >>> bool(table.loc["beta[bmi]", "selected"])
    True
    """
    reader, by_term = open_trace(result), read_by(by)
    names = reader.names(var_names, filter_vars)
    calibration = resolve_calibration(reader, calibration)
    table = _by_coefficient(reader, names, coverage, calibration, exponentiate)
    attrs, present = describe(reader, names, coverage, calibration), reader.present(names)
    lines = [attrs["caption"]]
    if exponentiate:
        attrs["exponentiated"] = True
        lines.insert(0, "Ratios: the exponentials of the coefficients.")
    if not is_exact(reader):
        lines += check_chains(reader.dense(names), list(table.index), table["r_hat"].where(present))
    attrs |= {"caption": "\n".join(lines), "hidden": []}
    if set(names) & set(reader.layout.coefficients):
        attrs["reference_levels"] = dict(reader.specification.reference_levels)
    if by_term:
        table = Table(_by_term(reader, names, table))
    else:
        attrs |= {"hidden": list(HIDDEN), "reference_rows": _reference_rows(reader, names)}
        table = Table(table if present.all() else table[present])
    attrs["hidden"] += [
        name for name in table.columns if name not in HIDDEN and _blank(table[name])
    ]
    table.attrs = attrs
    return table


def _blank(column: pd.Series) -> bool:
    return column.name in ("inclusion", "p_value") and bool(column.isna().all())


def _by_coefficient(
    reader: Result, names: Sequence[str], coverage: float, calibration: str, exponentiate: bool
) -> pd.DataFrame:
    lower, upper = calibrate(reader, names, coverage, calibration)
    estimate = reader.estimate(names)
    draws = reader.draws(names).reshape(-1, len(estimate))
    credibility = np.count_nonzero((draws >= lower) & (draws <= upper), axis=0) / len(draws)
    inclusion = reader.selected(names).mean(axis=(0, 1))
    selected = inclusion > 0.5
    selects = reader.is_immersed or SELECTION in reader.groups
    if not selects and np.isin(inclusion, (0, 1)).all():
        # A method with no exact zeros, but for constant columns, has no inclusion probabilities.
        inclusion, selected = np.full(len(lower), np.nan), (lower > 0) | (upper < 0)
    if exponentiate:
        with np.errstate(over="ignore"):
            draws, estimate, lower, upper = map(np.exp, (draws, estimate, lower, upper))
    mean, sd = _moments(draws)
    ess, r_hat = _diagnose(reader, names)
    effective = np.where(np.isnan(ess), len(draws), ess)
    columns = {
        "estimate": estimate,
        "lower": lower,
        "upper": upper,
        "inclusion": inclusion,
        "selected": selected,
        "mean": mean,
        "sd": sd,
        "credibility": credibility,
        "mcse_mean": sd / np.sqrt(effective),
        "mcse_inclusion": np.sqrt(inclusion * (1 - inclusion) / effective),
        "ess_bulk": ess,
        "r_hat": r_hat,
    }
    return pd.DataFrame(columns, reader.labels(names))


def _moments(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """In runs of columns, since a wide design's draws take hundreds of megabytes."""
    parts = np.array_split(draws, 1 + draws.size // 2**21, axis=1)
    with np.errstate(over="ignore", invalid="ignore"):
        return draws.mean(axis=0), np.concatenate(
            [a.std(axis=0, ddof=min(len(a) - 1, 1)) for a in parts]
        )


def _diagnose(reader: Result, names: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    dense = reader.dense(names)
    if is_exact(reader):
        # These draws are independent, so there is nothing to estimate.
        return np.full(dense.shape[-1], float(dense[..., 0].size)), np.ones(dense.shape[-1])
    return diagnose(dense)


def _by_term(reader: Result, names: Sequence[str], table: pd.DataFrame) -> pd.DataFrame:
    terms, members, selected = selected_terms(reader, names)
    sizes = np.array(list(map(len, members)))
    rows = table.iloc[[entries[0] for entries in members], :5].set_axis(
        pd.Index(terms, name="term")
    )
    rows.loc[sizes > 1, ["estimate", "lower", "upper"]] = np.nan
    if table["inclusion"].notna().any():
        rows = rows.assign(inclusion=selected.mean(axis=0), selected=selected.mean(axis=0) > 0.5)
    else:
        rows = rows.assign(selected=[table["selected"].iloc[entries].any() for entries in members])
    p_values = np.full(len(terms), np.nan)
    if reader.references and all(map(reader.is_calibrated, names)):
        p_values = reference_of(reader, names).p_values(members)
    rows = rows.assign(columns=sizes, p_value=p_values)
    levels = reader.specification.reference_levels
    return rows.assign(reference=[levels.get(term) for term in terms]) if levels else rows


def _reference_rows(reader: Result, names: Sequence[str]) -> dict[str, str]:
    """For each factor, the label of its first row, and one like it for its reference level."""
    specification, rows = reader.specification, {}
    levels = dict(specification.reference_levels)
    if not levels or reader.layout.block_dim:
        return {}
    columns = reader.by_entry(np.arange(len(specification.terms)), names, -1)
    for label, j in zip(reader.labels(names), columns):
        term, own = specification.terms[j], specification.coding.columns[j]
        if j >= 0 and term in levels:
            level = levels.pop(term)
            start, name, end = label.rpartition(own.name)
            is_dummy = name and own.name == f"{term}_{own.level}"
            rows[label] = f"{start}{term}_{level}{end}" if is_dummy else f"{term}[{level}]"
    return rows


def intervals(
    result: Trace,
    coverage: float = 0.95,
    calibration: str = "auto",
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

    Examples
    --------
    >>> X, y = ni.datasets.diabetes()
    >>> result = ni.immerse(ni.sample_conjugate(X, y), X)
    >>> ni.intervals(result, contrasts={"ldl - hdl": {"ldl": 1, "hdl": -1}})["interval"].shape
    (1, 2)
    """
    reader = open_trace(result)
    names = reader.names(var_names, filter_vars)
    calibration = resolve_calibration(reader, calibration)
    attrs = describe(reader, names, coverage, calibration)
    if contrasts is not None:
        found = contrast_intervals(reader, names, contrasts, coverage, calibration)
        return found.assign_attrs(attrs)
    lower, upper = (
        reader.labelled(b, names) for b in calibrate(reader, names, coverage, calibration)
    )
    both = {n: ((*lower[n].dims, "bound"), np.stack([lower[n], upper[n]], -1)) for n in names}
    return lower.assign(both).assign_coords(bound=["lower", "upper"]).assign_attrs(attrs)
