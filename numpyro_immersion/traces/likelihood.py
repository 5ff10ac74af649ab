"""Settle a trace's likelihood: its family, its parameters, and whether we can reproduce it."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import xarray as xr

from ..design.families import FAMILIES, GAUSSIAN, STUDENT_T, Family, as_family
from ..errors import caution, listing
from .consistency import (
    DECISIVE,
    LIMIT,
    Fit,
    centred,
    fits_once_standardised,
    is_contradicted,
    stored_log_likelihood,
)
from .containers import Groups
from .inputs import Inputs
from .layout import per_block
from .matching import find_variable, scalar_names
from .specification import Rows, Specification

USUAL_NAMES = {
    "sigma": ("sigma_y", "sigma_obs", "y_sigma", "obs_sigma", "sigma", "noise", "sd", "scale", "s"),
    "nu": ("nu", "df", "dof", "y_nu"),
    "alpha": ("alpha", "y_alpha", "phi", "concentration", "dispersion"),
}
NAME_THE_FAMILY = f"Pass family= as one of {listing(FAMILIES)}; no others are supported."
# How many scalars are tried as the intercept or as sigma.
MOST_SPARE = 10
# The deviance of half a standard error in the level: a smaller gain from centring is chance.
NOTICEABLE = 0.25


def _positive_scalars(posterior: xr.Dataset, block_dim: str | None) -> list[str]:
    names = scalar_names(posterior, block_dim)
    return [name for name in names if (per_block(posterior, name) > 0).all()]


def with_family(
    specification: Specification, family: Family, inputs: Inputs, posterior: xr.Dataset
) -> Specification:
    layout, given = specification.layout, dict(inputs.family_parameters or {})
    for role, source in given.items():
        scalars = _positive_scalars(posterior, layout.block_dim)
        is_valid = source in scalars if isinstance(source, str) else 0 < source < np.inf
        if role not in USUAL_NAMES or not is_valid:
            raise ValueError(
                f"family_parameters maps {listing(USUAL_NAMES)} to a positive number or to one of "
                f"the variables {listing(scalars)}; got {role!r}: {source!r}."
            )
    parameters: dict[str, str | float] = {}
    for role in sorted(set(family.parameters) & set(USUAL_NAMES)):
        found = find_variable(posterior, USUAL_NAMES[role], layout.names, layout.block_dim)
        if role in given:
            parameters[role] = name if isinstance(name := given[role], str) else float(name)
        elif found and (per_block(posterior, found) > 0).all():
            parameters[role] = found
    return replace(specification, family_name=family.name, parameters=parameters)


def _continuous_families(
    specification: Specification, inputs: Inputs, posterior: xr.Dataset
) -> list[Family]:
    """The Student-t comes first if the trace has degrees of freedom."""
    heavy = with_family(specification, STUDENT_T, inputs, posterior)
    return [STUDENT_T, GAUSSIAN] if "nu" in heavy.parameters else [GAUSSIAN]


def without_response(
    specification: Specification, inputs: Inputs, posterior: xr.Dataset
) -> Specification:
    if inputs.family:
        return with_family(specification, as_family(inputs.family), inputs, posterior)
    family = _continuous_families(specification, inputs, posterior)[0]
    reading = with_family(specification, family, inputs, posterior)
    if "sigma" not in reading.parameters:
        raise ValueError(f"With no y and no sigma, the likelihood is unknown. {NAME_THE_FAMILY}")
    return reading


def against_response(
    specification: Specification, inputs: Inputs, groups: Groups, rows: Rows, others: list[str]
) -> tuple[Specification, Rows, bool]:
    """The reading that fits y, its rows, and whether those rows give the whole linear predictor.

    `others` are the posterior's variables that might be further terms, such as random effects.
    """
    posterior = groups["posterior"]
    families = _possible_families(specification, inputs, posterior, rows)
    stored = stored_log_likelihood(groups, specification.response, rows)
    for family in families if stored is not None else []:
        for _, reading in _readings(specification, family, inputs, posterior, rows, []):
            for fit in _with_each_sigma(reading, inputs):
                if stored is not None and fit.reproduces(stored):
                    return fit.specification, fit.rows, True

    readings = _readings(specification, families[0], inputs, posterior, rows, others)
    fit = min(readings, key=lambda reading: reading[0] + reading[1].misfit)[1]
    if (not others and abs(fit.noise_excess() or 0) > LIMIT) or "sigma" not in fit.given:
        fit = next(filter(Fit.shows_its_noise, _with_each_sigma(fit, inputs)), fit)
    if families[-1].discrete and not inputs.family and not _is_plainly_continuous(fit, others):
        raise ValueError(
            f"y holds only {'zeros and ones' if fit.y.max() <= 1 else 'counts'}, and the trace "
            f"does not show which likelihood it has. {NAME_THE_FAMILY}"
        )
    if is_contradicted(fit, bool(others)):
        raise ValueError(_mismatch(fit))
    if fit.specification.family.discrete:
        fit.specification.require(fit.given)
    excess = fit.noise_excess() or 0
    if not others and (stored is not None or excess > LIMIT):
        evidence = "its log_likelihood" if stored is not None else "its sigma"
        problem = f"A {fit.specification.family_name} likelihood does not reproduce {evidence}."
        if not inputs.family:
            raise ValueError(
                f"The trace's likelihood was not recognised. {problem} {NAME_THE_FAMILY}"
            )
        caution(f"Check the trace's link, weights, offset and family_parameters. {problem}")
    found = fit.specification
    if excess < -LIMIT and (fit.noise_ratio or 0) < 0.5 and "sigma" not in inputs.parameter_roles:
        # Far larger than the residuals: a variance, or the scale of a prior.
        found = replace(
            found, parameters={k: v for k, v in found.parameters.items() if k != "sigma"}
        )
    return found, fit.rows, stored is None and not others


def _possible_families(
    specification: Specification, inputs: Inputs, posterior: xr.Dataset, rows: Rows
) -> list[Family]:
    y = rows.y
    assert y is not None
    if inputs.family:
        family = as_family(inputs.family)
        trials = {} if rows.trials is None else {"trials": rows.trials}
        if "trials" in family.parameters:
            replace(specification, family_name=family.name).require(trials)
        elif trials:
            raise ValueError(f"The {family.name} family has no trials. Pass family='binomial'.")
        family.check_response(y, trials)
        return [family]
    if rows.trials is not None:
        return _possible_families(
            specification, replace(inputs, family="binomial"), posterior, rows
        )
    families = _continuous_families(specification, inputs, posterior)
    if (y >= 0).all() and (y == y.round()).all():
        names = ["bernoulli"] * bool(y.max() <= 1) + ["poisson", "negative_binomial"]
        families += [FAMILIES[name] for name in names]
    return families


def _readings(
    specification: Specification,
    family: Family,
    inputs: Inputs,
    posterior: xr.Dataset,
    rows: Rows,
    others: list[str],
) -> Iterator[tuple[float, Fit]]:
    """Each possible intercept, with X as given and centred; and a handicap for the unlikely."""
    layout = specification.layout
    handicaps = {layout.intercept: 0.0}
    is_settled = inputs.intercept not in (None, True) or layout.intercept in (
        "intercept",
        "Intercept",
    )
    if not is_settled and not others:
        taken = [*layout.names, *inputs.parameter_names, *USUAL_NAMES["sigma"]]
        spare = [n for n in scalar_names(posterior, layout.block_dim) if n not in taken]
        for name in [*spare[:MOST_SPARE], None]:
            is_likely = name and not layout.intercept and _is_like_an_intercept(posterior, name)
            handicaps.setdefault(name, 0.0 if is_likely else DECISIVE)
    for name, handicap in handicaps.items():
        reading = replace(specification, layout=replace(layout, intercept=name))
        fit = Fit(with_family(reading, family, inputs, posterior), posterior, rows)
        yield handicap, fit
        # Under terms that we cannot see, the level says little; with no intercept, nothing.
        if (name or not others) and (shifted := centred(fit)):
            yield handicap + (DECISIVE if others or not name else NOTICEABLE), shifted


def _is_like_an_intercept(posterior: xr.Dataset, name: str) -> bool:
    """A small scale parameter may also improve the fit a little, but it never changes sign."""
    return bool((per_block(posterior, name) < 0).any())


def _with_each_sigma(fit: Fit, inputs: Inputs) -> Iterator[Fit]:
    yield fit
    specification = fit.specification
    if "sigma" in fit.family.parameters and "sigma" not in inputs.parameter_roles:
        scalars = _positive_scalars(fit.posterior, specification.layout.block_dim)
        for name in [name for name in scalars if name not in specification.variables][:MOST_SPARE]:
            parameters = specification.parameters | {"sigma": name}
            yield Fit(replace(specification, parameters=parameters), fit.posterior, fit.rows)


def _is_plainly_continuous(fit: Fit, others: list[str]) -> bool:
    """Whether whole numbers were modelled as continuous, as weights in grams might be."""
    if fit.family.discrete or (fit.shows_its_noise() and fit.overshoot() < LIMIT):
        return True
    # No link function leaves the linear predictor of large counts near the counts themselves.
    near = abs(fit.residuals.mean()) < fit.y.mean() / 2
    return bool(fit.y.mean() > 20 and (near or ("sigma" in fit.given and not others)))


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
