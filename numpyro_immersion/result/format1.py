"""Read a trace in format 1, by rewriting its record as format 2 has it.

Its draws are kept as they are, and so is its `selection` group, which is at a second lam. Where its
statistics are those of a Gaussian model's X and y, they give it a reference.
"""

import json
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from ..coordinates import Coordinates
from ..design.coding import Coding
from ..design.moments import stack_statistics, unstack_statistics
from ..design.scaling import Options
from ..design.statistics import SufficientStats
from ..reference import Reference
from ..reference.linear import least_squares
from ..reference.wide import double_selection, sparse_pilot
from ..regression import Regression
from ..traces.containers import Groups
from ..traces.layout import coordinate, own_dims, size
from .names import IMMERSION, STATISTICS

UNCHANGED = (
    "coding",
    "parameters",
    "shift",
    "per_outcome",
    "extra_terms",
    "response",
    "needs_model",
)


def migrate(groups: Groups, name: str) -> tuple[Groups, list[Reference]]:
    """`name` is the group that holds the record."""
    record, posterior = groups[name], groups["posterior"]
    old = json.loads(record.attrs["specification"])
    record = record.assign_attrs(
        specification=json.dumps(_specification(old, posterior)),
        labels=json.dumps(_labels(old, posterior)),
    )
    if name != IMMERSION:
        return replace(groups, datasets=groups.datasets | {name: record}), []
    settings = json.loads(record.attrs["settings"])
    stats, blocks = [], []
    for own, (gain, centre, column) in zip(
        unstack_statistics(groups[STATISTICS]), settings["blocks"]
    ):
        stats.append(_weighted(own, gain, centre))
        intercept = None if column is None else [column, float(own.mean[column])]
        blocks.append({"centre": centre, "absorbed": 0, "intercept_column": intercept})
    settings |= {"blocks": blocks, "wide": "debiased_posterior" in groups, "terms": None}
    rows = np.reshape([own.n for own in stats], record["sigma"].shape)
    record = record.assign(
        noise=record["sigma"] / np.sqrt(rows), inflation=xr.ones_like(record["scaled_lam"])
    ).assign_attrs(settings=json.dumps(settings))
    datasets = groups.datasets | {name: record, STATISTICS: stack_statistics(stats)}
    references = [_reference(stats[0], blocks[0])] if _has_reference(old, settings, stats) else []
    return replace(groups, datasets=datasets), references


def _specification(old: dict[str, Any], posterior: xr.Dataset) -> dict[str, Any]:
    coding, coefficients = Coding.from_json(old["coding"]), old["layout"]["coefficients"]
    terms = coding.sources
    if len(coefficients) > 1:
        # Bambi has a variable for each term.
        owners = [name for name in coefficients for _ in range(size(posterior, [name]))]
        terms = [
            owner if own_dims(posterior, owner) == [f"{owner}_dim"] else source
            for owner, source in zip(owners, terms)
        ]
    return {
        **old["layout"],
        **{key: old[key] for key in UNCHANGED},
        "unpenalised": [],
        "followers": [],
        "terms": terms,
        "family": old["family_name"],
        "link": None,
        "draws_alone": None,
        "index_holds_labels": None,
        "reference_levels": coding.reference_levels,
    }


def _labels(old: dict[str, Any], posterior: xr.Dataset) -> dict[str, dict[str, list[str]]]:
    """Format 1 kept no labels, but those of its one vector were X's column names or a numbering."""
    layout, columns = old["layout"], Coding.from_json(old["coding"]).names
    numbers = [str(number) for number in range(len(columns) + 1)]

    def saved(dim: str) -> list[str]:
        found = coordinate(posterior, dim)
        is_whole = dim != layout["block_dim"] and len(layout["coefficients"]) == 1
        for order in columns, numbers[:-1], numbers[1:]:
            if set(found) <= set(order):
                return order if is_whole else [label for label in order if label in found]
        return found

    names = [*layout["coefficients"], *filter(None, [layout["intercept"]])]
    return {name: {dim: saved(dim) for dim in own_dims(posterior, name)} for name in names}


def _weighted(stats: SufficientStats, gain: float, centre: bool) -> SufficientStats:
    """Format 1 kept the mean Fisher weight apart from the cross-products."""
    matrix = stats.matrix * (np.sqrt(gain) if stats.factored else gain)
    return replace(stats, matrix=matrix, mean=stats.mean * (1 if centre else np.sqrt(gain)))


def _has_reference(
    old: dict[str, Any], settings: dict[str, Any], stats: list[SufficientStats]
) -> bool:
    """Robust draws were right where equal variances are not, so they are left to speak."""
    is_plain = old["family_name"] == "gaussian" and old["extra_terms"] in (None, "an offset")
    has_y = all(s.matrix[:, -1].any() for s in stats) and bool(
        old["response"] or settings["sampler"] or not old["extra_terms"]
    )
    return bool(
        is_plain and len(stats) == 1 and has_y and not (settings["sampler"] or {}).get("robust")
    )


def _reference(own: SufficientStats, block: dict[str, Any]) -> Reference:
    p, column = len(own.names), block["intercept_column"]
    free = np.zeros((1, int(block["centre"])))
    regression = Regression(
        own.coding,
        np.zeros((1, p)),
        free,
        np.zeros(p),
        stats=own,
        intercept_column=column and tuple(column),
    )
    coordinates = Coordinates(regression, Options())
    scaling = coordinates.scaling
    found = (
        double_selection(coordinates, sparse_pilot(scaling))
        if scaling.wide
        else least_squares(coordinates)
    )
    return found.with_intercept_column(regression.intercept_column)
