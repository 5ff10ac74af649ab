"""Cross back from plain arrays to a labelled trace."""

import json
from typing import Any

import numpy as np
import xarray as xr

from ..design.limits import check_entries
from ..design.moments import stack_statistics
from ..read import Reading
from ..result import (
    DENSE,
    ESTIMATE,
    FIT,
    IMMERSION,
    PROJECTED,
    REFERENCE,
    ROWS,
    SELECTION,
    SOLVER,
    STATISTICS,
    record,
    write_references,
    write_rows,
)
from ..threads import batches
from ..traces.containers import SAMPLE_DIMS, Groups, saved_name
from ..traces.layout import (
    as_variables,
    by_draw,
    draw_count,
    size,
    spread_draws,
    unflatten,
    with_coords,
)
from .projection import Projection
from .settings import Settings

# Groups that describe the dense model's fit, and would be taken for the sparse model's.
STALE = {
    *("posterior", "unconstrained_posterior", "log_likelihood", "log_prior"),
    *("posterior_predictive", "predictions", "predictions_constant_data"),
    *(FIT, STATISTICS, SELECTION),
}
CHUNK_ENTRIES = 2**20


def wanted_groups(
    reading: Reading, log_likelihood: bool | None, posterior_predictive: bool | None
) -> list[str]:
    """The groups to compute: those asked for, and by default those that the trace had."""
    requests = {"log_likelihood": log_likelihood, "posterior_predictive": posterior_predictive}
    wanted = [
        g for g, asked in requests.items() if asked or (asked is None and g in reading.groups)
    ]
    regression, specification = reading.regressions[0], reading.specification
    if wanted and (reading.model is None or not regression.has_response):
        if asked := [group for group in wanted if requests[group]]:
            raise ValueError(
                f"{asked[0]} needs y, the rows of X and the whole linear predictor. Pass the "
                "fitted model as model=; or pass X and y, and any other terms as offset=."
            )
        return []
    if wanted:
        rows = sum(r.rows.n for r in reading.regressions if r.rows)
        check_entries(draw_count(reading.posterior), rows, f"rows of {wanted[0]}", 1)
    assert specification.family is not None or not wanted
    is_complete = specification.family and set(specification.family.parameters) <= set(
        regression.parameters
    )
    return [group for group in wanted if requests[group] or is_complete]


