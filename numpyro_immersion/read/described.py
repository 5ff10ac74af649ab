"""Read a trace that comes with X and perhaps some arguments, but without its model."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import xarray as xr

from ..design.labels import aligned, positions, row_labels
from ..design.scaling import Options, Scaling
from ..design.statistics import SufficientStats, summarise_rows
from ..design.tables import Table, TableLike
from ..errors import listing
from ..families import FAMILIES, GAUSSIAN, Family, as_family
from ..traces.containers import Groups
from ..traces.layout import by_draw, spread_draws
from ..traces.specification import OFFSET, RANDOM_EFFECTS, Specification
from .base import (
    CHECKED_DRAWS,
    Reading,
    Request,
    check_draws,
    observed_name,
    regressions_of,
    reproduces,
    stored_log_likelihood,
)
from .confirmation import Verdict, judge, judge_statistics, lack_of_mixing, misses_the_signal
from .derived import find_derived, find_other_terms
from .draws import read_draws
from .matching import Match, find_variable, match_design, scalar_names
from .table import TableModel, is_own_label

USUAL_NAMES = {
    "sigma": ("sigma_y", "sigma_obs", "y_sigma", "obs_sigma", "sigma", "noise", "sd", "scale", "s"),
    "nu": ("nu", "df", "dof", "y_nu"),
    "alpha": ("alpha", "y_alpha", "phi", "concentration", "dispersion", "shape"),
    "kappa": ("kappa", "phi", "concentration", "precision"),
    "psi": ("psi",),
}
# The families that are tried when none is named, in this order.
UNNAMED = ("student_t", "gaussian", "bernoulli", "binomial", "negative_binomial", "poisson")
UNNAMED_POSITIVE = ("lognormal", "gamma", "beta")
# How many scalars are tried as the intercept, or as the dispersion.
MOST_SPARE = 10
ADVICE = "Pass the fitted model as model=, or leave X out to use the draws alone."


def complete(request: Request, groups: Groups) -> Request:
    """Fill in y from `observed_data`, and X and the index from `constant_data`."""
    y, X, dims = request.y, request.X, groups["posterior"].dims
    from_trace = y is None or isinstance(y, str)
    if from_trace:
        name = observed_name(groups, y)
        y = groups["observed_data"][name] if name else None
    X = stored_design(groups) if X is None else X
    if isinstance(y, xr.DataArray) and y.ndim == 2:
        # Outcomes go last; they are the dimension that y shares with the coefficients.
        y = y.T if [dim in dims for dim in y.dims] == [True, False] else y
    if isinstance(X, xr.DataArray) and X.ndim == 2:
        rows_last = isinstance(y, xr.DataArray) and X.dims[1] in y.dims
        X = X.T if rows_last or [dim in dims for dim in X.dims] == [True, False] else X
    if from_trace and y is not None:
        # The trace's order of rows is that of its other groups, so X takes it if it can.
        own, labels = row_labels(y), row_labels(X)
        if is_own_label(y) and labels is not None and labels.is_unique:
            X = aligned(X, own, "X", "y") if (positions(own, labels, "y") >= 0).all() else X
        y = y.drop_vars(y.dims[0], errors="ignore")
    return replace(request, X=X, y=y)


def stored_design(groups: Groups) -> TableLike:
    """The one design matrix in `constant_data`, if there is one."""
    constants = groups.variables("constant_data")
    matrices = [name for name, values in constants.items() if values.ndim == 2]
    if len(matrices) > 1:
        matrices = [name for name in matrices if name.lower() == "x"]
    if len(matrices) == 1:
        return constants[matrices[0]]
    vectors = {name: values.values for name, values in constants.items() if values.ndim == 1}
    return pd.DataFrame(vectors) if len({len(a) for a in vectors.values()}) == 1 else None


def read_described(groups: Groups, request: Request) -> Reading:
    posterior, response = groups["posterior"], observed_name(groups, request.y)
    is_stored, request = request.X is None, complete(request, groups)
    taken = [name for name in (request.family_parameters or {}).values() if isinstance(name, str)]
    try:
        free = posterior.drop_vars(taken, errors="ignore")
        match, X, order = match_design(free, request.X, request.coefficients, request.intercept)
    except ValueError:
        if not (is_stored and request.names):
            raise
        return read_draws(groups, request, "constant_data does not hold their predictors")
    check_draws(posterior, match.layout.names)
    per_outcome = bool(match.layout.block_dim) and np.shape(request.y)[1:] > (1,)
    specification = Specification(
        *match,
        per_outcome=per_outcome,
        response=response,
        reference_levels=match.coding.reference_levels,
    )
    if isinstance(X, SufficientStats):
        return replace(_read_statistics(groups, specification, X, request), source_order=order)
    if (dim := match.layout.block_dim) and request.index is None and not per_outcome:
        constants = groups.variables("constant_data")
        stored = (constants[n].values for n in (f"{dim}_idx", f"{dim}_index") if n in constants)
        request = replace(request, index=next(stored, None))
    table = TableModel.read(specification, posterior, replace(request, X=X))
    count = table.X.shape[0] // (match.layout.blocks(posterior) if per_outcome else 1)
    derived = find_derived(posterior, match.layout, count, [*taken, "sigma"])
    varies = table.offset is not None and table.offset.ndim == 2
    others = [] if varies else find_other_terms(posterior, match.layout, derived)
    model, reason = _settle(table, groups, request, bool(others), is_stored)
    if reason:
        named = (
            model.specification if request.family or others else replace(specification, family=None)
        )
        extra = (
            f"perhaps terms in {listing(others)}"
            if others
            else OFFSET
            if table.offset is not None
            else None
        )
        known = Match(replace(match.layout, intercept=named.layout.intercept), *match[1:])
        reading = read_draws(groups, request, reason, known, count)
        kept = {"family": named.family if request.family else None, "parameters": named.parameters}
        return replace(
            reading,
            specification=replace(
                reading.specification, extra_terms=extra, response=response, **kept
            ),
            source_order=order,
        )
    extra = None if table.offset is None else RANDOM_EFFECTS if varies else OFFSET
    specification = replace(model.specification, extra_terms=extra)
    used = [*specification.layout.names, *specification.parameters.values()]
    model = replace(
        model, specification=specification, derived=tuple(n for n in derived if n not in used)
    )
    regressions = regressions_of(
        specification, posterior, model.rows(), model.parameters(posterior), model.block
    )
    return Reading(groups, specification, regressions, model, list(model.derived), order)


def _families(table: TableModel, request: Request) -> list[Family]:
    given = {} if table.trials is None else {"trials": table.trials}
    if request.family:
        family = as_family(request.family, request.link)
        if family.vector or set(family.data) - {"trials"} - (
            {"upper"} if family.name in ("weibull", "exponential") else set()
        ):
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
        return [as_family("binomial")] if given else [as_family(name) for name in UNNAMED[:2]]
    kinds = [FAMILIES[name] for name in (*UNNAMED, *UNNAMED_POSITIVE)]
    families = [kind(link) for kind in kinds for link in kind.links if request.link in (None, link)]
    return [
        f
        for f in families
        if ("trials" in f.data) == bool(given) and f.supports(table.y, given).all()
    ]


def _parameter_choices(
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
        spare = [name for name in scalars if name not in taken and name not in found.values()]
        yield from (found | {family.dispersion: name} for name in spare[:MOST_SPARE])


def _candidates(
    table: TableModel, family: Family, request: Request, posterior: xr.Dataset
) -> list[TableModel]:
    """Each possible intercept and noise level, with X as given and centred; the usual ones first."""
    base, layout = replace(table.specification, family=family), table.specification.layout
    intercepts, shifts = [layout.intercept], [None]
    if request.intercept in (None, True) and str(layout.intercept).lower() != "intercept":
        taken = [*layout.names, *(request.family_parameters or {}).values(), *USUAL_NAMES["sigma"]]
        spare = [n for n in scalar_names(posterior, layout.block_dim) if n not in taken]
        intercepts = list(dict.fromkeys([*intercepts, *spare[:MOST_SPARE], None]))
    if isinstance(table.X, np.ndarray):
        means = table.X.mean(axis=0) * (np.ptp(table.X, axis=0) > 0)
        shifts += [means.tolist()] * bool((abs(means) > 1e-6 * np.ptp(table.X, axis=0)).any())
    readings = [
        replace(base, layout=replace(layout, intercept=i), shift=s)
        for i, s in product(intercepts, shifts)
    ]
    return [
        replace(table, specification=replace(reading, parameters=parameters))
        for reading in readings
        for parameters in _parameter_choices(reading, request, posterior)
    ]


def _settle(
    table: TableModel, groups: Groups, request: Request, has_other_terms: bool, is_stored: bool
) -> tuple[TableModel, str | None]:
    """The reading that is confirmed; or the likeliest, and why it cannot be used."""
    posterior, draws = groups["posterior"], spread_draws(groups["posterior"], CHECKED_DRAWS)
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
    if (
        request.family
        and fallback.specification.family == GAUSSIAN
        and not has_other_terms
        and stored is None
    ):
        choices[0] += [_with_residual_sigma(fallback, posterior)] * (not fallback.is_complete)
    elif request.family and not choices[0] and not has_other_terms:
        fallback.law(posterior, draws)
    verdicts: list[tuple[float, TableModel, Verdict]] = []
    for models in filter(None, choices):
        laws = [model.law(posterior, draws) for model in models]
        if stored is not None:
            for model, law in zip(models, laws):
                if reproduces(law, stored):
                    return model, None
        fits = np.nan_to_num([law.log_likelihood().sum(axis=1).mean() for law in laws], nan=-np.inf)
        # The usual names stand, unless another reading fits y decisively better.
        unusual = [
            (m.specification.layout != models[0].specification.layout)
            + (m.specification.parameters != models[0].specification.parameters)
            for m in models
        ]
        ranks = (
            fits
            - 2 * np.array(unusual)
            - [0.125 * (m.specification.shift is not None) for m in models]
        )
        for best in np.argsort(-ranks, kind="stable")[:2]:
            verdict = judge(models[best], posterior)
            if verdict.confirmed and stored is None:
                return models[best], None
            verdicts.append((fits[best], models[best], verdict))
    if not verdicts:
        return fallback, "no likelihood that we know has its parameters in the trace"
    _, model, verdict = max(verdicts, key=lambda entry: entry[0])
    evidence = "the spread of the draws" if stored is None else "the trace's log_likelihood"
    if stored is None and (cause := lack_of_mixing(posterior, table.specification.layout.names)):
        return fallback, f"{cause}, so that no likelihood can be confirmed"
    if has_other_terms:
        return (
            fallback,
            "the trace has further terms, such as random effects, whose design is unknown",
        )
    if (
        verdict.contradicted
        and not is_stored
        and _is_wrong_design(model, verdict, posterior, request)
    ):
        raise ValueError(_mismatch(model, posterior))
    return fallback, f"no likelihood that we know reproduces {evidence} with this X"


def _with_residual_sigma(model: TableModel, posterior: xr.Dataset) -> TableModel:
    """A Gaussian model whose trace has no sigma, with that of its residuals."""
    eta = model.linear_predictor(posterior, spread_draws(posterior, CHECKED_DRAWS))
    squares = (model.y - eta) ** 2 * (1 if model.weights is None else model.weights)
    parameters: dict[str, str | float] = {"sigma": float(np.sqrt(squares.mean())) or 1.0}
    return replace(model, specification=replace(model.specification, parameters=parameters))


def _is_wrong_design(
    model: TableModel, verdict: Verdict, posterior: xr.Dataset, request: Request
) -> bool:
    """Whether the fault lies with X whatever the likelihood, or with a likelihood that was named."""
    if request.family or model.block is not None or misses_the_signal(model, posterior):
        return True
    source, rows = model.specification.dispersion, model.rows()
    if (
        model.specification.family != GAUSSIAN
        or not (source and verdict.residuals_too_large)
        or rows.y is None
    ):
        return False
    # The trace's sigma is what least squares leaves, so it is that of a linear model in these columns.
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
    assert family is not None
    start = (
        f"This X cannot be the one that the model was fitted with, as a {family.name} regression."
    )
    if isinstance(model.X, np.ndarray):
        spread = model.X.std(axis=0)
        X = (model.X - model.X.mean(axis=0)) / np.where(spread > 0, spread, 1)
        standard = replace(model, X=X, specification=replace(model.specification, shift=None))
        if judge(standard, posterior).confirmed:
            return f"{start} The draws fit once its columns are standardised: pass that matrix."
    return (
        f"{start} The draws are not the posterior that X and y give with these arguments (offset=, "
        f"weights=, family=), under any prior that shrinks towards zero. {ADVICE}"
    )


def _read_statistics(
    groups: Groups, specification: Specification, stats: SufficientStats, request: Request
) -> Reading:
    posterior, layout = groups["posterior"], specification.layout
    if layout.block_dim or request.given("offset", "cluster", "trials"):
        raise ValueError("Offsets, clusters and a coefficient vector per group need the rows of X.")
    if request.family and as_family(request.family) != GAUSSIAN:
        raise ValueError(f"A {request.family} model needs the rows of X, not statistics.")
    stats = (
        stats.select(specification.coding)
        if stats.coding.named
        else replace(stats, coding=specification.coding)
    )
    specification = replace(specification, family=GAUSSIAN)
    specification = replace(
        specification, parameters=next(_parameter_choices(specification, request, posterior))
    )
    beta, level = (
        by_draw(posterior, layout.coefficients).mean(axis=0),
        by_draw(posterior, layout.free).mean(axis=0).sum(),
    )
    shift = np.append(stats.mean[:-1], 0)
    errors = stats.squared_error(
        np.array([beta, beta]), np.array([level, level - beta @ shift[:-1]])
    )
    if layout.intercept and errors[1] < errors[0]:
        specification = replace(specification, shift=shift[:-1].tolist())
        folds = tuple(replace(fold, mean=fold.mean - shift) for fold in stats.folds)
        stats = replace(stats, mean=stats.mean - shift, folds=folds)
    checked = {"sigma": np.sqrt(errors.min() / stats.n)} | specification.parameters
    verdict = judge_statistics(replace(specification, parameters=checked), posterior, stats)
    derived = find_derived(posterior, layout, -1, [str(checked["sigma"])])
    if not verdict.confirmed:
        if verdict.contradicted and not find_other_terms(posterior, layout, derived):
            raise ValueError(
                "These statistics cannot be those of the model's data: the draws are not the "
                f"posterior of a Gaussian regression on them. {ADVICE}"
            )
        match = Match(layout, specification.coding, specification.terms)
        return read_draws(groups, request, "the statistics do not confirm a Gaussian model", match)
    parameters = TableModel(specification, None).parameters(posterior)
    regressions = regressions_of(specification, posterior, None, parameters, stats=stats)
    return Reading(groups, specification, regressions, derived=derived)
