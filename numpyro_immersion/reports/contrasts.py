"""Intervals for linear combinations of coefficients."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..design.labels import as_pandas
from ..errors import listing
from ..result import Result
from .calibration import (
    CREDIBLE,
    Bounds,
    around,
    calibrating_draws,
    equal_tailed,
    general,
    reference_of,
    unbounded_where_far,
)
from .credibility import check_coverage
from .entries import positions


def contrast_intervals(
    result: Result, names: Sequence[str], contrasts: Any, coverage: float, calibration: str
) -> xr.Dataset:
    """`estimate` and `interval` along `contrast`, under a resolved calibration."""
    check_coverage(coverage)
    if calibration in ("orthogonal", "sharp"):
        raise ValueError(
            f"The {calibration!r} calibration is for single coefficients. For contrasts, use "
            "the default, 'general' or 'debiased'."
        )
    # The intercept can be named in a contrast, but has no place in an array of weights.
    every = list(dict.fromkeys([*names, *result.layout.names]))
    titles, weights = _read(contrasts, result.labels(every), len(result.labels(names)))
    involved = weights.any(axis=0)
    if not result.present(every)[involved].all():
        result.whole_posterior()
    unknown = result.unidentified(every, weights)
    weights = weights[:, involved]
    estimate = result.estimate(every)[involved] @ weights.T + 0.0
    if calibration == "auto":
        lower, upper = reference_of(result, every, involved).combine(weights).equal_tailed(coverage)
        bounds = Bounds(np.minimum(lower, estimate), np.maximum(upper, estimate))
    elif calibration == "none":
        bounds = around(estimate, result.draws(every)[..., involved] @ weights.T, coverage)
    else:
        draws = result.dense(every) if calibration == CREDIBLE else calibrating_draws(result, every)
        draws = draws[..., involved] @ weights.T
        bounds = (
            general(estimate, draws, coverage, result.settings["jumps"])
            if calibration == "general"
            else equal_tailed(draws, coverage)
        )
        bounds = unbounded_where_far(bounds)
    ends = np.where(unknown[:, None], [-np.inf, np.inf], np.stack(bounds, 1))
    return xr.Dataset(
        {
            "estimate": ("contrast", estimate),
            "interval": (("contrast", "bound"), ends),
        },
        {"contrast": titles, "bound": ["lower", "upper"]},
    )


def _read(contrasts: Any, labels: list[str], width: int) -> tuple[list[Any], np.ndarray]:
    """Each contrast's name, and its weights as a row."""
    contrasts = as_pandas(contrasts)
    if isinstance(contrasts, pd.DataFrame):
        named = list(contrasts.iterrows())
    elif isinstance(contrasts, Mapping) and not all(map(np.isscalar, contrasts.values())):
        named = list(contrasts.items())
    elif isinstance(contrasts, Mapping | pd.Series) or all(
        map(np.isscalar, np.atleast_1d(contrasts))
    ):
        named = [(0, contrasts)]
    else:
        named = list(enumerate(contrasts))
    weights = np.zeros((len(named), len(labels)))
    for row, (title, given) in zip(weights, named):
        if isinstance(given := as_pandas(given), Mapping | pd.Series):
            row[positions(given.keys(), labels)] = [weight for _, weight in given.items()]
        elif np.shape(given) == (width,):
            row[:width] = given
        else:
            raise ValueError(
                f"Contrast {title!r} needs {width} weights, for {listing(labels[:width])}. Or name "
                "them, as in {'a - b': {'a': 1, 'b': -1}}."
            )
    if not (named and weights.any(axis=1).all() and np.isfinite(weights).all()):
        raise ValueError("Each contrast needs finite weights, of which at least one is not zero.")
    return [title for title, _ in named], weights