def assemble(
    reading: Reading,
    projections: list[Projection],
    settings: Settings,
    is_named: bool,
    wanted: list[str],
    seed: int | None,
) -> Groups:
    dense, specification, groups = reading.posterior, reading.specification, reading.groups
    layout, widening = specification.layout, np.column_stack([p.widening for p in projections])
    moved, estimate = _moved_variables(reading, projections, widening)
    for name, variable in moved.items():
        variable.attrs = dict(dense.variables[name].attrs)
    rest = {
        k: v.variable.copy()
        for k, v in dense.data_vars.items()
        if k not in moved and k not in reading.derived
    }
    posterior = with_coords(
        {str(k): (moved | rest)[k] for k in dense.data_vars if k in moved or k in rest}, dense
    )
    if reading.model is not None and (
        reading.derived or (layout.followers and not reading.from_formula)
    ):
        posterior = posterior.assign(with_coords(reading.model.recompute(dense, posterior), dense))
    posterior.attrs = dense.attrs | {PROJECTED: json.dumps(layout.coefficients)}

    def by_block(dims: tuple[str, ...], parts: list[Any]) -> xr.Variable:
        values = np.stack(parts, dims.index("block")) if layout.block_dim else np.asarray(parts[0])
        return xr.Variable([dim for dim in dims if layout.block_dim or dim != "block"], values)

    shape = [dense.sizes[dim] for dim in SAMPLE_DIMS]
    solver = {
        name: by_block(
            (*SAMPLE_DIMS, "block"), [getattr(p, name).reshape(shape) for p in projections]
        )
        for name in ("residual", "iterations")
    }
    solver["widening"] = xr.Variable(SAMPLE_DIMS, widening.mean(axis=1).reshape(shape))
    losses = [projection.evidence.loss for projection in projections]
    entries = [_tuning_record(projection) for projection in projections]
    tuning = {
        name: by_block(("block", *dims), _same_length([e[name][1] for e in entries]))
        for name, (dims, _) in entries[0].items()
    }
    saved = settings.to_json() | {
        "terms": is_named,
        "folds": max(len(loss.coordinates.scaling.stats.folds) for loss in losses),
        "wide": any(loss.coordinates.scaling.wide for loss in losses),
        "sampler": json.loads(groups[FIT].attrs.get("sampler", "null")) if FIT in groups else None,
        "blocks": [
            {
                "centre": loss.coordinates.scaling.options.centre,
                "absorbed": loss.coordinates.scaling.options.absorbed,
                "intercept_column": regression.intercept_column,
            }
            for loss, regression in zip(losses, reading.regressions)
        ],
    }
    datasets = {
        "posterior": posterior,
        **{name: _own_copy(data) for name, data in groups.datasets.items() if name not in STALE},
        DENSE: _own_copy(dense[list(dict.fromkeys([*moved, *reading.derived]))]),
        ESTIMATE: with_coords(estimate, dense),
        SOLVER: with_coords(solver, dense),
        IMMERSION: xr.Dataset(
            tuning, attrs=record(specification, dense) | {"settings": json.dumps(saved)}
        ),
        STATISTICS: stack_statistics([loss.coordinates.scaling.stats for loss in losses]),
    }
    if FIT in groups and "constant_data" in groups:
        # The rows of one of our own fits were there for this call.
        datasets["constant_data"] = datasets["constant_data"].drop_vars("X", errors="ignore")
    references = [p.evidence.reference for p in projections if p.evidence.reference is not None]
    if len(references) == len(projections):
        columns = (regression.intercept_column for regression in reading.regressions)
        datasets[REFERENCE] = write_references(
            [r.with_intercept_column(c) for r, c in zip(references, columns)]
        )
    if losses[0].is_exact:
        datasets[ROWS] = with_coords(
            {str(k): v for k, v in write_rows(reading.regressions).variables.items()}, dense
        )
    if wanted:
        datasets |= _likelihood_groups(reading, posterior, widening, wanted, seed)
    return Groups(
        {name: data for name, data in datasets.items() if data.variables},
        dict(groups.attrs),
        groups.as_tree,
    )


def _moved_variables(
    reading: Reading, projections: list[Projection], widening: np.ndarray
) -> tuple[dict[str, xr.Variable], dict[str, xr.Variable]]:
    """The projected draws, and the estimate."""
    dense, layout = reading.posterior, reading.specification.layout
    p, names = size(dense, layout.coefficients), [*layout.free, *layout.followers]
    rest, (own, free) = by_draw(dense, names).copy(), layout.entries(dense)
    estimate = np.r_[np.zeros(p), rest[:, : size(dense, layout.free)].mean(axis=0)]
    beta = projections[0].beta if len(projections) == 1 else np.empty((len(rest), p))
    for k, projection in enumerate(projections):
        estimate[np.r_[own[k], free[k]]] = projection.estimate
        if layout.block_dim:
            beta[:, own[k]] = projection.beta
            rest[:, free[k] - p] += projection.moves
        else:
            rest += projection.moves
    moved = as_variables(beta, dense, layout.coefficients) | (
        as_variables(rest, dense, names) if names else {}
    )
    if (name := reading.specification.dispersion) and (widening != 1).any():
        factor = (
            widening
            if size(dense, [name]) == len(projections)
            else widening.mean(axis=1, keepdims=True)
        )
        moved |= as_variables(by_draw(dense, [name]) * factor, dense, [name])
    return moved, unflatten(estimate, dense, layout.names)


