"""How probable each coefficient, and each model, is."""

from collections.abc import Sequence
from itertools import compress

import numpy as np
import pandas as pd
import xarray as xr

from ..traces.containers import Trace
from ..traces.result import Result


def inclusion_probabilities(
    result: Trace, *, var_names: str | Sequence[str] | None = None, filter_vars: str | None = None
) -> xr.Dataset:
    """The share of draws in which each coefficient is not zero, with the trace's dimensions."""
    reader = Result(result)
    names = reader.names(var_names, filter_vars)
    return reader.labelled(reader.selected(names).mean(axis=(0, 1)), names)


def model_probabilities(
    result: Trace,
    *,
    top: int | None = None,
    var_names: str | Sequence[str] | None = None,
    filter_vars: str | None = None,
) -> pd.DataFrame:
    """The models that the draws visit, most probable first.

    Returns
    -------
    DataFrame
        A data frame of the `top` models (by default all), with the columns `model` (a tuple of the
        labels of its coefficients), `size`, `probability` and `cumulative`.
    """
    if top is not None and top < 1:
        raise ValueError(f"top must be at least 1; got {top}.")
    reader = Result(result)
    names = reader.names(var_names, filter_vars)
    labels = reader.labels(names)
    selected = reader.selected(names).reshape(-1, len(labels))
    packed = np.ascontiguousarray(np.packbits(selected, axis=1))
    keys = packed.view(f"V{packed.shape[1]}").ravel()
    _, first, counts = np.unique(keys, return_index=True, return_counts=True)
    sizes = selected[first].sum(axis=1)
    order = np.lexsort((first, sizes, -counts))[:top]
    return pd.DataFrame(
        {
            "model": [tuple(compress(labels, row)) for row in selected[first[order]].tolist()],
            "size": sizes[order],
            "probability": counts[order] / len(selected),
            "cumulative": counts[order].cumsum() / len(selected),
        }
    )
