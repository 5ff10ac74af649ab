"""The summary table, and its intervals as labelled data."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..errors import caution
from ..result import SELECTION, Result
from ..traces.containers import Trace
from ..traces.diagnostics import diagnose
from .calibration import calibrate, reference_of, resolve_calibration
from .captions import describe
from .contrasts import contrast_intervals
from .reading import open_trace
from .selection import read_by, selected_terms
from .table import Table

HIDDEN = ["mean", "sd", "credibility", "mcse_mean", "mcse_inclusion", "ess_bulk", "r_hat"]
# Short chains exceed this R-hat by chance, by up to CHANCE over their length.
WORST_R_HAT, CHANCE = 1.05, 15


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

        By term, the first five are followed by the number of `columns`, the `p_value` of all of
        them being zero, and a factor's `reference` level. Only a term of one column has an estimate.

    Examples
    --------
    >>> X, y = ni.datasets.diabetes()
    >>> table = ni.summary(ni.immerse(ni.sample_conjugate(X, y), X))
    >>> bool(table.loc["beta[bmi]", "selected"])
    True
    """
    reader, by_term = open_trace(result), read_by(by)
    names, calibration = (
        reader.names(var_names, filter_vars),
        resolve_calibration(reader, calibration),
    )
    lower, upper = calibrate(reader, names, coverage, calibration)
    draws, estimate = reader.draws(names), reader.estimate(names)
    draws, present = draws.reshape(-1, draws.shape[-1]), reader.present(names)
    count, inclusion = len(draws), reader.selected(names).mean(axis=(0, 1))
    credibility = np.count_nonzero((draws >= lower) & (draws <= upper), axis=0) / count
    selected = inclusion > 0.5
    if (
        not reader.is_immersed
        and SELECTION not in reader.groups
        and np.isin(inclusion, (0, 1)).all()
    ):
        # A method with no exact zeros, but for constant columns, has no inclusion probabilities.
        inclusion, selected = np.full(len(lower), np.nan), (lower > 0) | (upper < 0)
    if exponentiate:
        with np.errstate(over="ignore"):
            draws, estimate, lower, upper = map(np.exp, (draws, estimate, lower, upper))
    ess, r_hat = _diagnose(reader, names)
    effective, (mean, sd) = np.where(np.isnan(ess), count, ess), _moments(draws)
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
    table, attrs = (
        pd.DataFrame(columns, reader.labels(names)),
        describe(reader, names, coverage, calibration),
    )
    if exponentiate:
        attrs |= {
            "exponentiated": True,
            "caption": f"Ratios: the exponentials of the coefficients.\n{attrs['caption']}",
        }
    worst = np.where(present & ~np.isnan(r_hat), r_hat, 1)
    if worst.max() > WORST_R_HAT + CHANCE / reader.posterior.sizes["draw"]:
        note = f"The chains disagree: R-hat reaches {worst.max():.2f}, for {table.index[worst.argmax()]}. Sample again before you rely on these estimates and inclusion probabilities."
        attrs["caption"] += f"\n{note}"
        caution(note)
    if by_term:
        table = Table(_by_term(reader, names, table))
    else:
        attrs |= {
            "hidden": HIDDEN + ["inclusion"] * bool(np.isnan(inclusion).all()),
            "reference_rows": _reference_rows(reader, names),
        }
        table = Table(table if present.all() else table[present])
    table.attrs = attrs
    return table


def _moments(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """In runs of columns, since a wide design's draws take hundreds of megabytes."""
    parts = np.array_split(draws, 1 + draws.size // 2**21, axis=1)
    with np.errstate(over="ignore", invalid="ignore"):
        return draws.mean(axis=0), np.concatenate(
            [a.std(axis=0, ddof=min(len(a) - 1, 1)) for a in parts]
        )


def _diagnose(reader: Result, names: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    dense = reader.dense(names)
    if reader.is_wide and reader.sampler and "prior_precision" in reader.sampler:
        # These draws are independent, and ranking them would take longer than all the rest.
        return np.full(dense.shape[-1], float(dense[..., 0].size)), np.ones(dense.shape[-1])
    return diagnose(dense)


def _by_term(reader: Result, names: Sequence[str], table: pd.DataFrame) -> pd.DataFrame:
    terms, members, selected = selected_terms(reader, names)
    firsts, sizes = [entries[0] for entries in members], np.array(list(map(len, members)))
    rows = table.iloc[firsts, :5].set_axis(pd.Index(terms, name="term"))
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
    if not specification.reference_levels or reader.layout.block_dim:
        return {}
    columns = reader.by_entry(np.arange(len(specification.terms)), names, -1)
    for label, j in zip(reader.labels(names), columns):
        term, own = specification.terms[j], specification.coding.columns[j]
        if j >= 0 and term in specification.reference_levels and term not in rows:
            level = specification.reference_levels[term]
            rows[term] = (
                label,
                label.replace(own.name, f"{term}_{level}")
                if own.level and own.name in label
                else f"{term}[{level}]",
            )
    return dict(rows.values())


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
    names, calibration = (
        reader.names(var_names, filter_vars),
        resolve_calibration(reader, calibration),
    )
    attrs = describe(reader, names, coverage, calibration)
    if contrasts is not None:
        return contrast_intervals(reader, names, contrasts, coverage, calibration).assign_attrs(
            attrs
        )
    lower, upper = (
        reader.labelled(b, names) for b in calibrate(reader, names, coverage, calibration)
    )
    both = {n: ((*lower[n].dims, "bound"), np.stack([lower[n], upper[n]], -1)) for n in names}
    return lower.assign(both).assign_coords(bound=["lower", "upper"]).assign_attrs(attrs)
