"""A NumPyro or PyMC model as a regression."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import xarray as xr

from ..design.coding import Coding
from ..design.tables import Table, TableLike, as_floats, as_frame, read_table
from ..errors import listing
from ..regression import Rows
from ..traces.containers import Groups
from ..traces.layout import Layout, coordinate, own_dims
from ..traces.specification import OFFSET, RANDOM_EFFECTS, Specification
from .base import Reading, Request, UnusableError, check_draws, regressions_of, reproduces
from .derived import find_derived
from .matching import Match, match_coefficients, match_design, match_labels
from .parameters import find_parameters
from .predictor import Predictor, find_predictor
from .probe import Probe, is_close
from .program import LOG_DENSITY, OTHERS, SITE, Arrays, Program, ProgramModel, as_rows


def read_program(groups: Groups, request: Request, program: Program) -> Reading:
    """Each link is tried. One that leaves nothing unexplained is preferred."""
    posterior, readings, reasons = groups["posterior"], [], []
    sites = [*program.latent, *program.computed]
    if unknown := [name for name in request.names if name not in sites]:
        raise ValueError(
            f"{listing(unknown)} is not a site of the model that the trace holds; those are "
            f"{listing(sites, 20)}."
        )
    check_draws(posterior, request.names or program.latent)
    for family in program.families:
        probe = Probe(program, family, posterior)
        _check_sites(probe)
        try:
            readings.append(_read(probe, groups, request))
        except UnusableError as error:
            reasons.append(error)
            continue
        if not any(r.rows and r.rows.has_unknown_terms for r in readings[-1].regressions):
            return readings[-1]
    if not readings:
        raise reasons[0]
    return readings[0]


def _check_sites(probe: Probe) -> None:
    if probe.program.missing and np.isnan(probe.law.eta).any():
        raise ValueError(
            f"The trace lacks the model's sites {listing(probe.program.missing)}. Pass the whole "
            "trace."
        )
    for name in [name for name in probe.program.computed if name in probe.sites]:
        stored, computed = as_rows(probe.values[name]), probe.outputs[SITE + name]
        if stored.shape != computed.shape or (
            np.isfinite(computed).all() and not is_close(stored, computed)
        ):
            raise ValueError(
                f"With these data the model does not reproduce the trace's {name!r}. Pass it with "
                "the data that it was fitted to."
            )


def _read(probe: Probe, groups: Groups, request: Request) -> Reading:
    """One attempt, under one link."""
    family, law, program = probe.family, probe.law, probe.program
    predictor = find_predictor(probe, groups["posterior"], request)
    layout, y = predictor.layout, _response(probe, groups, request)
    given = law.with_response(y).given
    rows = Rows(
        predictor.X,
        predictor.free,
        law.eta.shape[-1],
        y,
        predictor.offset,
        law.weights,
        {role: given[role][0] for role in family.data if role in given},
        predictor.effects,
        predictor.has_unknown_terms,
    )
    _check_density(probe, layout)
    sources, parameters, posterior = find_parameters(probe, groups["posterior"], predictor)

    if family.name == "categorical" and groups.bare:
        posterior = _with_column_names(probe, posterior, predictor, request.X)
    outcomes = _count_outcomes(predictor, program.shape)
    table = predictor.X[::outcomes]
    if request.X is not None and not family.vector:
        match, X, order = match_design(posterior, request.X, layout.coefficients, False)
        shift, is_argument = _relate(read_table(X, match.coding).values, table)
    else:
        match, is_argument = _label(probe, posterior, layout, table, request.X)
        shift, order = None, []
    has_effects = predictor.effects or predictor.has_unknown_terms
    # Whether new rows need nothing but X, an offset, trials and weights.
    is_plain = set(sources) == set(family.parameters) and not (family.vector or layout.others)
    specification = Specification(
        layout,
        match.coding,
        match.terms,
        family,
        sources,
        shift=shift,
        per_outcome=outcomes > 1,
        index_holds_labels=False if layout.block_dim else None,
        extra_terms=RANDOM_EFFECTS if has_effects else OFFSET if np.any(rows.offset) else None,
        response=program.response,
        needs_model=not (is_argument and is_plain) or "lower" in family.data,
        reference_levels=match.coding.reference_levels,
    )
    dependent = _dependent(probe, specification)
    # A site may also be computed from the value that the model gave to `deterministic`.
    spared = [str(name) for name in posterior if name not in program.computed or name in dependent]
    copies = find_derived(posterior, layout, -1, [*spared, str(specification.dispersion)])
    return Reading(
        groups.with_posterior(posterior),
        specification,
        regressions_of(specification, posterior, rows, parameters, predictor.block),
        ProgramModel(program, specification, tuple(dependent)),
        [name for name in dependent + copies if name not in layout.followers],
        order,
        predictor.effect_entries,
    )


def _response(probe: Probe, groups: Groups, request: Request) -> np.ndarray:
    if probe.law.y is not None:
        return probe.law.y
    y = groups.variables("observed_data").get(probe.program.response, request.y)
    if y is None or np.shape(y) != probe.program.shape:
        raise ValueError(
            f"The model's {probe.program.response!r} is not observed. Put the response among "
            "model_args or model_kwargs, as for the fit."
        )
    return as_floats(y, "y").ravel()


def _check_density(probe: Probe, layout: Layout) -> None:
    """Our likelihood must be the model's own, and the only one that bears on the regression."""
    if LOG_DENSITY in probe.outputs:
        law, own = probe.law._replace(weights=None), probe.outputs[LOG_DENSITY]
        counted = np.flatnonzero(probe.law.counts)
        if not reproduces(law.take(counted), own[:, counted]):
            raise UnusableError(
                f"the model's likelihood is not the {probe.family.name} one that it looks like"
            )

    def bears_on_others(names: list[str]) -> bool:
        moved = {name: probe.values[name] + probe.spread(name) for name in names}
        outputs = probe.program(probe.values | moved, layout.names, None, [OTHERS])
        return not np.allclose(outputs[OTHERS], probe.outputs[OTHERS], 1e-9, 0)

    # A factor on the coefficients alone is part of their prior.
    if (
        OTHERS in probe.outputs
        and bears_on_others(list(layout.coefficients))
        and (not layout.free or bears_on_others(layout.free))
    ):
        raise UnusableError("another observed site or potential depends on the regression")


