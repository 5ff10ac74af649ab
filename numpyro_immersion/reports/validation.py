"""How well a sparse model predicts rows that it has not seen."""

from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr
from scipy import sparse
from scipy.special import logsumexp

from ..design.labels import aligned, row_labels
from ..design.statistics import fold_labels
from ..design.tables import TableLike, as_floats, as_frame, require_finite, with_seen_levels
from ..errors import caution
from ..families import Law
from ..read import Request, source_of
from ..read.formula import Formula
from ..result import DENSE, Result
from ..traces.containers import SAMPLE_DIMS, Trace, unpack
from ..traces.elpd import (
    Score,
    as_score,
    largest_good_k,
    pointwise_log_likelihood,
    smoothed_weights,
)
from ..traces.layout import flatten, in_order_of
from .prediction import new_law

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

    References
    ----------
    Vehtari, Gelman and Gabry (2017), Statistics and Computing 27, 1413-1432.

    Examples
    --------
    >>> X, y = ni.datasets.diabetes()
    >>> dense = ni.sample_conjugate(X, y, draws=250, log_likelihood=True)
    >>> ni.loo(ni.immerse(dense, X), dense).n_data_points
    442
    """
    reader, source = Result(result), unpack(dense)
    response, names = reader.specification.response, reader.layout.coefficients
    projected = pointwise_log_likelihood(
        reader.groups,
        response,
        "The result has no log_likelihood. Pass log_likelihood=True to immerse, and the model as "
        "model= if it needs that.",
    )
    own = pointwise_log_likelihood(
        source,
        response,
        "The dense trace has no log_likelihood. Ask for one where the trace is made: pass "
        "log_likelihood=True to our samplers or arviz.from_numpyro, or call PyMC's or Bambi's "
        "compute_log_likelihood.",
    )
    not_its_own = ValueError(
        "The result did not come from this trace. Pass the one given to immerse."
    )
    if not set(names) <= set(source["posterior"]):
        raise not_its_own
    projected = in_order_of(projected, reader.posterior, "the log_likelihood group")
    own, given = (
        in_order_of(a, reader.posterior, "the dense trace") for a in (own, source["posterior"])
    )
    # Sorted, since either trace's coefficients may have been reordered.
    first, second = (
        np.sort(flatten(a, names), axis=-1)
        for a in (given, reader.groups[DENSE].pipe(in_order_of, reader.posterior, DENSE))
    )
    if own.size != projected.size or not np.array_equal(first, second):
        raise not_its_own
    own = own.transpose(*projected.dims) if set(own.dims) == set(projected.dims) else own
    if own.dims == projected.dims:
        rows = own.dims[2]
        own = aligned(
            own.transpose(rows, ...),
            projected.indexes.get(rows),
            "the dense log_likelihood",
            "the result's",
        ).transpose(*projected.dims)
    log_weights, pareto_k = smoothed_weights(
        own.to_numpy().reshape(own.shape[0] * own.shape[1], -1)
    )
    values = projected.to_numpy().reshape(log_weights.shape)
    held_out = logsumexp(log_weights + values, axis=0) - logsumexp(log_weights, axis=0)
    if unreliable := np.count_nonzero(pareto_k > largest_good_k(len(values))):
        caution(
            f"Importance sampling is unreliable for {unreliable} of the {len(pareto_k)} rows "
            f"(Pareto k up to {pareto_k.max():.2f}). Use kfold."
        )
    rows = projected.isel(dict.fromkeys(SAMPLE_DIMS, 0), drop=True)
    return as_score(
        rows.copy(data=held_out.reshape(rows.shape)),
        log_mean(values),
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
        returns anything that `predict` takes; or that and its model, as a pair.
    X, y
        The predictors and the response. For a Bambi model X is the whole frame, and the formula
        takes the response from it. A level of a factor that a training set lacks is predicted as
        its most common one; a group that it lacks gets effects drawn from their prior.
    folds, seed
        The number of random folds, or each row's fold. Scores that are to be compared need the same
        folds.
    columns
        Further values for each row. Held-out rows pass `offset`, `trials`, `weights` and `index` to
        `predict`; or all of them to a NumPyro model, as `model(X, **columns)`; or to a PyMC
        model's `pm.Data` of those names.

    Returns
    -------
    ELPDData
        ArviZ's `ELPDData`, pointwise, which `arviz.compare` accepts.
    """
    frame, original = as_frame(X), X
    X = frame if frame is not None else X.tocsr() if sparse.issparse(X) else as_floats(X, "X")
    n = X.shape[0]
    index, given = row_labels(X if frame is not None else original), {}
    for name, values in {"y": y, **columns}.items():
        if np.shape(values)[:1] != (n,):
            raise ValueError(f"{name} needs one value for each of the {n} rows of X.")
        given[name] = np.asarray(aligned(values, index, name))
    y, labels = given.pop("y"), fold_labels(folds, n, seed, index)
    y = y[:, 0] if y.shape[1:] == (1,) else y

    def score(training: np.ndarray, tested: np.ndarray) -> np.ndarray:
        fitted = fit(X[training], y[training], **{k: v[training] for k, v in given.items()})
        result, model = fitted if isinstance(fitted, tuple) else (fitted, None)
        reader, new = Result(result, immersed=False), X[tested]
        if frame is not None:
            is_formula = model is not None and source_of(model) == "bambi"
            new = with_seen_levels(
                new,
                X[training],
                Formula(model).factors if is_formula else reader.specification.coding.levels,
            )
        return held_out_law(
            reader, new, y[tested], model, {k: v[tested] for k, v in given.items()}
        ).log_likelihood()

    everything = np.ones(n, bool)
    in_sample, held_out = score(everything, everything), np.empty(y.shape)
    for label in np.unique(labels):
        tested = labels == label
        held_out[tested] = log_mean(score(~tested, tested)).reshape(-1, *y.shape[1:])
    pointwise = xr.DataArray(held_out, dims=("obs", "outcome")[: y.ndim])
    return as_score(pointwise, log_mean(in_sample), len(in_sample), folds=len(np.unique(labels)))


def held_out_law(
    reader: Result,
    X: TableLike,
    y: TableLike,
    model: Any = None,
    columns: dict[str, Any] | None = None,
) -> Law:
    """The law of new rows, with their responses."""
    source, columns = None if model is None else source_of(model), columns or {}
    if source == "bambi":
        return new_law(reader, Request(X, model=model), "sample", needs_response=True)
    if source == "pymc":
        request = Request(X, model=model, model_kwargs=columns)
    else:
        by_row = {name: columns[name] for name in BY_ROW if name in columns and not source}
        request = Request(X, model=model, model_kwargs=columns if source else None, **by_row)
    y = as_floats(y, "y").ravel()
    require_finite(y, "y")
    law = new_law(reader, request).with_response(y)
    law.family.check_response(
        y, {role: np.atleast_2d(values)[0] for role, values in law.given.items()}
    )
    return law


def log_mean(log_values: np.ndarray) -> np.ndarray:
    return logsumexp(log_values, axis=0) - np.log(len(log_values))