def _tuning_record(projection: Projection) -> dict[str, tuple[tuple[str, ...], Any]]:
    loss, lam = projection.evidence.loss, projection.tuning.lam
    scaling, factors = loss.coordinates.scaling, loss.settings.structure.factors
    # Table 1's lambda is for a column that stands alone, in units of its own gradient's noise.
    alone = ~scaling.support(loss.geometry.group_sizes > 1)
    size = len(loss.geometry.diagonal)
    spread = np.where(
        scaling.constant,
        1.0,
        abs(scaling.outward(np.sqrt(loss.geometry.diagonal)))
        / abs(scaling.outward(np.ones(size))).clip(min=1e-300),
    )
    weight = np.where(np.isinf(factors) | scaling.constant, 0.0, factors)
    scaled = lam * weight / np.where(alone & (loss.noise > 0), loss.noise * spread, np.nan)
    return {
        "lam": ((), lam),
        "sigma": (
            (),
            loss.noise * np.sqrt(scaling.n)
            if scaling.response_variance or loss.noise != 1
            else np.nan,
        ),
        "noise": ((), loss.noise),
        "scaled_lam": (("column",), scaled),
        "inflation": (
            ("column",),
            np.ones(len(factors)) if loss.inflation is None else loss.inflation,
        ),
        **{name: (("curve",), values) for name, values in projection.tuning.curve.items()},
    }


def _same_length(parts: list[Any]) -> list[Any]:
    if not np.ndim(parts[0]):
        return parts
    return [np.pad(a, (0, max(map(len, parts)) - len(a)), constant_values=np.nan) for a in parts]


def _own_copy(dataset: xr.Dataset) -> xr.Dataset:
    """In memory, and sharing none of it with the user's trace or file."""
    return dataset.copy(data={k: np.array(v.variable) for k, v in dataset.data_vars.items()})


def _likelihood_groups(
    reading: Reading,
    posterior: xr.Dataset,
    widening: np.ndarray,
    wanted: list[str],
    seed: int | None,
) -> dict[str, xr.Dataset]:
    model, specification, rng = reading.model, reading.specification, np.random.default_rng(seed)
    assert model is not None
    observed = _observed(reading, model.law(posterior, spread_draws(posterior, 1)).y)
    parts: dict[str, list[np.ndarray]] = {group: [] for group in wanted}
    for draws in batches(len(widening), CHUNK_ENTRIES // observed.size):
        law = model.law(posterior, draws)
        if not model.reads(specification.dispersion):
            law = law.widened(widening[draws].mean(axis=1, keepdims=True))
        law = law if law.y is not None else law.with_response(observed.values.ravel().astype(float))
        for group in wanted:
            parts[group].append(
                law.log_likelihood() if group == "log_likelihood" else law.sample(rng)
            )
    coords = dict(observed.coords) | {dim: posterior[dim] for dim in SAMPLE_DIMS}
    dims = (*SAMPLE_DIMS, *observed.dims)
    shape = (*(posterior.sizes[dim] for dim in SAMPLE_DIMS), *observed.shape)
    datasets = {
        g: xr.Dataset({observed.name: (dims, np.vstack(parts.pop(g)).reshape(shape))}, coords)
        for g in wanted
    }
    if "observed_data" not in reading.groups:
        datasets["observed_data"] = observed.to_dataset()
    return datasets


def _observed(reading: Reading, y: np.ndarray | None) -> xr.DataArray:
    """The response, labelled as in the trace, with outcomes last."""
    specification, dense = reading.specification, reading.posterior
    name = specification.response or "y"
    outcome_dim = specification.layout.block_dim if specification.per_outcome else None
    if specification.response and name in reading.groups.variables("observed_data"):
        observed = reading.groups["observed_data"][name]
        return observed.transpose(..., outcome_dim) if outcome_dim in observed.dims else observed
    assert y is not None
    name = saved_name(name)
    # A dimension cannot share a variable's name.
    dim = "obs" if "obs" not in (*dense.dims, name) else f"{name}_dim_0"
    if outcome_dim:
        y = y.reshape(-1, dense.sizes[outcome_dim]).copy()
        return xr.DataArray(
            y,
            {dim: np.arange(len(y)), outcome_dim: dense[outcome_dim].values},
            (dim, outcome_dim),
            name,
        )
    return xr.DataArray(y.copy(), {dim: np.arange(len(y))}, dim, name)
