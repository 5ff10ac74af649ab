"""The trace that each of the library's own methods returns."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from ..design.moments import stack_statistics
from ..design.statistics import SufficientStats
from .containers import Groups, Trace, draws_dataset
from .layout import Layout, own_dims, with_coords
from .specification import Specification

FORMAT_VERSION = 1
FIT, STATISTICS, SELECTION = "fit", "sufficient_stats", "selection"


def fitted_trace(
    method: str,
    samples: Mapping[str, np.ndarray],
    stats: SufficientStats,
    *,
    y: np.ndarray | None = None,
    weights: np.ndarray | None = None,
    estimate: Mapping[str, Any] | None = None,
    selected: np.ndarray | None = None,
    sample_stats: Mapping[str, np.ndarray] | None = None,
    log_likelihood: np.ndarray | None = None,
    attrs: Mapping[str, Any] | None = None,
) -> Trace:
    """Label the draws of a linear regression.

    `samples` holds `beta`, `sigma`, usually `intercept`, and anything else, as (chain, draw, ...);
    vectors lie along `feature`. `estimate` holds the point estimates of the first three where
    they are known exactly. `selected` marks the entries of `beta` that are in each draw's model,
    where its zeros do not show that. `attrs` must be numbers or text.
    """
    coding = stats.coding
    coords = {"feature": coding.names} if coding.named else {}
    dims = {name: ("feature",) for name, values in samples.items() if values.ndim == 3}
    posterior = draws_dataset(samples, dims, coords)
    layout = Layout(("beta",), "intercept" if "intercept" in samples else None)
    specification = Specification(layout, coding, parameters={"sigma": "sigma"})
    exact = {k: xr.Variable(own_dims(posterior, k), v) for k, v in (estimate or {}).items()}
    fit = with_coords(exact, posterior).assign_attrs(
        attrs or {},
        format_version=FORMAT_VERSION,
        method=method,
        specification=json.dumps(specification.to_json()),
    )
    datasets = {"posterior": posterior, FIT: fit, STATISTICS: stack_statistics([stats])}
    if selected is not None:
        datasets[SELECTION] = draws_dataset({"beta": selected.astype("int8")}, dims, coords)
    if sample_stats:
        datasets["sample_stats"] = draws_dataset(sample_stats)
    if y is not None:
        datasets["observed_data"] = xr.Dataset({"y": ("obs", y.copy())}, {"obs": np.arange(len(y))})
    if weights is not None:
        datasets["constant_data"] = xr.Dataset({"weights": ("obs", weights.copy())})
    if log_likelihood is not None:
        datasets["log_likelihood"] = draws_dataset({"y": log_likelihood}, {"y": ("obs",)})
    return Groups(datasets).pack()


def sampler_options(groups: Groups) -> dict[str, Any] | None:
    """The arguments of `sample_conjugate` behind a trace; None if it has another source."""
    return json.loads(groups[FIT].attrs.get("sampler", "null")) if FIT in groups else None


def read_specification(dataset: xr.Dataset) -> Specification:
    """The specification in a group that this library wrote."""
    if (found := dataset.attrs["format_version"]) > FORMAT_VERSION:
        raise ValueError(
            f"This trace was saved in format {found}, and this release reads formats up to "
            f"{FORMAT_VERSION}. Upgrade numpyro_immersion."
        )
    return Specification.from_json(json.loads(dataset.attrs["specification"]))
