"""Recover from a result its regression, and a truth to simulate from."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ..coordinates import Coordinates
from ..design.labels import aligned
from ..design.scaling import Options
from ..design.tables import as_floats
from ..errors import listing
from ..immersion.loss import Loss
from ..immersion.projection import refit
from ..immersion.settings import Settings
from ..immersion.structure import Structure
from ..penalties import PrunedLasso
from ..read import Reading, Request, read, source_of
from ..read.base import observed_name, regressions_of
from ..read.table import TableModel
from ..regression import Regression
from ..result import DENSE, Result
from ..traces.containers import Groups


def recover(reader: Result, request: Request) -> Reading:
    """The dense draws with their rows, and nothing that could not be sent to a worker."""
    specification, layout = reader.specification, reader.layout
    posterior = reader.whole_posterior().assign(reader.group(DENSE))
    # Without the trace's own attributes, which would mark it as projected or as Bambi's.
    posterior.attrs = {}
    observed = {k: v for k, v in reader.groups.datasets.items() if k == "observed_data"}
    groups = Groups({"posterior": posterior} | observed)
    if "clusters" in reader.references[0].kind and request.cluster is None:
        raise ValueError("The result was made with cluster=. Pass that here too.")
    if request.model is not None:
        if source_of(request.model) != "bambi":
            request = replace(request, coefficients=layout.coefficients, intercept=layout.intercept)
        reading = read(groups, request)
    else:
        if request.X is None or specification.needs_model or layout.followers:
            raise ValueError(
                "X is missing, or is not all that the model needs. Pass the rows that were fitted, "
                "or the model as model=."
            )
        constants = reader.groups.variables("constant_data") if reader.sampler else {}
        stored: dict[str, Any] = {
            k: a.values
            for k, a in constants.items()
            if k in ("weights", "offset", "trials") and getattr(request, k) is None
        }
        if request.y is None or isinstance(request.y, str):
            name = specification.response if request.y is None else observed_name(groups, request.y)
            y = groups.variables("observed_data").get(str(name))
            stored["y"] = None if y is None else y.values
        request = replace(request, **stored)
        if specification.extra_terms and request.offset is None:
            raise ValueError(f"The model has {specification.extra_terms}. Pass it as offset=.")
        model = TableModel.read(specification, posterior, request)
        parameters = model.parameters(posterior)
        regressions = regressions_of(specification, posterior, model.rows(), parameters)
        reading = Reading(groups, specification, regressions)
    _check_rows(reader, reading.regressions[0])
    return replace(reading, groups=Groups({"posterior": posterior}), model=None, derived=[])


def _check_rows(reader: Result, regression: Regression) -> None:
    rows, stored = regression.rows, reader.statistics()[0]
    assert rows is not None
    if (rows.counts != 1).any():
        raise ValueError(
            "The weights of this model count repeated rows, whose responses would differ in a new "
            "sample. Fit and check the repeated rows themselves."
        )
    if not rows.effects:
        found = Coordinates(regression, Options()).scaling
        slack = 1e-5 * (found.spread + abs(stored.mean[:-1]))
        if found.n != stored.n or (abs(found.stats.mean - stored.mean)[:-1] > slack + 1e-12).any():
            raise ValueError(
                "This is not the design that the result was made from. Pass the same X and weights "
                "as to immerse."
            )


def read_truth(
    reader: Result, regression: Regression, table: pd.DataFrame, truth: Any
) -> tuple[str, np.ndarray]:
    """Its kind; and its coefficients, with the free parameters that keep the fitted mean."""
    p, kind = len(table), truth if isinstance(truth, str) else "given"
    if kind == "auto":
        kind = "sparse" if reader.is_wide else "dense"
    coordinates, mean = Coordinates(regression, Options()), regression.mean
    if not isinstance(truth, str):
        beta = _given_truth(truth, table.index, reader.specification.coding.names)
        free = mean[p:] + (beta - mean[:p]) @ coordinates.follow
    elif kind == "dense":
        beta, free = np.split(mean.copy(), [p])
    elif kind == "sparse":
        loss = Loss(coordinates, Settings(PrunedLasso(), Structure(np.ones(p), None, [])), 1e-3)
        support = coordinates.scaling.by_slot(table["selected"].to_numpy(float)) > 0
        point = refit(loss, loss.mean[None], support[None])[0]
        beta, free = np.split(coordinates.outward(point), [p])
    else:
        raise ValueError(f"truth must be 'auto', 'dense', 'sparse' or numbers; got {truth!r}.")
    if regression.intercept_column and isinstance(truth, str):
        column, value = regression.intercept_column
        beta[column] += free[0] / value
    return kind, np.r_[beta, free * (regression.intercept_column is None)]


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
    return as_floats(aligned(truth, pd.Index(names), "truth", "the coefficients"), "truth").copy()
