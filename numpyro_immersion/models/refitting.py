"""Put other draws, of a fit to other rows or responses, in the place of a trace's own."""

import json
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ..design.labels import positions
from ..errors import listing
from ..read import Reading
from ..read.base import regressions_of, scalar_parameter
from ..regression import Regression
from ..result import FIT
from ..traces.containers import Groups, Trace, unpack
from ..traces.layout import by_draw, coordinate, draw_count, is_labelled, own_dims
from .exact import sample_conjugate
from .glm import sample_glm


def resample(regression: Regression, options: dict[str, Any], draws: int, seed: int) -> Trace:
    """Run one of the library's samplers on these rows, with the options that a trace recorded."""
    rows, sigma = regression.rows, regression.parameters.get("sigma")
    assert rows is not None and rows.y is not None
    run: dict[str, Any] = {"draws": draws, "chains": 1, "seed": seed}
    if "family" in options:
        offset = rows.offset if np.ndim(rows.offset) else None
        return sample_glm(
            rows.X, rows.y, offset=offset, trials=rows.data.get("trials"), **run | options
        )
    weights = np.exp(-2 * sigma.offset) if sigma and len(sigma.offset) > 1 else None
    return sample_conjugate(rows.X, rows.y, weights=weights, **run | options)


def own_sampler(reading: Reading) -> Callable[[np.ndarray], Trace] | None:
    """From a mask of the rows to a new fit, if the trace is from one of the library's samplers."""
    options = (
        json.loads(reading.groups[FIT].attrs.get("sampler", "null"))
        if FIT in reading.groups
        else None
    )
    regression = reading.regressions[0]
    if options is None or regression.rows is None:
        return None
    own = slice(None) if regression.rows.positions is None else regression.rows.positions[0]
    draws = min(draw_count(reading.posterior), 1000)
    return lambda mask: resample(regression.take(np.flatnonzero(mask[own])), options, draws, 0)


def with_draws(reading: Reading, trace: Trace, y: np.ndarray | None = None) -> Reading:
    """The same regression, with the draws of another trace and perhaps another y."""
    posterior, old = unpack(trace)["posterior"], reading.posterior
    specification = reading.specification
    regression, layout = reading.regressions[0], specification.layout
    assert regression.rows is not None
    if missing := [name for name in layout.names if name not in posterior]:
        raise ValueError(
            f"The refitted trace lacks {listing(missing)}. It must be of the same model."
        )
    for name in (name for name in (*layout.names, *layout.followers) if name in posterior):
        for dim, before in zip(own_dims(posterior, name), own_dims(old, name)):
            labels, order = coordinate(old, before), np.arange(old.sizes[before])
            if is_labelled(posterior, dim) and is_labelled(old, before):
                order = positions(labels, coordinate(posterior, dim), dim)
            if (order < 0).any() or posterior.sizes[dim] != len(order):
                raise ValueError(
                    f"The refitted trace has other levels of {name!r}. Choose folds that leave "
                    "every level in."
                )
            posterior = posterior.isel({dim: order}).assign_coords(
                {dim: old[before].values if before in old.coords else order}
            )
    parameters = {}
    for role, parameter in regression.parameters.items():
        source = specification.parameters.get(role)
        if isinstance(source, str) and source in posterior:
            parameters[role] = scalar_parameter(parameter.link, posterior, source)._replace(
                offset=parameter.offset
            )
        else:
            parameters[role] = parameter._replace(
                draws=np.tile(parameter.draws.mean(axis=0), (len(by_draw(posterior, [])), 1))
            )
    rows = regression.rows if y is None else replace(regression.rows, y=y)
    if regression.intercept_column:
        rows = replace(rows, free=rows.free[:, :0])
    regressions = regressions_of(specification, posterior, rows, parameters)
    return replace(
        reading, groups=Groups({"posterior": posterior}), regressions=regressions, derived=[]
    )
