"""Predictions from the projected draws."""

import numpy as np
import pandas as pd
import xarray as xr

from ..design.limits import check_entries
from ..design.tables import TableLike
from ..traces.containers import SAMPLE_DIMS, Trace
from ..traces.layout import with_coords
from ..traces.observations import read_rows
from ..traces.result import Result


def predict(
    result: Trace,
    X_new: TableLike,
    *,
    offset: TableLike = None,
    trials: TableLike = None,
    weights: TableLike = None,
    index: TableLike = None,
    seed: int | np.random.Generator | None = 0,
) -> xr.Dataset:
    """Draws of the mean response (`mu`) and of new responses (`y`), along `obs`.

    Parameters
    ----------
    result : a result of `immerse`, or a trace from `sample_conjugate` or `baselines`
    X_new : new rows, in the form of the X that was given to `immerse`. Named columns are found
        by name, and factors are coded as before.
    offset, trials, weights, index : for the new rows, as in `immerse`. A model with an offset or
        random effects needs `offset`; 0 predicts from the intercept and the coefficients alone.
    """
    reader = Result(result, immersed=False)
    specification, posterior = reader.specification, reader.posterior
    if specification.extra_terms and offset is None:
        raise ValueError(
            f"Besides the intercept and X, the model has {specification.extra_terms}. Pass their "
            "value for the new rows as offset=, or offset=0 to leave them out."
        )
    rows = read_rows(
        specification, posterior, X_new, index=index, offset=offset, trials=trials, weights=weights
    )
    dims, shape = [*SAMPLE_DIMS, "obs"], [*(posterior.sizes[dim] for dim in SAMPLE_DIMS), -1]
    check_entries(shape[0] * shape[1], len(rows.X), "rows", 4)
    if specification.per_outcome and (block_dim := specification.layout.block_dim):
        dims, shape = [*dims, block_dim], [*shape, posterior.sizes[block_dim]]
    given = specification.parameter_draws(posterior, rows)
    specification.require(given)
    eta, family = specification.linear_predictor(posterior, rows), specification.family
    draws = {
        "mu": family.mean(eta, given),
        "y": family.sample(eta, given, np.random.default_rng(seed)),
    }
    variables = {name: xr.Variable(dims, values.reshape(shape)) for name, values in draws.items()}
    dataset = with_coords(variables, posterior.drop_dims("obs", errors="ignore"))
    labelled = isinstance(X_new, pd.DataFrame) and X_new.index.nlevels == 1
    return dataset.assign_coords(
        obs=X_new.index.to_numpy() if labelled else range(dataset.sizes["obs"])
    )
