"""Where a NumPyro likelihood's sigma, nu and alpha come from."""

from dataclasses import replace

import numpy as np
import xarray as xr

from ..design.limits import check_entries
from .consistency import checked_draws
from .containers import SAMPLE_DIMS
from .layout import Layout, per_block
from .matching import scalar_names
from .numpyro_design import Probe, is_close
from .numpyro_program import Arrays, site_values
from .specification import Rows, Specification, by_row


def read_parameters(
    probe: Probe, specification: Specification, rows: Rows, moved: list[Arrays]
) -> tuple[Specification, Rows, xr.Dataset]:
    """Each is a number or a variable, and sigma may be divided by the roots of fixed weights.

    `moved` holds the model's outputs at other coefficients. A parameter that is no site, such as
    the sigma of a precision, is added to the posterior.
    """
    posterior, layout = probe.posterior, specification.layout
    parameters: dict[str, str | float] = {}
    for role in specification.family.parameters:
        values, own = moved[0][role], f"{specification.response}_{role}"
        source, pattern = _factorise(values, _bases(posterior, layout, rows), own)
        if role == "trials":
            is_fixed = (values == values[0]).all()
        else:
            is_fixed = pattern is not None and (role == "sigma" or is_close(pattern, 1, 1e-5))
        if not is_fixed or not all(is_close(values, outputs[role]) for outputs in moved):
            raise ValueError(
                f"Distributional models are not supported: {role} depends on the coefficients, or "
                "differs between rows in a way that the projection would weigh wrongly."
            )
        if role == "trials":
            rows = rows._replace(trials=values[0])
            continue
        if pattern is not None and not is_close(pattern, 1, 1e-5):
            rows = rows._replace(weights=pattern**-2.0)
        if source == own and own not in posterior:
            shape = [posterior.sizes[dim] for dim in SAMPLE_DIMS]
            check_entries(shape[0] * shape[1], len(rows.X), "rows", 1)
            column = probe.program(site_values(posterior), [role], layout.names)[role][:, 0]
            posterior = posterior.assign({own: (SAMPLE_DIMS, column.reshape(shape).copy())})
        parameters[role] = source
    return replace(specification, parameters=parameters), rows, posterior


def _bases(posterior: xr.Dataset, layout: Layout, rows: Rows) -> Arrays:
    """The positive scalars, as (checked draws, 1 or rows)."""
    scalars = {n: per_block(posterior, n) for n in scalar_names(posterior, layout.block_dim)}
    draws = checked_draws(posterior)
    return {name: by_row(a[draws], rows) for name, a in scalars.items() if (a > 0).all()}


def _factorise(
    values: np.ndarray, bases: Arrays, own: str
) -> tuple[str | float, np.ndarray | None]:
    """(draws, rows) as a number or a variable, times a fixed factor by row if there is one."""
    is_even = np.allclose(values, values[:, :1], 1e-9, 0)
    if np.allclose(values, values[0], 1e-9, 0):
        number = float(values[0, 0]) if is_even else 1.0
        return number, values[0] / number
    ratios = {name: values / base for name, base in bases.items()}
    fixed = {name: r[0] for name, r in ratios.items() if np.allclose(r, r[0], 1e-5, 0)}
    for name, pattern in fixed.items():
        if is_close(pattern, 1, 1e-5):
            return name, pattern
    if fixed and not is_even:
        return next(iter(fixed.items()))
    ratio = values / values[:, :1]
    return own, ratio[0] if np.allclose(ratio, ratio[0], 1e-5, 0) else None