def _count_outcomes(predictor: Predictor, shape: tuple[int, ...]) -> int:
    """How many columns y has, if each has its own coefficients on a common X; or else 1."""
    if predictor.block is None or len(shape) != 2:
        return 1
    X, block = predictor.X.reshape(*shape, -1), predictor.block.reshape(shape)
    is_placed = ((block == np.arange(shape[1])) | ~X.any(axis=2)).all()
    return shape[1] if is_placed and block.max() + 1 == shape[1] and is_close(X, X[:, :1]) else 1


def _label(
    probe: Probe, posterior: xr.Dataset, layout: Layout, X: np.ndarray, given: TableLike
) -> tuple[Match, bool]:
    """Names for the columns, and whether X is one of the model's arguments as it stands."""
    names, n = list(layout.coefficients), probe.law.eta.shape[-1]
    if probe.family.name == "categorical":
        return _label_categories(probe, posterior, names, X), False
    X = -X[:n] if probe.family.vector else X
    coding, is_argument = Coding.numeric(range(X.shape[1]), named=False), False
    for table, is_frame in _tables(probe, given, n):
        if table.values.shape == X.shape and is_close(table.values, X, 1e-4):
            is_argument, coding = True, table.coding if is_frame else coding
    vectors = posterior[names]
    if layout.block_dim:
        vectors = vectors.isel({layout.block_dim: 0}, drop=True)
    if not coding.named or sum(vectors.sizes[d] > 1 for d in own_dims(vectors, names[0])) > 1:
        return match_labels(vectors, names, None), is_argument
    return match_coefficients(vectors, coding, names, False), is_argument


def _tables(probe: Probe, given: TableLike, rows: int) -> Iterator[tuple[Table, bool]]:
    """The arguments that could be X, and whether each is a frame."""
    for argument in [*probe.program.arguments, given]:
        if getattr(argument, "ndim", 0) == 2 and argument.shape[0] == rows:
            with suppress(ValueError):
                yield read_table(argument), as_frame(argument) is not None


