"""Predictions from the projected draws."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..design.tables import TableLike
from ..traces.containers import SAMPLE_DIMS, Trace
from ..traces.layout import with_coords
from ..traces.prediction import read_predictive
from ..traces.result import Result


def predict(
    result: Trace,
    X_new: TableLike = None,
    *,
    offset: TableLike = None,
    trials: TableLike = None,
    weights: TableLike = None,
    index: TableLike = None,
    model: Any = None,
    model_args: Sequence[Any] = (),
    model_kwargs: Mapping[str, Any] | None = None,
    group_effects: bool = True,
    seed: int | np.random.Generator | None = 0,
) -> xr.Dataset:
    """Draws of the mean response (`mu`) and of new responses (`y`), along `obs`.

    Parameters
    ----------
    result
        A result of `immerse`, or a trace from `sample_conjugate` or `baselines`.
    X_new
        New rows, in the form of the X that was given to `immerse`. Named columns are found by name,
        and factors are coded as before. With a Bambi model it is raw new data, by default the
        model's own. With a NumPyro model it goes before `model_args`.
    offset, trials, weights, index
        For the new rows, as in `immerse`. A model with an offset or random effects needs `offset`;
        0 predicts from the intercept and the coefficients alone.
    model
        The fitted Bambi or NumPyro model, which then works those four out for itself.
    model_args, model_kwargs
        New arguments for a NumPyro model.
    group_effects
        False leaves out a Bambi model's group-specific terms, as new groups require.
    """
    reader = Result(result, immersed=False)
    specification, posterior = reader.specification, reader.posterior
    by_row = {"offset": offset, "trials": trials, "weights": weights, "index": index}
    family, eta, given = read_predictive(
        specification, posterior, X_new, by_row, model, model_args, model_kwargs, group_effects
    )
    dims, shape = [*SAMPLE_DIMS, "obs"], [*(posterior.sizes[dim] for dim in SAMPLE_DIMS), -1]
    if specification.per_outcome and (block_dim := specification.layout.block_dim):
        dims, shape = [*dims, block_dim], [*shape, posterior.sizes[block_dim]]
    draws = {
        "mu": family.mean(eta, given),
        "y": family.sample(eta, given, np.random.default_rng(seed)),
    }
    variables = {name: xr.Variable(dims, values.reshape(shape)) for name, values in draws.items()}
    dataset = with_coords(variables, posterior.drop_dims("obs", errors="ignore"))
    labelled = isinstance(X_new, pd.DataFrame) and X_new.index.nlevels == 1
    labelled = labelled and len(X_new) == dataset.sizes["obs"]
    return dataset.assign_coords(
        obs=X_new.index.to_numpy() if labelled else range(dataset.sizes["obs"])
    )
