"""Give a trace the record that reports read, without touching its draws."""

import json
from dataclasses import replace

import xarray as xr

from ..design.tables import TableLike
from .containers import Groups, Trace, unpack
from .fitted import FIT, FORMAT_VERSION
from .inputs import Inputs
from .reading import read_regression
from .result import IMMERSION


def adopted(trace: Trace, X: TableLike, y: TableLike) -> Groups:
    """Any regression trace, checked against X and y if this library did not make it."""
    groups = unpack(trace)
    if IMMERSION in groups or FIT in groups:
        return groups
    specification = read_regression(groups, Inputs(X, y)).specification
    attrs = {
        "format_version": FORMAT_VERSION,
        "method": "posterior",
        "specification": json.dumps(specification.to_json()),
    }
    return replace(groups, datasets=groups.datasets | {FIT: xr.Dataset(attrs=attrs)})


def renamed(trace: Trace, method: str) -> Trace:
    """One of the library's own traces, under the name of another method with the same draws."""
    groups = unpack(trace)
    fit = groups[FIT].assign_attrs(method=method)
    return replace(groups, datasets=groups.datasets | {FIT: fit}).pack()
