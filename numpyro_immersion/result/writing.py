"""The record that makes a trace ours, and the traces of the library's own samplers."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..design.labels import row_keys
from ..design.moments import stack_statistics
from ..design.statistics import SufficientStats
from ..families import GAUSSIAN, Family
from ..traces.containers import Groups, Trace, draws_dataset
from ..traces.layout import Layout, coordinate, own_dims, with_coords
from ..traces.specification import Specification
from .names import FIT, FORMAT_VERSION, SELECTION, STATISTICS

# A Gaussian fit keeps its X up to this many values. Beyond, its statistics stand in.
MOST_KEPT = 2**22


def record(specification: Specification, posterior: xr.Dataset) -> dict[str, Any]:
    """The attributes that make a trace ours."""
    names = specification.layout.names
    dims = {name: own_dims(posterior, name) for name in names}
    return {
        "format_version": FORMAT_VERSION,
        "specification": json.dumps(specification.to_json()),
        "labels": json.dumps(
            {name: {d: coordinate(posterior, d) for d in dims[name]} for name in names}
        ),
    }


def fitted_trace(
    method: str,
    samples: Mapping[str, np.ndarray],
    stats: SufficientStats,
    *,
    estimate: Mapping[str, Any],
    family: Family = GAUSSIAN,
    y: np.ndarray | None = None,
    index: pd.Index | None = None,
    aliases: np.ndarray | None = None,
    constants: Mapping[str, Any] | None = None,
    selected: np.ndarray | None = None,
    sample_stats: Mapping[str, np.ndarray] | None = None,
    log_likelihood: np.ndarray | None = None,
    attrs: Mapping[str, Any] | None = None,
) -> Trace:
    """Label the draws of one of the library's own samplers.

    `samples` holds `beta`, usually `intercept`, and anything else, as (chain, draw, ...); vectors
    lie along `feature`. `constants` may hold X, weights, offset and trials. `selected` marks the
    entries of `beta` that are in each draw's model, where its zeros do not show that. `index`
    holds the labels of X's rows. Each row of `aliases` is a change of `beta` and `intercept` of
    which neither the data nor the prior say anything.
    """
    coding = stats.coding
    coords = {"feature": coding.names} if coding.named else {}
    dims = {name: ("feature",) for name, values in samples.items() if values.ndim == 3}
    posterior = draws_dataset(samples, dims, coords)
    given = {name: values for name, values in (constants or {}).items() if values is not None}
    specification = Specification(
        Layout(("beta",), "intercept" if "intercept" in samples else None),
        coding,
        coding.sources,
        family,
        {role: role for role in family.parameters},
        extra_terms="an offset" if "offset" in given else None,
        response=None if y is None else "y",
        reference_levels=coding.reference_levels,
    )
    exact = {k: xr.Variable(own_dims(posterior, k), v) for k, v in estimate.items()}
    fit = with_coords(exact, posterior).assign_attrs(
        attrs or {}, method=method, **record(specification, posterior)
    )
    if index is not None and not index.equals(pd.RangeIndex(len(index))):
        fit["row_keys"] = "obs", row_keys(index)
    if aliases is not None and len(aliases):
        fit["aliases"] = ("alias", "entry"), aliases
    datasets = {"posterior": posterior, FIT: fit, STATISTICS: stack_statistics([stats])}
    if selected is not None:
        datasets[SELECTION] = draws_dataset({"beta": selected.astype("int8")}, dims, coords)
    if sample_stats:
        datasets["sample_stats"] = draws_dataset(sample_stats)
    if y is not None:
        datasets["observed_data"] = xr.Dataset({"y": ("obs", y.copy())}, {"obs": np.arange(len(y))})
    X = given.get("X")
    if not isinstance(X, np.ndarray) or (family.quadratic and X.size > MOST_KEPT):
        given.pop("X", None)
    if given:
        variables = {k: (("obs", "column")[: v.ndim], v.copy()) for k, v in given.items()}
        datasets["constant_data"] = xr.Dataset(variables)
    if log_likelihood is not None:
        datasets["log_likelihood"] = draws_dataset({"y": log_likelihood}, {"y": ("obs",)})
    return Groups(datasets).pack()