def _profiles(X: np.ndarray, rows: int) -> np.ndarray:
    """How each column of a design weighs the rows, whichever categories it acts on."""
    sizes = np.linalg.norm(X.reshape(-1, rows, X.shape[1]), axis=0)
    return sizes / np.linalg.norm(sizes, axis=0).clip(min=1e-300)


def _with_column_names(
    probe: Probe, posterior: xr.Dataset, predictor: Predictor, given: TableLike
) -> xr.Dataset:
    """A matrix of coefficients, with a frame's names along the axis that has its columns."""
    (name, *others), n = predictor.layout.coefficients, probe.law.eta.shape[-1]
    if others:
        return posterior
    profiles = _profiles(predictor.X, n).reshape(n, *probe.values[name].shape[1:])
    for table, is_frame in _tables(probe, given, n):
        for axis, dim in enumerate(own_dims(posterior, name), 1):
            own = np.moveaxis(profiles, axis, 1).reshape(n, posterior.sizes[dim], -1)[..., 0]
            if (
                is_frame
                and table.values.shape == own.shape
                and is_close(_profiles(table.values, n), own)
            ):
                return posterior.assign_coords({dim: table.coding.names})
    return posterior


def _label_categories(
    probe: Probe, posterior: xr.Dataset, names: list[str], X: np.ndarray
) -> Match:
    """A predictor's coefficients for all categories are one term."""
    n, terms = probe.law.eta.shape[-1], []
    ends = np.cumsum([probe.size(name) for name in names])
    for name, columns in zip(names, np.split(_profiles(X, n), ends[:-1], axis=1)):
        dims, shape = own_dims(posterior, name), probe.values[name].shape[1:]
        # Along the axis of the categories, the rows are weighted alike.
        profile = columns.reshape(n, *shape)
        varying = [k for k in range(len(shape)) if not is_close(profile, profile.take([0], k + 1))]
        places = [coordinate(posterior, dims[k]) for k in varying]
        for entry in np.ndindex(*shape):
            own = ", ".join(labels[entry[k]] for k, labels in zip(varying, places))
            terms.append(own if own and len(names) == 1 else f"{name}[{own}]" if own else name)
    return match_labels(posterior, names, None)._replace(terms=terms)


def _dependent(probe: Probe, specification: Specification) -> list[str]:
    """The sites that change when a projection does."""
    layout, program = specification.layout, probe.program
    held = [*layout.names, *filter(None, [specification.dispersion])]
    moving = [name for name in (*held, *layout.followers) if name in probe.sites]
    others = [name for name in (*program.latent, *program.computed) if name not in held]

    def beyond_own_move(factor: float) -> Arrays:
        moved = {name: factor * probe.values[name] for name in moving}
        outputs = program(probe.values | moved, held, probe.anchors, [SITE + n for n in others])
        return {n: outputs[SITE + n] - (as_rows(moved[n]) if n in moved else 0) for n in others}

    dense, *trials = map(beyond_own_move, (1.0, 0.0, 0.7))
    slack = 1e-6 if probe.is_rough else 1e-9
    return [n for n in others if not all(np.allclose(t[n], dense[n], slack, slack) for t in trials)]


def _relate(given: np.ndarray, X: np.ndarray) -> tuple[list[float] | None, bool]:
    """What the model subtracts from the user's X, and whether that is all: it may also rescale."""
    if given.shape == X.shape:
        gap = given - X
        slack = 1e-4 * np.ptp(X, axis=0) + 1e-6 * abs(given).max(axis=0)
        if (abs(gap - gap.mean(axis=0)) <= slack).all():
            return gap.mean(axis=0).tolist() if (abs(gap) > slack).any() else None, True
        ours = abs(given - given.mean(axis=0)) * X.std(axis=0)
        theirs = abs(X - X.mean(axis=0)) * given.std(axis=0)
        if (abs(ours - theirs) <= 1e-4 * given.std(axis=0) * np.ptp(X, axis=0)).all():
            return None, False
    raise ValueError(
        "X is not the matrix that the model multiplies the coefficients by. Leave X out: the model "
        "supplies its own."
    )
