"""From the scores of each data set to averages with Monte Carlo errors."""

from collections.abc import Mapping, Sequence

import numpy as np
import xarray as xr

from ..errors import listing
from .scoring import MEASURES, Record, blank_score
from .settings import Setting

SUBSETS = ("all", "signals", "zeros")

type Estimate = tuple[np.ndarray, np.ndarray]  # a value and its Monte Carlo error


def ratio(top: np.ndarray, bottom: np.ndarray) -> Estimate:
    """The ratio of two sums over data sets, which are the first axis and are independent."""
    used = np.count_nonzero(bottom, axis=0)
    with np.errstate(invalid="ignore", divide="ignore"):
        total = bottom.sum(axis=0)
        value = top.sum(axis=0) / total
        squares = ((top - value * bottom) ** 2).sum(axis=0)
        return value, np.where(used > 1, np.sqrt(squares * used / (used - 1)) / total, np.nan)


def average(values: np.ndarray) -> Estimate:
    """The mean over data sets of the values that are not missing."""
    present = ~np.isnan(values)
    return ratio(np.where(present, values, 0), present)


def _by_subset(values: np.ndarray, present: np.ndarray, signal: np.ndarray) -> np.ndarray:
    """Each data set's sum within each subset."""
    masks = np.ones_like(signal), signal, ~signal
    return np.stack([np.where(present & mask, values, 0).sum(axis=1) for mask in masks], axis=1)


def _measure(
    values: np.ndarray, signal: np.ndarray, reference: np.ndarray | None
) -> dict[str, tuple[tuple[str, ...], Estimate]]:
    """`values` is (data sets, measures, coefficients); `reference` holds lengths."""
    found: dict[str, tuple[tuple[str, ...], Estimate]] = {}
    named = dict(zip(MEASURES, values.swapaxes(0, 1)))
    for name, scores in named.items():
        present = ~np.isnan(scores)
        found[name] = ("coefficient",), average(scores)
        sums = _by_subset(scores, present, signal), _by_subset(present, present, signal)
        found[f"mean_{name}"] = ("subset",), ratio(*sums)
    if reference is not None:
        paired = ~np.isnan(named["length"] + reference)
        sums = _by_subset(named["length"], paired, signal), _by_subset(reference, paired, signal)
        found["relative_length"] = ("subset",), ratio(*sums)
    chosen = named["selected"]
    false_share = (chosen * ~signal).sum(axis=1) / np.maximum(chosen.sum(axis=1), 1)
    return found | {"false_share": ((), average(false_share))}


def _tally_setting(
    setting: Setting, owners: dict[str, str], records: list[Record], reference: str | None
) -> xr.Dataset:
    blank = blank_score(len(setting.names))
    scores = {
        label: [record[method].scores.get(label, blank) for record in records]
        for label, method in owners.items()
    }
    lengths = None
    if reference is not None:
        lengths = np.array([s.coefficients[MEASURES.index("length")] for s in scores[reference]])
    parts = []
    for label, method in owners.items():
        values, joint, radius = map(np.array, zip(*scores[label]))
        seconds = np.array([record[method].seconds for record in records])
        found = _measure(values, setting.coefficients != 0, lengths)
        for name, each in {"joint_coverage": joint, "radius": radius, "seconds": seconds}.items():
            found[name] = (), average(each)
        part: dict[str, tuple[tuple[str, ...], np.ndarray]] = {}
        for name, (dims, (value, error)) in found.items():
            part |= {name: (dims, value), f"{name}_mcse": (dims, error)}
        timed = seconds[~np.isnan(seconds)]
        part["median_seconds"] = (), np.array(np.median(timed) if timed.size else np.nan)
        part["failures"] = (), np.array(len(seconds) - len(timed))
        parts.append(xr.Dataset(part))
    dataset = xr.concat(parts, "procedure").assign(truth=("coefficient", setting.coefficients))
    return dataset.assign_coords(coefficient=setting.names)


def tally(
    settings: Mapping[str, Setting],
    methods: Sequence[str],
    records: dict[str, list[Record]],
    reference: str | None,
) -> xr.Dataset:
    owners: dict[str, str] = {}  # the method behind each scored output
    for method in methods:
        labels = (k for rows in records.values() for row in rows for k in row[method].scores)
        for label in dict.fromkeys(labels) or [method]:
            if owners.setdefault(label, method) != method:
                raise ValueError(f"Two methods give an output named {label!r}. Rename one.")
    if reference is not None and reference not in owners:
        raise ValueError(f"reference must be one of {listing(owners, 20)}; got {reference!r}.")
    # Settings of different widths share one axis, in the order of their columns.
    names = list(dict.fromkeys(name for setting in settings.values() for name in setting.names))
    parts = [
        _tally_setting(setting, owners, records[name], reference).reindex(coefficient=names)
        for name, setting in settings.items()
    ]
    coords = {"setting": list(settings), "procedure": list(owners), "subset": list(SUBSETS)}
    return xr.concat(parts, "setting").assign_coords(coords)
