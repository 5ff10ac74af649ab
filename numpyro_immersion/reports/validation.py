"""How well a sparse model predicts rows that it has not seen."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import logsumexp

from ..design.coding import Coding
from ..design.statistics import fold_labels
from ..design.tables import Table, TableLike, as_floats, as_frame, read_vector, with_seen_levels
from ..errors import caution
from ..traces.containers import SAMPLE_DIMS, Trace, unpack
from ..traces.elpd import (
    Score,
    as_score,
    largest_good_k,
    pointwise_log_likelihood,
    smoothed_weights,
)
from ..traces.layout import flatten
from ..traces.models import is_bambi
from ..traces.prediction import read_predictive
from ..traces.result import Result

BY_ROW = ("offset", "trials", "weights", "index")


def loo(result: Trace, dense: Trace) -> Score:
    """Leave-one-out cross-validation of a sparse model, by importance sampling.

    Leaving a row out reweights the dense draws, and each projected draw keeps the weight of the
    draw that it came from. `arviz.loo(result)` takes its weights from the projected draws, as if
    they were a posterior of their own likelihood.

    Parameters
    ----------
    result
        A result of `immerse`, with a `log_likelihood` group.
    dense
        The trace that it came from, with its own.

    Returns
    -------
    ELPDData
        ArviZ's `ELPDData`, pointwise, which `arviz.compare` accepts.
    """
    reader, source = Result(result), unpack(dense)
    response, names = reader.specification.response, reader.layout.coefficients
    sparse = pointwise_log_likelihood(
        reader.groups, response, "The result has no log_likelihood. Pass log_likelihood=True."
    )
    own = pointwise_log_likelihood(
        source,
        response,
        "The dense trace has no log_likelihood. Ask for one where the trace is made: pass "
        "log_likelihood=True to sample_conjugate or arviz.from_numpyro, or call PyMC's or Bambi's "
        "compute_log_likelihood.",
    )
    is_source = set(names) <= set(source["posterior"]) and np.array_equal(
        flatten(source["posterior"], names), reader.dense(names)
    )
    if not is_source or own.size != sparse.size:
        raise ValueError("The result did not come from this trace. Pass the one given to immerse.")
    own = own.transpose(*sparse.dims) if set(own.dims) == set(sparse.dims) else own
    log_weights, pareto_k = smoothed_weights(own)
    values = sparse.to_numpy().reshape(log_weights.shape)
    held_out = logsumexp(log_weights + values, axis=0) - logsumexp(log_weights, axis=0)
    if unreliable := np.count_nonzero(pareto_k > largest_good_k(len(values))):
        caution(
            f"Importance sampling is unreliable for {unreliable} of the {len(pareto_k)} rows "
            f"(Pareto k up to {pareto_k.max():.2f}). Use kfold."
        )
    rows = sparse.isel(dict.fromkeys(SAMPLE_DIMS, 0), drop=True)
    return as_score(
        rows.copy(data=held_out.reshape(rows.shape)),
        _log_mean(values),
        len(values),
        pareto_k=rows.copy(data=pareto_k.reshape(rows.shape)),
    )


def kfold(
    fit: Callable[..., Any],
    X: TableLike,
    y: TableLike,
    *,
    folds: int | TableLike = 10,
    seed: int | None = 0,
    **columns: TableLike,
) -> Score:
    """Cross-validate a whole analysis: the sampling, the choice of lam and the projection.

    Parameters
    ----------
    fit
        Called as `fit(X, y, **columns)` on the rows outside each fold, and once on all rows. It
        returns anything that `predict` takes; or that and its Bambi or NumPyro model, as a pair.
    X, y
        The predictors and the response, as numbers. For a Bambi model X is the whole frame. A level
        of a factor that a training set lacks is predicted as its most common one.
    folds, seed
        The number of random folds, or each row's fold. Scores that are to be compared need the same
        folds.
    columns
        Further values for each row. Held-out rows pass `offset`, `trials`, `weights` and `index` to
        `predict`; or all of them to a NumPyro model, as `model(X, **columns)`.

    Returns
    -------
    ELPDData
        ArviZ's `ELPDData`, pointwise, which `arviz.compare` accepts.
    """
    frame = as_frame(X)
    X = as_floats(X, "X") if frame is None else frame
    # Only the rows matter here: which columns are predictors is for `fit` to say.
    table = Table(np.empty((len(X), 0)), Coding.numeric([]), getattr(X, "index", None))
    y = as_floats(y, "y") if np.shape(y)[1:] > (1,) else read_vector(y, "y", table)
    for name, values in {"y": y, **columns}.items():
        if np.shape(values)[:1] != (len(X),):
            raise ValueError(f"{name} needs one value for each of the {len(X)} rows of X.")
        if isinstance(values, pd.Series) and frame is not None and not values.index.equals(X.index):
            raise ValueError(f"X and {name} have different indexes. Give them the same one.")
    labels = fold_labels(folds, len(X), seed)

    def score(training: np.ndarray, tested: np.ndarray) -> np.ndarray:
        fitted = fit(X[training], y[training], **_take(columns, training))
        result, model = fitted if isinstance(fitted, tuple) else (fitted, None)
        reader, new = Result(result, immersed=False), X[tested]
        if frame is not None:
            new = with_seen_levels(new, X[training], reader.specification.coding.levels)
        return _log_density(reader, model, new, y[tested], _take(columns, tested))

    everything = np.ones(len(X), bool)
    in_sample, held_out = score(everything, everything), np.empty(y.shape)
    for label in np.unique(labels):
        tested = labels == label
        held_out[tested] = _log_mean(score(~tested, tested)).reshape(-1, *y.shape[1:])
    pointwise = xr.DataArray(held_out, dims=("obs", "outcome")[: y.ndim])
    return as_score(pointwise, _log_mean(in_sample), len(in_sample), folds=len(np.unique(labels)))


def _take(columns: dict[str, TableLike], rows: np.ndarray) -> dict[str, np.ndarray]:
    return {name: np.asarray(values)[rows] for name, values in columns.items()}


def _log_density(
    reader: Result, model: Any, X: TableLike, y: np.ndarray, columns: dict[str, Any]
) -> np.ndarray:
    """Of each row under each draw."""
    by_row = {name: columns[name] for name in BY_ROW if name in columns and model is None}
    keywords = None if model is None or is_bambi(model) else columns
    family, eta, given = read_predictive(
        reader.specification, reader.posterior, X, by_row, model, (), keywords
    )
    family.check_response(y.ravel(), {k: v[0] for k, v in given.items()})
    values = family.log_density(y.ravel(), eta, given)
    if "weights" not in by_row:
        return values
    weights = np.repeat(by_row["weights"], y.size // len(y))
    return values * (weights if family.discrete else weights > 0)


def _log_mean(log_values: np.ndarray) -> np.ndarray:
    return logsumexp(log_values, axis=0) - np.log(len(log_values))
