"""Settle a trace's likelihood: its family, its parameters, and whether we can reproduce it."""

from dataclasses import replace

import numpy as np
import xarray as xr

from ..design.families import FAMILIES, Family, as_family
from ..errors import caution, listing
from .consistency import Fit, best_reading, checked_draws, fits_once_standardised, is_contradicted
from .containers import Groups
from .inputs import Inputs
from .layout import flatten
from .matching import find_variable, scalar_names
from .specification import Rows, Specification

USUAL_NAMES = {
    "sigma": ("sigma_y", "sigma_obs", "y_sigma", "obs_sigma", "sigma", "noise", "sd", "scale", "s"),
    "nu": ("nu", "df", "dof", "y_nu"),
    "alpha": ("alpha", "y_alpha", "phi", "concentration", "dispersion"),
}
NAME_THE_FAMILY = f"Pass family= as one of {listing(FAMILIES)}; no others are supported."


def with_family(
    specification: Specification, family: Family, inputs: Inputs, posterior: xr.Dataset
) -> Specification:
    layout, given = specification.layout, dict(inputs.family_parameters or {})
    scalars = scalar_names(posterior, layout.block_dim)
    for role, source in given.items():
        if role not in USUAL_NAMES or not (
            source in scalars if isinstance(source, str) else source > 0
        ):
            raise ValueError(
                f"family_parameters maps {listing(USUAL_NAMES)} to a positive number or to one of "
                f"the variables {listing(scalars)}; got {role!r}: {source!r}."
            )
    parameters: dict[str, str | float] = {}
    for role in set(family.parameters) & set(USUAL_NAMES):
        found = find_variable(posterior, USUAL_NAMES[role], layout.names, layout.block_dim)
        if source := given.get(role, found):
            parameters[role] = source if isinstance(source, str) else float(source)
    return replace(
        specification, family_name=family.name, parameters=dict(sorted(parameters.items()))
    )


def continuous_reading(
    specification: Specification, inputs: Inputs, posterior: xr.Dataset
) -> Specification:
    """The Student-t reading if the trace has degrees of freedom, and else the Gaussian."""
    heavy = with_family(specification, FAMILIES["student_t"], inputs, posterior)
    gaussian = with_family(specification, FAMILIES["gaussian"], inputs, posterior)
    return heavy if "nu" in heavy.parameters else gaussian


def without_response(
    specification: Specification, inputs: Inputs, posterior: xr.Dataset
) -> Specification:
    if inputs.family:
        return with_family(specification, as_family(inputs.family), inputs, posterior)
    reading = continuous_reading(specification, inputs, posterior)
    if "sigma" not in reading.parameters:
        raise ValueError(f"With no y and no sigma, the likelihood is unknown. {NAME_THE_FAMILY}")
    return reading


def against_response(
    specification: Specification,
    inputs: Inputs,
    groups: Groups,
    response: str | None,
    rows: Rows,
    others: list[str],
) -> tuple[Specification, Rows, bool]:
    """The reading that fits y, its rows, and whether those rows give the whole linear predictor.

    `others` are the posterior's variables that might be further terms, such as random effects.
    """
    posterior = groups["posterior"]
    readings = _candidates(specification, inputs, posterior, rows)
    if inputs.from_model:
        return readings[0], rows, True
    fits = [_best_fit(reading, inputs, posterior, rows) for reading in readings]
    stored = _stored_log_likelihood(groups, response, rows)
    for fit in fits if stored is not None else []:
        if stored is not None and fit.reproduces(stored):
            return fit.specification, fit.rows, True
    fit = fits[0]
    if not inputs.family and len(fits) > 1 and not _is_plainly_continuous(fit, others):
        raise ValueError(
            f"y holds only {'zeros and ones' if fit.y.max() <= 1 else 'counts'}, and the trace "
            f"does not show which likelihood it has. {NAME_THE_FAMILY}"
        )
    if is_contradicted(fit, bool(others)):
        raise ValueError(_mismatch(fit))
    unexplained = stored is not None or (fit.noise_excess() or 0) > 4
    if unexplained and not others:
        evidence = "its log_likelihood" if stored is not None else "its sigma"
        problem = f"A {fit.specification.family_name} likelihood does not reproduce {evidence}."
        if not inputs.family:
            raise ValueError(
                f"The trace's likelihood was not recognised. {problem} {NAME_THE_FAMILY}"
            )
        if stored is not None:
            caution(f"Check the trace's link, weights and offset. {problem} It is left out.")
    return fit.specification, fit.rows, stored is None and not others


def _candidates(
    specification: Specification, inputs: Inputs, posterior: xr.Dataset, rows: Rows
) -> list[Specification]:
    y = rows.y
    assert y is not None
    if inputs.family:
        reading = with_family(specification, as_family(inputs.family), inputs, posterior)
        given = reading.parameter_draws(posterior, rows, [0])
        if reading.family.discrete:
            reading.require(given)
        reading.family.check_response(y, given)
        return [reading]
    readings = [continuous_reading(specification, inputs, posterior)]
    if (y >= 0).all() and (y == y.round()).all():
        names = ["bernoulli"] * bool(y.max() <= 1) + ["binomial"] * (rows.trials is not None)
        for name in [*names, "poisson", "negative_binomial"]:
            reading = with_family(specification, FAMILIES[name], inputs, posterior)
            if name != "negative_binomial" or reading.parameters:
                readings.append(reading)
    return readings


def _best_fit(reading: Specification, inputs: Inputs, posterior: xr.Dataset, rows: Rows) -> Fit:
    taken = [*reading.layout.names, *reading.parameters.values()]
    spare = [
        name for name in scalar_names(posterior, reading.layout.block_dim) if name not in taken
    ]
    search = reading.layout.intercept is None and inputs.intercept is not False
    return best_reading(reading, posterior, rows, spare[:10] if search else [])


def _is_plainly_continuous(fit: Fit, others: list[str]) -> bool:
    """Whether whole numbers were modelled as continuous, as weights in grams might be."""
    excess = fit.noise_excess()
    if excess is not None and abs(excess) < 2:
        return True
    # No link function leaves the linear predictor of large counts near the counts themselves.
    near = abs(fit.residuals.mean()) < fit.y.mean() / 2
    return bool(fit.y.mean() > 20 and (near or ("sigma" in fit.given and not others)))


def _stored_log_likelihood(groups: Groups, response: str | None, rows: Rows) -> np.ndarray | None:
    if response not in groups.variables("log_likelihood"):
        return None
    stored, posterior = groups["log_likelihood"], groups["posterior"]
    shape = posterior.sizes["chain"], posterior.sizes["draw"], len(rows.X)
    if stored[response].size != np.prod(shape):
        return None
    chain, draw = np.unravel_index(checked_draws(posterior), shape[:2])
    return flatten(stored, [str(response)])[chain, draw]


def _mismatch(fit: Fit) -> str:
    start = (
        f"This X cannot be the one that the model was fitted with: as a "
        f"{fit.specification.family_name} regression, the draws miss y by {fit.error:.3g} on "
        f"average, where y's own spread is {fit.y.std():.3g}."
    )
    if fits_once_standardised(fit):
        return f"{start} They fit once its columns are standardised: pass that matrix."
    return (
        f"{start} Check the order of X's rows and columns and any transformation of X or y; then "
        "intercept=, offset=, weights= and family=. Or pass the fitted model as model=."
    )
