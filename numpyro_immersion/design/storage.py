"""Sufficient statistics as a dataset that netCDF can hold."""

import json
from collections.abc import Sequence

import numpy as np
import xarray as xr

from .coding import Coding
from .statistics import SufficientStats


def stack_statistics(parts: Sequence[SufficientStats]) -> xr.Dataset:
    """Statistics of the same columns, along the dimension `part`. Their folds are left out."""
    factored = len(parts) == 1 and parts[0].factored
    matrices = [part.matrix if factored else part.cross_products for part in parts]
    variables = {
        "n": ("part", [part.n for part in parts]),
        "weight": ("part", [float(part.weight) for part in parts]),
        "mean": (("part", "column"), np.stack([part.mean for part in parts])),
        "matrix": (("part", "row", "column"), np.stack(matrices)),
    }
    attrs = {"factored": int(factored), "coding": json.dumps(parts[0].coding.to_json())}
    return xr.Dataset(variables, attrs=attrs)


def unstack_statistics(dataset: xr.Dataset) -> list[SufficientStats]:
    coding = Coding.from_json(json.loads(dataset.attrs["coding"]))
    fields = (dataset.variables[name].values for name in ("n", "weight", "mean", "matrix"))
    return [
        SufficientStats(
            int(n), float(weight), mean, matrix, coding, bool(dataset.attrs["factored"])
        )
        for n, weight, mean, matrix in zip(*fields)
    ]
