"""The law of new responses under each draw, from new rows or from a model's new data."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from ..design.families import Family
from ..design.limits import check_entries
from ..design.tables import TableLike, require_finite
from ..errors import listing
from .bambi_model import Formula
from .models import is_bambi
from .numpyro_program import ETA, Program, site_values
from .observations import read_rows
from .specification import Rows, Specification


class Predictive(NamedTuple):
    family: Family
    eta: np.ndarray  # (draws, rows), with outcomes as the inner axis of the rows
    given: dict[str, np.ndarray]


def read_predictive(
    specification: Specification,
    posterior: xr.Dataset,
    X: TableLike,
    by_row: Mapping[str, TableLike],
    model: Any = None,
    model_args: Sequence[Any] = (),
    model_kwargs: Mapping[str, Any] | None = None,
    group_effects: bool = True,
) -> Predictive:
    """`by_row` holds any of offset, trials, weights and index."""
    by_row = {name: values for name, values in by_row.items() if values is not None}
    from_formula = model is not None and is_bambi(model)
    if model is not None and by_row:
        raise ValueError(f"The model supplies {listing(by_row)}. Leave that out, or model=.")
    if (model_args or model_kwargs) and (model is None or from_formula):
        raise ValueError("model_args and model_kwargs belong to a NumPyro model, given as model=.")
    if not group_effects and not from_formula:
        raise ValueError("group_effects=False needs a Bambi model. Without one, pass offset=0.")
    if from_formula:
        return _from_formula(specification, posterior, Formula(model, posterior), X, group_effects)
    if model is not None:
        args = model_args if X is None else (X, *model_args)
        program = Program(model, args, model_kwargs, specification.response, observed=False)
        return _from_program(specification, posterior, program)
    if X is None:
        raise ValueError("Pass the new rows as X_new, or a model with its new arguments.")
    if specification.needs_model:
        raise ValueError(
            "The model builds or transforms its own X, so new rows must go through it. Pass it as "
            "model=, with the new data."
        )
    if specification.extra_terms and "offset" not in by_row:
        raise ValueError(
            f"Besides the intercept and X, the model has {specification.extra_terms}. Pass their "
            "value for the new rows as offset=, offset=0 to leave them out, or the model as model=."
        )
    return _from_rows(specification, posterior, read_rows(specification, posterior, X, **by_row))


def _from_rows(specification: Specification, posterior: xr.Dataset, rows: Rows) -> Predictive:
    check_entries(posterior.sizes["chain"] * posterior.sizes["draw"], len(rows.X), "rows", 4)
    given = specification.parameter_draws(posterior, rows)
    specification.require(given)
    return Predictive(specification.family, specification.linear_predictor(posterior, rows), given)


def _from_formula(
    saved: Specification, posterior: xr.Dataset, formula: Formula, data: TableLike, effects: bool
) -> Predictive:
    own, rows = formula.specification, formula.rows(data, effects)
    if own.family is not saved.family or not set(saved.layout.names) <= set(own.layout.names):
        raise ValueError("This is not the model that the result came from. Pass that one.")
    if saved.shift is not None and saved.coding == own.coding:
        rows = rows._replace(X=rows.X - saved.shift)
    return _from_rows(own, posterior, rows)


def _from_program(saved: Specification, posterior: xr.Dataset, program: Program) -> Predictive:
    held = saved.layout.names
    program(site_values(posterior, [0]), [], held)
    if program.family != saved.family_name or not set(held) <= set(program.sites):
        raise ValueError("This is not the model that the result came from. Pass that one.")
    values = site_values(posterior)
    check_entries(len(values[held[0]]), int(np.prod(program.shape)), "rows", 6)
    given = program(values, [ETA, *saved.family.parameters], held)
    eta = given.pop(ETA)
    if program.missing and np.isnan(eta).any():
        raise ValueError(f"The result lacks the model's sites {listing(program.missing)}.")
    require_finite(eta.T, "The model's linear predictor")
    return Predictive(saved.family, eta, given)
