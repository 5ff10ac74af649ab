"""Intervals for linear combinations of coefficients."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..errors import listing
from ..traces.result import Result
from .calibration import around, equal_tailed, general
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
            "'general' or 'debiased'."
        )
    # The intercept can be named in a contrast, but has no place in an array of weights.
    every = list(dict.fromkeys([*names, *result.layout.names]))
    titles, weights = _read(contrasts, result.labels(every), len(result.labels(names)))
    estimate = result.estimate(every) @ weights.T + 0.0
    draws = (result.draws if calibration == "none" else result.reference)(every) @ weights.T
    if calibration == "general":
        bounds = general(estimate, draws, coverage, result.settings["jumps"])
    elif calibration == "none":
        bounds = around(estimate, draws, coverage)
    else:
        bounds = equal_tailed(draws, coverage)
    return xr.Dataset(
        {
            "estimate": ("contrast", estimate),
            "interval": (("contrast", "bound"), np.stack(bounds, 1)),
        },
        {"contrast": titles, "bound": ["lower", "upper"]},
    )


def _read(contrasts: Any, labels: list[str], width: int) -> tuple[list[Any], np.ndarray]:
    """Each contrast's name, and its weights as a row."""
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
        if isinstance(given, Mapping | pd.Series):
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
