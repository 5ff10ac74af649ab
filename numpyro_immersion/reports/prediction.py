"""Predictions from the projected draws."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from ..design.labels import match_names, row_labels
from ..design.limits import check_entries
from ..design.tables import TableLike, as_frame
from ..families import Law
from ..read import Request, model_for_new_rows, source_of
from ..read.formula import Formula
from ..result import SOLVER, Result
from ..traces.containers import SAMPLE_DIMS, Trace
from ..traces.layout import draw_count, flatten, with_coords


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
    group_effects: bool | str = True,
    seed: int | np.random.Generator | None = 0,
) -> xr.Dataset:
    """Draws of the mean response (`mu`) and of new responses (`y`), along `obs`.

    Parameters
    ----------
    result
        A result of `immerse`, or a trace from `sample_conjugate`, `sample_glm` or `baselines`.
    X_new
        New rows, in the form of the X that was given to `immerse`. Named columns are found by name,
        and factors are coded as before. With a Bambi model it is raw new data, by default the
        model's own. With a NumPyro model it goes before `model_args`. With a PyMC model it is a
        dict or a frame of new values for its `pm.Data`, or the new rows of its one matrix.
    offset, trials, weights, index
        For the new rows, as in `immerse`. A model with an offset or random effects needs `offset`;
        0 predicts from the intercept and the coefficients alone.
    model
        The fitted NumPyro, PyMC or Bambi model, which then works those four out for itself.
    model_args, model_kwargs
        New arguments for a NumPyro model.
    group_effects
        False leaves out a Bambi model's group-specific terms. "sample" draws those of new groups.

    Returns
    -------
    Dataset
        For an ordinal or categorical model, `mu` holds the probabilities along `category`, and
        `y` numbers the categories from 0. For a censored one `mu` is the mean before censoring.

    Examples
    --------
    >>> X, y = ni.datasets.diabetes()
    >>> ni.predict(ni.immerse(ni.sample_conjugate(X, y), X), X.head(3))["mu"].shape
    (4, 1000, 3)
    """
    reader = Result(result, immersed=False)
    specification, posterior = reader.specification, reader.posterior
    request = Request(
        X_new,
        weights=weights,
        offset=offset,
        trials=trials,
        index=index,
        model=model,
        model_args=model_args,
        model_kwargs=model_kwargs,
    )
    law = new_law(reader, request, group_effects)
    dims, shape = [*SAMPLE_DIMS, "obs"], [*(posterior.sizes[dim] for dim in SAMPLE_DIMS), -1]
    if specification.per_outcome and (block_dim := specification.layout.block_dim):
        dims, shape = [*dims, block_dim], [*shape, posterior.sizes[block_dim]]
    mean, y = law.mean(), xr.Variable(dims, law.sample(np.random.default_rng(seed)).reshape(shape))
    if law.family.vector:
        mu = xr.Variable([*dims, "category"], np.moveaxis(mean, 0, -1).reshape(*shape, len(mean)))
    else:
        mu = xr.Variable(dims, mean.reshape(shape))
    dataset = with_coords(
        {"mu": mu, "y": y}, posterior.drop_dims(["obs", "category"], errors="ignore")
    )
    if law.family.vector:
        is_formula = model is not None and source_of(model) == "bambi"
        names = list(Formula(model).response.levels) if is_formula else range(len(mean))
        dataset = dataset.assign_coords(category=names)
    labels, count = row_labels(X_new), dataset.sizes["obs"]
    if labels is not None and labels.nlevels == 1 and len(labels) == count:
        return dataset.assign_coords(obs=labels.to_numpy())
    return dataset.assign_coords(obs=range(count))


def new_law(
    reader: Result, request: Request, group_effects: bool | str = True, needs_response: bool = False
) -> Law:
    """The law of new rows under each of the result's draws."""
    posterior, specification = reader.whole_posterior(), reader.specification
    if request.model is None:
        request = replace(request, X=_with_unused_columns(reader, request.X))
    model = model_for_new_rows(specification, posterior, request, group_effects, needs_response)
    check_entries(draw_count(posterior), model.law(posterior, [0]).eta.size, "rows", 4)
    law = model.law(posterior)
    if (
        not model.reads(specification.dispersion)
        and SOLVER in reader.groups
        and "widening" in reader.groups[SOLVER]
    ):
        law = law.widened(flatten(reader.group(SOLVER), ["widening"]).reshape(-1, 1))
    return law


def _with_unused_columns(reader: Result, X: TableLike) -> TableLike:
    """A column whose coefficients are zero in every draw need not be given."""
    coding, frame = reader.specification.coding, None if X is None else as_frame(X)
    if frame is None or not coding.named:
        return X
    missing = {
        s for s, found in zip(coding.sources, match_names(coding.sources, frame)) if found is None
    }
    if not missing:
        return X
    used = reader.draws(reader.layout.names).any(axis=(0, 1))[reader.entries].any(axis=0)
    unused = missing - {source for source, is_used in zip(coding.sources, used) if is_used}
    return frame.assign(**{source: coding.levels.get(source, [0.0])[0] for source in unused})
