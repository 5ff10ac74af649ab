"""Recover from a result the rows, the likelihood and a truth to simulate from."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ..design.coding import Coding
from ..design.families import GAUSSIAN
from ..design.scaling import Options, Scaling
from ..design.statistics import summarise_rows
from ..design.tables import Table, as_floats
from ..errors import listing
from ..immersion.blocks import Block
from ..models.sandwich import influence
from ..traces.containers import Groups
from ..traces.inputs import Inputs, observed_name
from ..traces.models import is_bambi
from ..traces.observations import read_rows
from ..traces.reading import read_regression
from ..traces.result import DENSE, Result
from ..traces.specification import Rows
from .replay import FittedModel


def _described_rows(reader: Result, inputs: Inputs) -> Rows:
    specification, groups, y, weights = (
        reader.specification,
        reader.groups,
        inputs.y,
        inputs.weights,
    )
    if inputs.X is None:
        raise ValueError("X is missing. Pass the rows that were fitted, or the model as model=.")
    if specification.extra_terms and inputs.offset is None:
        raise ValueError(
            f"Besides the intercept and X, the model has {specification.extra_terms}. Pass their "
            "value for each row as offset=, or the model as model=."
        )
    if y is None or isinstance(y, str):
        name = specification.response if y is None else observed_name(groups, y)
        y = groups.variables("observed_data").get(str(name))
    if weights is None and reader.sampler:
        weights = groups.variables("constant_data").get("weights")
    by_row = {"y": y, "weights": weights, "offset": inputs.offset, "trials": inputs.trials}
    return read_rows(specification, reader.posterior, inputs.X, **by_row)


def _model_rows(reader: Result, inputs: Inputs) -> Rows:
    observed = {
        name: data for name, data in reader.groups.datasets.items() if name == "observed_data"
    }
    dense = Groups({"posterior": reader.posterior.assign(reader.groups[DENSE]), **observed})
    if not is_bambi(inputs.model):
        layout = reader.layout
        inputs = replace(inputs, coefficients=layout.coefficients, intercept=layout.intercept)
    rows = read_regression(dense, inputs).rows
    assert rows is not None
    return rows


def fitted_rows(reader: Result, block: Block, inputs: Inputs) -> Rows:
    """The rows behind a result. Random effects become an offset, at their posterior mean."""
    specification = reader.specification
    rows = (_described_rows if inputs.model is None else _model_rows)(reader, inputs)
    if rows.offset is not None and rows.offset.ndim == 2:
        rows = rows._replace(offset=rows.offset.mean(axis=0))
    discrete = specification.family.discrete
    if discrete and rows.weights is not None:
        raise ValueError(
            f"The weights of a {specification.family_name} model count repeated rows, whose "
            "responses would differ in a new sample. Fit and check the repeated rows themselves."
        )
    # A generalised linear model's statistics carry Fisher weights, so only their count compares.
    stats, stored = summarise_rows(_table(rows), rows.X[:, 0], rows.weights), block.stats
    slack = 1e-5 * (np.ptp(rows.X, axis=0) + abs(stats.mean[:-1]))
    if stats.n != stored.n or (not discrete and (abs(stats.mean - stored.mean)[:-1] > slack).any()):
        raise ValueError(
            "This is not the design that the result was made from. Pass the same X and weights "
            "as to immerse."
        )
    return rows


def _table(rows: Rows) -> Table:
    return Table(rows.X, Coding.numeric(range(rows.X.shape[1]), named=False), None)


def fitted_model(reader: Result, block: Block, rows: Rows, errors: str) -> FittedModel:
    specification = reader.specification
    fixed = {
        role: float(np.median(reader.draws([source]))) if isinstance(source, str) else source
        for role, source in specification.parameters.items()
    }
    if specification.family is GAUSSIAN and "sigma" not in fixed:
        fixed["sigma"] = float(reader.record["sigma"])
    given = replace(specification, parameters=dict(fixed)).parameter_draws(reader.posterior, rows)
    specification.require(given)
    model = FittedModel(specification.family_name, rows, {k: v[0] for k, v in given.items()})
    if errors == "model":
        return model
    if errors != "residuals":
        raise ValueError(f"errors must be 'model' or 'residuals'; got {errors!r}.")
    if specification.family.discrete or rows.y is None:
        raise ValueError("errors='residuals' needs a continuous response, held or passed as y=.")
    y = rows.y - model.offset
    scaling = Scaling(summarise_rows(_table(rows), y, rows.weights), Options(block.centre))
    fit = influence(scaling, rows.X, y, rows.weights)
    # A residual is smaller than its error by this factor.
    return replace(model, residuals=fit.residuals / np.sqrt(1 - fit.leverage))


def read_truth(
    reader: Result, table: pd.DataFrame, rows: Rows, truth: Any
) -> tuple[str, np.ndarray, float]:
    """Its kind, its coefficients, and the intercept that keeps the fitted mean."""
    p, has_intercept = len(table), reader.layout.intercept is not None
    mean = reader.dense(reader.layout.names).mean(axis=(0, 1))
    eta = rows.X @ mean[:p] + mean[p:].sum()
    weights = np.ones(len(eta)) if rows.weights is None else rows.weights
    kind = truth if isinstance(truth, str) else "given"
    if kind == "auto":
        kind = "sparse" if reader.is_wide else "dense"
    if not isinstance(truth, str):
        beta = _given_truth(truth, table.index, reader.specification.coding.names)
    elif kind == "dense":
        beta = mean[:p]
    elif kind == "sparse":
        beta, selected = np.zeros(p), table["selected"].to_numpy()
        design = np.column_stack([rows.X[:, selected], np.full(len(eta), float(has_intercept))])
        design *= np.sqrt(weights)[:, None]
        lengths = np.linalg.norm(design, axis=0).clip(min=1e-300)
        beta[selected] = (np.linalg.lstsq(design / lengths, eta * np.sqrt(weights))[0] / lengths)[
            :-1
        ]
    else:
        raise ValueError(f"truth must be 'auto', 'dense', 'sparse' or numbers; got {truth!r}.")
    return kind, beta, has_intercept * float(np.average(eta - rows.X @ beta, weights=weights))


def _given_truth(truth: Any, labels: pd.Index, names: list[str]) -> np.ndarray:
    if isinstance(truth, dict | pd.Series):
        position = {key: j for keys in (names, labels) for j, key in enumerate(keys)}
        if unknown := [key for key in dict(truth) if str(key) not in position]:
            raise ValueError(f"truth names {listing(unknown)}; there are {listing(names, 20)}.")
        beta = np.zeros(len(labels))
        beta[[position[str(key)] for key in dict(truth)]] = list(dict(truth).values())
        return beta
    if np.shape(truth) != (len(labels),):
        raise ValueError(f"truth needs a value for each of the {len(labels)} coefficients.")
    return as_floats(truth, "truth")
