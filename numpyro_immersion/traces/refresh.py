"""Recompute from the projected draws what the trace had computed from the dense ones."""

from dataclasses import replace
from functools import partial

import numpy as np
import xarray as xr

from ..design.limits import check_entries
from .consistency import checked_draws
from .containers import SAMPLE_DIMS, Groups
from .layout import per_block, unflatten, with_coords
from .regression import Regression

CHUNK_ENTRIES = 2**20


def wanted_groups(regression: Regression, requests: dict[str, bool | None]) -> list[str]:
    """The groups to compute: those asked for, and by default those that the trace had."""
    specification, rows = regression.specification, regression.rows
    given = specification.parameter_draws(regression.posterior, rows, [0]) if rows else {}
    possible = regression.reproducible and set(specification.family.parameters) <= set(given)
    wanted = []
    for group, request in requests.items():
        if request and not regression.reproducible:
            raise ValueError(
                f"{group} needs y, the rows of X and the whole linear predictor. Pass the first "
                "two, and any other terms as offset=; or pass the fitted model as model=."
            )
        if request:
            specification.require(given)
        if rows and (request or (request is None and possible and group in regression.groups)):
            sizes = regression.posterior.sizes
            check_entries(sizes["chain"] * sizes["draw"], len(rows.X), f"rows of {group}", 1)
            wanted.append(group)
    return wanted


def refresh(result: Groups, regression: Regression, wanted: list[str], seed: int | None) -> Groups:
    rows, specification = regression.rows, regression.specification
    if rows is None or not (wanted or regression.derived):
        return result
    datasets, posterior = dict(result.datasets), result["posterior"]
    shape = [posterior.sizes[dim] for dim in SAMPLE_DIMS]
    recompute = regression.recompute or partial(_restore_means, regression=regression)
    if regression.derived and (restored := recompute(posterior)):
        datasets["posterior"] = posterior.assign(with_coords(restored, regression.posterior))
    if not wanted:
        return replace(result, datasets=datasets)

    observed = _observed(regression)
    datasets.setdefault("observed_data", observed.to_dataset())
    rng, total = np.random.default_rng(seed), shape[0] * shape[1]
    length = max(CHUNK_ENTRIES // len(rows.X), 1)
    for group in wanted:
        is_count = group == "posterior_predictive" and specification.family.discrete
        values = np.empty((total, len(rows.X)), int if is_count else float)
        for draws in (slice(first, first + length) for first in range(0, total, length)):
            if group == "log_likelihood":
                values[draws] = specification.log_likelihood(posterior, rows, draws)
            else:
                eta = specification.linear_predictor(posterior, rows, draws)
                given = specification.parameter_draws(posterior, rows, draws)
                values[draws] = specification.family.sample(eta, given, rng)
        coords = dict(observed.coords) | {dim: posterior[dim] for dim in SAMPLE_DIMS}
        variable = (*SAMPLE_DIMS, *observed.dims), values.reshape(*shape, *observed.shape)
        datasets[group] = xr.Dataset({observed.name: variable}, coords)
    return replace(result, datasets=datasets)


def _observed(regression: Regression) -> xr.DataArray:
    """The response, labelled as in the trace, with outcomes last."""
    specification, rows = regression.specification, regression.rows
    assert rows is not None and rows.y is not None
    name = specification.response or "y"
    outcome_dim = specification.layout.block_dim if specification.per_outcome else None
    if specification.response and name in regression.groups.variables("observed_data"):
        observed = regression.groups["observed_data"][name]
        return observed.transpose(..., outcome_dim) if outcome_dim in observed.dims else observed
    # A plate may have given the posterior a dimension of this name.
    dim = "obs" if "obs" not in regression.posterior.dims else f"{name}_dim_0"
    if outcome_dim:
        outcomes = regression.posterior[outcome_dim].values
        y = rows.y.reshape(-1, len(outcomes)).copy()
        coords = {dim: np.arange(len(y)), outcome_dim: outcomes}
        return xr.DataArray(y, coords, (dim, outcome_dim), name)
    return xr.DataArray(rows.y.copy(), {dim: np.arange(len(rows.y))}, dim, name)


def _restore_means(projected: xr.Dataset, regression: Regression) -> dict[str, xr.Variable]:
    """New values of the derived variables that prove to be the linear predictor or the mean."""
    specification, dense, rows = regression.specification, regression.posterior, regression.rows
    assert rows is not None
    draws, family = checked_draws(dense), specification.family
    given = {**specification.parameter_draws(dense, rows, draws), "trials": np.ones(1)}
    eta, restored = specification.linear_predictor(dense, rows, draws), dict[str, xr.Variable]()
    for name in regression.derived:
        stored = per_block(dense, name)[draws]
        for link in (lambda values, _: values, family.mean):
            expected = link(eta, given)
            slack = 1e-4 * abs(expected).max()
            if stored.shape == eta.shape and np.allclose(stored, expected, rtol=0, atol=slack):
                values = link(specification.linear_predictor(projected, rows), given)
                shape = [dense.sizes[dim] for dim in SAMPLE_DIMS]
                restored |= unflatten(values.reshape(*shape, -1), dense, [name])
                break
    return restored
