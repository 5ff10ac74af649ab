"""A Bambi model as a regression, by its own formula."""

from dataclasses import replace

import numpy as np
import xarray as xr

from ..design.coding import Coding
from ..errors import listing
from ..regression import RandomEffect, Rows
from ..traces.containers import SAMPLE_DIMS, Groups
from ..traces.layout import by_draw, labels, own_dims, size, spread_draws
from ..traces.specification import OFFSET, RANDOM_EFFECTS, Specification
from .base import (
    CHECKED_DRAWS,
    DECISIVE,
    Reading,
    Request,
    UnusableError,
    check_draws,
    regressions_of,
    reproduces,
    stored_log_likelihood,
)
from .draws import read_draws
from .formula import SAME_MODEL, Formula, has_formula, reference_level, source_of, variable_of
from .formula_model import BambiModel
from .matching import Match


def read_bambi(groups: Groups, request: Request) -> Reading:
    given = request.given("X", "coefficients", "intercept")
    if given := given + ["model_args"] * bool(request.model_args or request.model_kwargs):
        raise ValueError(
            f"A Bambi model needs no {listing(given)}. To spare a term, name it in keep=."
        )
    formula = Formula(request.model)
    if not formula.terms:
        raise ValueError("The model has no common terms to select from, only an intercept.")
    posterior, layout = formula.in_own_order(groups["posterior"]), formula.layout
    _check_terms(formula, posterior)
    groups = groups.with_posterior(posterior)
    terms = [t.name for t in formula.terms for _ in range(size(posterior, [variable_of(t)]))]
    columns = [label for term in formula.terms for label in term.term.labels]
    columns = labels(posterior, layout.coefficients) if formula.response.coords else columns
    match = Match(layout, Coding.numeric(columns), terms)
    levels = {term.name: level for term in formula.terms if (level := reference_level(term))}
    try:
        model = BambiModel(
            formula, replace(_specification(formula, match), reference_levels=levels)
        )
        y, weights, data = model.observations
    except UnusableError as error:
        groups = groups.with_posterior(_with_true_intercepts(formula, groups, None))
        match = match._replace(layout=replace(layout, followers=()))
        reading = read_draws(groups, request, str(error), match, formula.rows)
        specification = replace(reading.specification, reference_levels=levels)
        return replace(reading, specification=specification, from_formula=True)

    sources = [name for name in model.specification.parameters.values() if isinstance(name, str)]
    check_draws(posterior, [*layout.names, *layout.followers, *sources])
    posterior = _with_true_intercepts(formula, groups, model)
    effects, entries = _effects(model, posterior)
    X, free = model.fixed(formula.mean, formula.terms, posterior), model.free(posterior)
    rows = Rows(X, free, model.n, y, model.offset(formula.mean), weights, data, effects)
    derived = [variable_of(formula.mean), *(f"{name}_offset" for name in layout.followers)]
    return Reading(
        groups.with_posterior(posterior),
        model.specification,
        regressions_of(model.specification, posterior, rows, model.parameters(posterior)),
        model,
        [name for name in derived if name in posterior],
        match.coding.sources,
        entries,
        from_formula=True,
    )


def _specification(formula: Formula, match: Match) -> Specification:
    family, mean = formula.family(), formula.mean
    parts = {role: formula.parameters[role] for role in family.parameters}
    sources = {role: source_of(part) for role, part in parts.items() if not has_formula(part)}
    offset = OFFSET if mean.offset_terms else None
    return Specification(
        *match,
        family,
        sources,
        extra_terms=RANDOM_EFFECTS if mean.group_specific_terms else offset,
        response=variable_of(formula.response),
        needs_model=family.vector or len(sources) < len(parts) or "lower" in family.data,
    )


def _effects(
    model: BambiModel, posterior: xr.Dataset
) -> tuple[tuple[RandomEffect, ...], np.ndarray | None]:
    effects, places, first = [], [], 0
    for term in model.formula.mean.group_specific_terms.values():
        design, entries, _ = model.random(model.formula.mean, term, posterior)
        values, width = by_draw(posterior, [variable_of(term)]), len(entries) // len(term.groups)
        # Bambi gives each of a group's effects its own variance, and no correlation.
        for k in range(width):
            variance = np.mean(values[:, entries[k::width]] ** 2)
            effects.append(RandomEffect(design[:, k::width], np.array([[variance]])))
            places.append(first + entries[k::width])
        first += len(entries)
    return tuple(effects), np.concatenate(places) if places else None


def _with_true_intercepts(formula: Formula, groups: Groups, model: BambiModel | None) -> xr.Dataset:
    """Bambi samples on centred columns. It moves the intercepts back only in the traces that it
    stamps, which a variational fit's is not. Without the stamp, the fit to y tells.
    """
    posterior = groups["posterior"]
    if not formula.model.center_predictors or "modeling_interface" in posterior.attrs:
        return posterior
    moved = _uncentred(formula, posterior)
    is_pymcs = "inference_library" in posterior.attrs
    if model is None:
        return moved if is_pymcs else posterior
    law, other = (model.law(p, spread_draws(posterior, CHECKED_DRAWS)) for p in (posterior, moved))
    before, after = (np.nan_to_num(a.log_likelihood(), nan=-1e9).sum(axis=1) for a in (law, other))
    if (after - before).mean() <= (-DECISIVE if is_pymcs else DECISIVE):
        return posterior
    stored = stored_log_likelihood(groups, model.specification.response, model.n)
    if stored is not None and reproduces(law, stored) and not reproduces(other, stored):
        raise ValueError(
            "This trace holds the intercept of centred columns, as a variational fit's does, and "
            "Bambi computed its log_likelihood as if they were not centred. Delete that group, or "
            "make the model with center_predictors=False."
        )
    return moved


def _uncentred(formula: Formula, posterior: xr.Dataset) -> xr.Dataset:
    for part in [part for part in formula.predicted if part.intercept_term]:
        intercept = posterior[variable_of(part.intercept_term)]
        for term in part.common_terms.values():
            name = variable_of(term)
            means = np.asarray(term.term.data, float).reshape(formula.rows, -1).mean(axis=0)
            dims = [dim for dim in own_dims(posterior, name) if dim not in intercept.dims]
            shift = posterior[name] * xr.DataArray(means if dims else means[0], dims=dims)
            intercept = (intercept - shift.sum(dims)).transpose(*SAMPLE_DIMS, ...)
        posterior = posterior.assign({variable_of(part.intercept_term): intercept})
    return posterior


def _check_terms(formula: Formula, posterior: xr.Dataset) -> None:
    """The trace must have every variable of the model, and no term besides."""
    parts = formula.parameters.values()
    sources = [source_of(part) for part in parts if not has_formula(part)]
    needed = [*formula.layout.names, *(name for name in sources if isinstance(name, str))]
    if missing := [name for name in dict.fromkeys(needed) if name not in posterior]:
        raise ValueError(f"The model has {listing(missing)}, but the trace has not. {SAME_MODEL}")
    terms = [term for part in formula.predicted for term in part.terms.values()]
    known = [*needed, *map(variable_of, [*parts, *terms])]
    stems = tuple(f"{name}_" for name in known)
    extra = [
        name for name in map(str, posterior) if name not in known and not name.startswith(stems)
    ]
    if extra := [name for name in extra if name in formula.model.data or set(name) & set(":|(")]:
        raise ValueError(f"The model lacks the trace's terms {listing(extra)}. {SAME_MODEL}")
