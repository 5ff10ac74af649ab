"""Find and confirm the likelihood of a trace that came without its model."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby, product
from typing import NamedTuple

import numpy as np
import xarray as xr

from ..design.scaling import Options, Scaling
from ..design.statistics import summarise_rows
from ..design.tables import Table
from ..errors import listing
from ..families import FAMILIES, GAUSSIAN, Family, as_family
from ..families.zeros import WITH_ZEROS
from ..traces.containers import Groups
from ..traces.layout import by_draw, spread_draws
from ..traces.specification import Specification
from .base import (
    CHECKED_DRAWS,
    DECISIVE,
    Request,
    reproduces,
    stored_log_likelihood,
)
from .confirmation import Verdict, judge, lack_of_mixing, misses_the_signal
from .matching import INTERCEPT_NAMES, find_variable, scalar_names
from .table import TableModel

USUAL_NAMES = {
    "sigma": ("sigma_y", "sigma_obs", "y_sigma", "obs_sigma", "sigma", "noise", "sd", "scale", "s"),
    "nu": ("nu", "df", "dof", "y_nu"),
    "alpha": ("alpha", "y_alpha", "phi", "concentration", "dispersion", "shape"),
    "kappa": ("kappa", "phi", "concentration", "precision"),
    "psi": ("psi",),
}
# The families that are tried when none is named, in this order.
UNNAMED = (
    *(family.name for family in WITH_ZEROS),
    *("student_t", "gaussian", "bernoulli", "binomial", "negative_binomial", "poisson"),
    *("lognormal", "gamma", "beta"),
)
# How many scalars are tried as the intercept, or as the dispersion.
MOST_SPARE = 10
# A link other than the usual one must come this much nearer to the draws.
UNUSUAL_LINK = 0.1
ADVICE = "Pass the fitted model as model=, or leave X out to use the draws alone."


def _families(table: TableModel, request: Request) -> list[Family]:
    given = {} if table.trials is None else {"trials": table.trials}
    if request.family:
        family = as_family(request.family, request.link)
        if family.vector or "lower" in family.data:
            raise ValueError(f"A model of the {family.name} family must be passed as model=.")
        if ("trials" in family.data) != bool(given):
            raise ValueError(
                f"The {family.name} family has no trials. Pass family='binomial'."
                if given
                else f"The {family.name} family needs trials=, the number for each row."
            )
        if table.y is not None:
            family.check_response(table.y, given)
        links = family.links if table.y is not None and not request.link else [family.link]
        return [as_family(family.name, link) for link in links]
    if table.y is None:
        return [as_family("binomial")] if given else [as_family("student_t"), GAUSSIAN]
    kinds = [FAMILIES[name] for name in UNNAMED]
    families = [kind(link) for kind in kinds for link in kind.links if request.link in (None, link)]
    return [
        f
        for f in families
        if ("trials" in f.data) == bool(given) and f.supports(table.y, given).all()
    ]


def parameter_choices(
    specification: Specification, request: Request, posterior: xr.Dataset
) -> Iterator[dict[str, str | float]]:
    """Those that the arguments and the usual names give; then with each other scalar as noise."""
    family, layout, given = (
        specification.family,
        specification.layout,
        request.family_parameters or {},
    )
    assert family is not None
    scalars = [
        n for n in scalar_names(posterior, layout.block_dim) if (by_draw(posterior, [n]) > 0).all()
    ]
    for role, source in given.items():
        if role not in USUAL_NAMES or not (
            source in scalars if isinstance(source, str) else 0 < source < np.inf
        ):
            raise ValueError(
                f"family_parameters maps {listing(USUAL_NAMES)} to a positive number or to one of "
                f"the variables {listing(scalars)}; got {role!r}: {source!r}."
            )
    taken = [*layout.names, *(str(name) for name in posterior if name not in scalars)]
    usual = {
        role: given[role]
        if role in given
        else find_variable(posterior, USUAL_NAMES[role], taken, layout.block_dim)
        for role in family.parameters
    }
    found = {k: v if isinstance(v, str) else float(v) for k, v in usual.items() if v is not None}
    yield found
    if family.dispersion and family.dispersion not in given:
        # Without its intercept, a model's residuals are about as large as that is.
        taken += [name for name in scalars if name.lower() in INTERCEPT_NAMES]
        spare = [name for name in scalars if name not in taken and name not in found.values()]
        yield from (found | {family.dispersion: name} for name in spare[:MOST_SPARE])


def _candidates(
    table: TableModel, family: Family, request: Request, posterior: xr.Dataset
) -> list[TableModel]:
    """Each possible intercept and noise level, with X as given and centred; the usual first."""
    base, layout = replace(table.specification, family=family), table.specification.layout
    intercepts = [layout.intercept]
    shifts: list[list[float] | None] = [None]
    if request.intercept in (None, True) and str(layout.intercept).lower() != "intercept":
        taken = [*layout.names, *(request.family_parameters or {}).values(), *USUAL_NAMES["sigma"]]
        spare = [n for n in scalar_names(posterior, layout.block_dim) if n not in taken]
        intercepts = list(dict.fromkeys([*intercepts, *spare[:MOST_SPARE], None]))
    if isinstance(table.X, np.ndarray):
        means = table.X.mean(axis=0) * (np.ptp(table.X, axis=0) > 0)
        if (abs(means) > 1e-6 * np.ptp(table.X, axis=0)).any():
            shifts.append(means.tolist())
    readings = [
        replace(base, layout=replace(layout, intercept=i), shift=s)
        for i, s in product(intercepts, shifts)
    ]
    return [
        replace(table, specification=replace(reading, parameters=parameters))
        for reading in readings
        for parameters in parameter_choices(reading, request, posterior)
    ]


def find_likelihood(
    table: TableModel, groups: Groups, request: Request, has_other_terms: bool, is_stored: bool
) -> tuple[TableModel, str | None]:
    """The reading that is confirmed; or the usual one, and why it cannot be used.

    `is_stored` says that X came from the trace, so that the user is not to blame for it.
    """
    posterior = groups["posterior"]
    choices = [
        _candidates(table, family, request, posterior) for family in _families(table, request)
    ]
    if table.y is None:
        usual = [models[0] for models in choices if request.family or models[0].is_complete]
        if has_other_terms or not usual:
            return (usual or [table])[0], "there is no y to confirm a likelihood by"
        return usual[0], None
    stored = stored_log_likelihood(groups, table.specification.response, len(table.y))
    fallback = choices[0][0] if choices else table
    choices = [[model for model in models if model.is_complete] for models in choices]
    if request.family and not has_other_terms and not fallback.is_complete:
        if fallback.specification.family == GAUSSIAN and stored is None:
            choices[0].append(_with_residual_sigma(fallback, posterior))
        elif not choices[0]:
            fallback.law(posterior, [0])  # raises, with the name of the parameter that it lacks
    confirmed, trials = _try_each(choices, posterior, stored)
    if confirmed is not None:
        return confirmed, None
    if has_other_terms:
        return fallback, "the trace has further vectors, such as random effects, of unknown design"
    if not trials:
        return fallback, "no likelihood that we know has its parameters in the trace"
    if stored is None and (cause := lack_of_mixing(posterior, table.specification.layout.names)):
        return fallback, f"{cause}, so that no likelihood can be confirmed"
    _, model, verdict = max(trials, key=lambda trial: trial.fit)
    if (
        verdict.contradicted
        and not is_stored
        and _is_wrong_design(model, verdict, posterior, request)
    ):
        raise ValueError(_mismatch(model, posterior))
    evidence = "the spread of the draws" if stored is None else "the trace's log_likelihood"
    return fallback, f"no likelihood that we know reproduces {evidence} with this X"


class _Trial(NamedTuple):
    fit: float  # the mean log likelihood
    model: TableModel
    verdict: Verdict


def _try_each(
    choices: list[list[TableModel]], posterior: xr.Dataset, stored: np.ndarray | None
) -> tuple[TableModel | None, list[_Trial]]:
    """`choices` holds the candidates of each family and link.

    The first family to pass is taken, unless a later one passes and fits y decisively better. Its
    link is the one that comes nearest to the draws: a prior that shrinks would mislead the fit.
    """
    draws = spread_draws(posterior, CHECKED_DRAWS)
    trials: list[_Trial] = []
    winner, bar = None, -np.inf
    for _, links in groupby(filter(None, choices), lambda own: type(own[0].specification.family)):
        passed: list[tuple[float, _Trial]] = []
        for number, models in enumerate(links):
            laws = [model.law(posterior, draws) for model in models]
            for model, law in zip(models, laws):
                if stored is not None and reproduces(law, stored):
                    return model, trials
            fits = np.nan_to_num([a.log_likelihood().sum(axis=1).mean() for a in laws], nan=-np.inf)
            ranks = fits - [_oddity(model, models[0]) for model in models]
            for best in [k for k in np.argsort(-ranks, kind="stable")[:2] if fits[k] >= bar]:
                trials.append(
                    trial := _Trial(fits[best], models[best], judge(models[best], posterior))
                )
                if trial.verdict.confirmed and stored is None:
                    passed.append((trial.verdict.distance + UNUSUAL_LINK * (number > 0), trial))
                    break
        if passed:
            fit, winner, _ = min(passed, key=lambda entry: entry[0])[1]
            bar = fit + DECISIVE
    return winner, trials


def _oddity(model: TableModel, usual: TableModel) -> float:
    """By how much a reading must fit y better than the one with the usual names."""
    own, other = model.specification, usual.specification
    renamed = (own.layout != other.layout) + (own.parameters != other.parameters)
    return DECISIVE * (renamed + (own.shift is not None) / 16)


def _with_residual_sigma(model: TableModel, posterior: xr.Dataset) -> TableModel:
    """A Gaussian model whose trace has no sigma, with that of its residuals."""
    eta = model.linear_predictor(posterior, spread_draws(posterior, CHECKED_DRAWS))
    squares = (model.y - eta) ** 2 * (1 if model.weights is None else model.weights)
    parameters: dict[str, str | float] = {"sigma": float(np.sqrt(squares.mean())) or 1.0}
    return replace(model, specification=replace(model.specification, parameters=parameters))


def _is_wrong_design(
    model: TableModel, verdict: Verdict, posterior: xr.Dataset, request: Request
) -> bool:
    """Whether the fault lies with X whatever the likelihood, or with one that was named."""
    if request.family or model.block is not None or misses_the_signal(model, posterior):
        return True
    source, rows = model.specification.dispersion, model.rows()
    if (
        model.specification.family != GAUSSIAN
        or not (source and verdict.residuals_too_large)
        or rows.y is None
    ):
        return False
    # If the trace's sigma is what least squares leaves, it is a linear model of these columns.
    scaling = Scaling(
        summarise_rows(Table(model.X, model.specification.coding, None), rows.y - rows.offset),
        Options(),
    )
    logs = np.log(by_draw(posterior, [source]))
    return (
        not scaling.wide and abs(np.log(scaling.least_squares_noise()) - logs.mean()) < logs.std()
    )


def _mismatch(model: TableModel, posterior: xr.Dataset) -> str:
    family = model.specification.family
    start = "This X cannot be the one that the model was fitted with"
    assert family is not None
    if isinstance(model.X, np.ndarray):
        spread = model.X.std(axis=0)
        X = (model.X - model.X.mean(axis=0)) / np.where(spread > 0, spread, 1)
        standard = replace(model, X=X, specification=replace(model.specification, shift=None))
        if judge(standard, posterior).confirmed:
            return f"{start}. The draws fit once its columns are standardised: pass that matrix."
    return (
        f"{start}, unless the fit had another offset=, weights= or family=: the draws are not the "
        f"posterior of a {family.name} regression on it, under any prior that shrinks towards "
        f"zero. {ADVICE}"
    )
