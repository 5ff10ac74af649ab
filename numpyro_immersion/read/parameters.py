"""Find where a program gets its family's own parameters, such as sigma."""

from typing import NamedTuple

import numpy as np
import xarray as xr

from ..design.limits import check_entries
from ..families.links import LINKS
from ..regression import Parameter
from ..traces.containers import SAMPLE_DIMS, saved_name
from ..traces.layout import draw_count, spread_draws
from .base import CHECKED_DRAWS, scalar_parameter
from .predictor import Predictor
from .probe import Probe
from .program import site_values

# The most directions in which a parameter with predictors of its own is followed.
MOST_DIRECTIONS = 32
# On the scale of a link, this much is rounding.
ROUNDING = 1e-5


class Parameters(NamedTuple):
    sources: dict[str, str | float]  # of those that new rows can take without the model
    values: dict[str, Parameter]
    posterior: xr.Dataset  # with any scalar that is no site, such as the sigma of a precision


def find_parameters(probe: Probe, posterior: xr.Dataset, predictor: Predictor) -> Parameters:
    sources: dict[str, str | float] = {}
    parameters = {}
    for role, link in probe.family.parameters.items():
        values = LINKS[link].forward(probe.law.given[role])
        source = _find_source(probe, posterior, predictor, link, values)
        if source is None:
            check_entries(draw_count(posterior), values.shape[1], "rows", 2)
            every = probe.program(site_values(posterior), predictor.layout.names, None, [role])[
                role
            ]
            if not _is_fixed(values - values[:, :1]):
                parameters[role] = _with_predictors(link, LINKS[link].forward(every))
                continue
            source = saved_name(f"{probe.program.response}_{role}")
            draws = every[:, 0].reshape([posterior.sizes[dim] for dim in SAMPLE_DIMS]).copy()
            posterior = posterior.assign({source: (SAMPLE_DIMS, draws)})
        parameter = scalar_parameter(link, posterior, source, predictor.block)
        pattern = _gap(values, parameter, posterior)[0]
        is_plain = abs(pattern).max() < ROUNDING
        if not is_plain:
            parameter = parameter._replace(offset=parameter.offset + pattern)
        # In a quadratic loss, a pattern over the rows is what weights= gives new ones.
        if is_plain or (probe.family.quadratic and role == "sigma" and np.ptp(pattern) > ROUNDING):
            sources[role] = source
        parameters[role] = parameter
    return Parameters(sources, parameters, posterior)


def _is_fixed(values: np.ndarray) -> bool:
    return bool(np.ptp(values, axis=0).max() < ROUNDING)


def _gap(values: np.ndarray, parameter: Parameter, posterior: xr.Dataset) -> np.ndarray:
    draws = parameter.draws[spread_draws(posterior, CHECKED_DRAWS)]
    return values - draws @ parameter.design.T - parameter.offset


def _find_source(
    probe: Probe, posterior: xr.Dataset, predictor: Predictor, link: str, values: np.ndarray
) -> str | float | None:
    """The site or the number that gives these values, apart from a fixed pattern over the rows."""
    sizes, highest = (1, predictor.layout.blocks(posterior)), 1 if link == "logit" else np.inf
    misses = {}
    for name in [name for name in probe.sites if probe.size(name) in sizes]:
        if ((posterior[name].values > 0) & (posterior[name].values < highest)).all():
            gap = _gap(values, scalar_parameter(link, posterior, name, predictor.block), posterior)
            if _is_fixed(gap):
                misses[name] = abs(gap).max()
    if misses:
        return min(misses, key=misses.__getitem__)
    if _is_fixed(values):
        return float(LINKS[link].inverse(values[0, 0] * (np.ptp(values[0]) < ROUNDING)))
    return None


def _with_predictors(link: str, values: np.ndarray) -> Parameter:
    """A parameter that differs by row and by draw. Its draws span its design."""
    offset = values.mean(axis=0)
    some = values[:: -(-len(values) // 256)]
    _, sizes, vectors = np.linalg.svd(some - offset, full_matrices=False)
    design = vectors[sizes > ROUNDING * sizes[0]][:MOST_DIRECTIONS].T * np.sqrt(len(offset))
    return Parameter(link, (values - offset) @ design / len(offset), design, offset)
