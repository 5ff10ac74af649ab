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
from ..design.moments import stack_statistics, unstack_statistics
from ..design.scaling import Options
from ..design.statistics import SufficientStats
from ..reference import Reference
from ..reference.linear import least_squares
from ..reference.wide import double_selection, sparse_pilot
from ..regression import Regression
from ..traces.containers import Groups
from ..traces.layout import coordinate, own_dims


def migrate(groups: Groups, name: str) -> tuple[Groups, list[Reference]]:
    record, posterior, datasets = groups[name], groups["posterior"], dict(groups.datasets)
    old, references = json.loads(record.attrs["specification"]), []
    layout, sources = old["layout"], [column[1] for column in old["coding"]["columns"]]
    names = [*layout["coefficients"], *filter(None, [layout["intercept"]])]
    specification = {
        **layout,
        **{
            key: old[key] for key in ("coding", "parameters", "shift", "per_outcome", "extra_terms")
        },
        **{key: old[key] for key in ("response", "needs_model")},
        "unpenalised": [],
        "followers": [],
        "terms": sources,
        "family": old["family_name"],
        "link": None,
        "draws_alone": None,
        "index_holds_labels": None,
        "reference_levels": {
            source: levels[0]
            for source, levels in old["coding"]["levels"].items()
            if len(levels) > 1 and source in sources
        },
    }
    if len(layout["coefficients"]) > 1:
        owners = [n for n in layout["coefficients"] for _ in range(posterior[n][0, 0].size)]
        specification["terms"] = [
            o if own_dims(posterior, o) == [f"{o}_dim"] else s for o, s in zip(owners, sources)
        ]
    columns = [column[0] for column in old["coding"]["columns"]]
    labels = {
        n: {d: _saved_order(coordinate(posterior, d), columns) for d in own_dims(posterior, n)}
        for n in names
    }
    attrs = {"specification": json.dumps(specification), "labels": json.dumps(labels)}
    if "settings" in record.attrs:
        settings = json.loads(record.attrs["settings"])
        stats = [
            _weighted(s, *block[:2])
            for s, block in zip(unstack_statistics(groups["sufficient_stats"]), settings["blocks"])
        ]
        datasets["sufficient_stats"] = stack_statistics(stats)
        blocks = [
            {
                "centre": centre,
                "absorbed": 0,
                "intercept_column": None if column is None else [column, float(s.mean[column])],
            }
            for s, (_, centre, column) in zip(stats, settings["blocks"])
        ]
        settings |= {"blocks": blocks, "wide": "debiased_posterior" in groups, "terms": None}
        attrs["settings"] = json.dumps(settings)
        if _has_reference(old, settings, stats):
            references = [_reference(stats[0], blocks[0])]
        noise = record["sigma"] / np.sqrt([s.n for s in stats]).reshape(record["sigma"].shape)
        record = record.assign(noise=noise, inflation=xr.ones_like(record["scaled_lam"]))
    return replace(groups, datasets=datasets | {name: record.assign_attrs(attrs)}), references


def _saved_order(found: list[str], columns: list[str]) -> list[str]:
    """Format 1 kept no labels, but those of a vector were X's column names or a numbering."""
    return columns if set(found) <= set(columns) else found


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
