"""A NumPyro model with its arguments as a regression."""

from dataclasses import replace
from functools import partial

import numpy as np
import xarray as xr

from ..design.coding import Coding
from ..design.limits import check_entries
from ..design.tables import as_floats, as_frame, read_table
from ..errors import listing
from .consistency import checked_draws
from .containers import SAMPLE_DIMS, Groups
from .derived import find_derived
from .inputs import Inputs
from .layout import Layout, per_block, unflatten
from .matching import Match, match_coefficients
from .numpyro_design import Probe, is_close
from .numpyro_parameters import read_parameters
from .numpyro_program import ETA, SITE, Arrays, Program, Y, site_values
from .observations import check_draws
from .predictors import match_design
from .regression import Regression, describe_offset
from .specification import Rows, Specification

# The model is tried at these multiples of the draws: a projection may zero one or flip its sign.
FACTORS = 1.0, 0.0, -0.5


def read_numpyro(groups: Groups, inputs: Inputs) -> Regression:
    posterior = groups["posterior"]
    check_draws(posterior, [])
    name = inputs.y if isinstance(inputs.y, str) else None
    probe = Probe(Program(inputs.model, inputs.model_args, inputs.model_kwargs, name), posterior)
    program, users = probe.program, None
    if inputs.X is not None:
        users = match_design(posterior, inputs.X, replace(inputs, intercept=None), None)
    layout, block = _find_layout(probe, inputs, users[0] if users else None)
    rows = Rows(probe.design(layout), _response(probe, groups, inputs), block)
    outcomes = _count_outcomes(program, rows)
    if outcomes > 1:
        rows = rows._replace(block=np.arange(len(rows.X)) % outcomes)
    specification = Specification(
        layout,
        Coding.numeric(range(rows.X.shape[1]), named=False),
        program.family,
        per_outcome=outcomes > 1,
        response=program.response,
    )
    moved = _move_coefficients(probe, layout)
    rows = rows._replace(offset=_read_rest(probe, specification, rows, moved))
    specification, rows, posterior = read_parameters(probe, specification, rows, moved)
    if users:
        match, X, order = users
        specification = _relate(
            specification, read_table(X, match.coding).values, rows.X[::outcomes]
        )
    else:
        match, is_argument = _label(probe, layout, rows.X[::outcomes])
        specification, order = replace(specification, needs_model=not is_argument), []

    computed = [name for name, kind in program.sites.items() if kind == "deterministic"]
    dependent = [name for name in computed if _depends(layout, name, moved)]
    # A site may also be computed from the value that the model gave to `deterministic`.
    spared = [str(name) for name in posterior if name not in computed or name in dependent]
    copies = find_derived(posterior, layout, -1, [*spared, *specification.variables])
    return Regression(
        replace(groups, datasets=groups.datasets | {"posterior": posterior}),
        replace(specification, coding=match.coding, extra_terms=describe_offset(rows)),
        match.terms,
        order,
        rows,
        dependent + copies,
        recompute=partial(_recompute, program, layout, dependent, posterior),
    )


def _find_layout(
    probe: Probe, inputs: Inputs, users: Match | None
) -> tuple[Layout, np.ndarray | None]:
    given = users.layout.coefficients if users else inputs.coefficients
    names = [given] if isinstance(given, str) else list(given or [])
    if unknown := [name for name in names if name not in probe.sites]:
        raise ValueError(
            f"{listing(unknown)} is not a site of the model that the trace holds; those are "
            f"{listing(probe.sites, 20)}."
        )
    check_draws(probe.posterior, names or probe.sites)
    if not np.isfinite(probe.outputs[ETA]).all():
        missing = probe.program.missing
        raise ValueError(
            f"The trace lacks the model's sites {listing(missing)}. Pass the whole trace."
            if missing
            else "The model's mean is not finite on the scale of its link. Check the arguments "
            "and the link; give Bernoulli and Binomial logits= rather than probs=."
        )
    for name in probe.sites:
        stored = probe.values[name].reshape(len(probe.values[name]), -1)
        computed = probe.outputs.get(SITE + name, stored)
        if np.isfinite(computed).all() and not is_close(stored, computed, 1e-3):
            raise ValueError(
                f"With these arguments the model does not reproduce the trace's {name!r}. Pass "
                "the arguments that it was fitted with."
            )
    names = names or probe.find_coefficients()
    block_dim, block = probe.find_blocks(names)
    layout = Layout(tuple(names), None, block_dim)
    intercept, block = probe.find_intercept(layout, block, inputs.intercept)
    return replace(layout, intercept=intercept), None if block is None else np.maximum(block, 0)


def _response(probe: Probe, groups: Groups, inputs: Inputs) -> np.ndarray:
    if Y in probe.outputs:
        return probe.outputs[Y][0]
    y = groups.variables("observed_data").get(str(probe.program.response), inputs.y)
    if y is None or np.shape(y) != probe.program.shape:
        raise ValueError(
            f"The model's {probe.program.response!r} is not observed. Put the response among "
            "model_args or model_kwargs, as for the fit."
        )
    return as_floats(y, "y").ravel()


def _count_outcomes(program: Program, rows: Rows) -> int:
    """How many columns y has, if each has its own coefficients on a common X; or else 1."""
    if rows.block is None or len(program.shape) != 2:
        return 1
    X, block = rows.X.reshape(*program.shape, -1), rows.block.reshape(program.shape)
    is_placed = ((block == np.arange(block.shape[1])) | ~X.any(axis=2)).all()
    if not is_placed or (X[:, :1] != X).any() or rows.block.max() + 1 != block.shape[1]:
        return 1
    return block.shape[1]


def _move_coefficients(probe: Probe, layout: Layout) -> list[Arrays]:
    """The model's outputs with the coefficients and the intercept times each of `FACTORS`."""
    scaled = ({name: factor * probe.values[name] for name in layout.names} for factor in FACTORS)
    return [probe.program(probe.values | values, held=layout.names) for values in scaled]


def _read_rest(
    probe: Probe, specification: Specification, rows: Rows, moved: list[Arrays]
) -> np.ndarray | None:
    """What the linear predictor holds besides the intercept and X beta."""
    posterior, layout = probe.posterior, specification.layout
    if not rows.X.any():
        raise ValueError(
            f"The model's likelihood does not depend on {listing(layout.coefficients)}. If that is "
            "a deterministic site, go on with the value that numpyro.deterministic returns."
        )
    linear = specification.linear_predictor(posterior, rows, checked_draws(posterior))
    dense = moved[0][ETA]
    rest = dense - linear
    slack = 1e-6 * np.ptp(linear) + 1e-12 * abs(dense).max()
    for factor, outputs in zip(FACTORS[1:], moved[1:]):
        expected = rest + factor * linear
        # A probability near 1 has lost the digits of its logit.
        rounded = (specification.family.link == "logit") & (np.maximum(expected, dense) > 20)
        if not np.all((abs(outputs[ETA] - expected) <= slack) | rounded):
            probe.refuse_nonlinear(layout.coefficients)
    if np.ptp(rest, axis=0).max() <= slack:
        return rest[0] if abs(rest).max() > slack else None
    check_entries(posterior.sizes["chain"] * posterior.sizes["draw"], len(rows.X), "rows", 2)
    eta = probe.program(site_values(posterior), [ETA], layout.names)[ETA]
    return eta - specification.linear_predictor(posterior, rows)


def _relate(specification: Specification, given: np.ndarray, X: np.ndarray) -> Specification:
    """How the model gets its matrix from the user's X: by a shift, or by rescaling as well."""
    if given.shape == X.shape:
        gap = given - X
        slack = 1e-5 * np.ptp(X, axis=0) + 1e-6 * abs(given).max(axis=0)
        if (abs(gap - gap.mean(axis=0)) <= slack).all():
            shift = gap.mean(axis=0).tolist() if (abs(gap) > slack).any() else None
            return replace(specification, shift=shift)
        ours, theirs = ((a - a.mean(axis=0)) * b.std(axis=0) for a, b in [(given, X), (X, given)])
        if (abs(ours - theirs) <= 1e-4 * given.std(axis=0) * np.ptp(X, axis=0)).all():
            return replace(specification, needs_model=True)
    raise ValueError(
        "X is not the matrix that the model multiplies the coefficients by. Leave X out: the model "
        "supplies its own."
    )


def _label(probe: Probe, layout: Layout, X: np.ndarray) -> tuple[Match, bool]:
    """Names for the columns, and whether X is one of the model's arguments as it stands."""
    coding, is_argument = Coding.numeric(range(X.shape[1]), named=False), False
    for argument in *probe.program.args, *probe.program.kwargs.values():
        if getattr(argument, "shape", ())[:1] == X.shape[:1] and len(argument.shape) == 2:
            try:
                table = read_table(argument)
            except ValueError:
                continue
            if table.values.shape == X.shape and np.allclose(table.values, X, 1e-6, 0):
                is_argument = True
                coding = table.coding if as_frame(argument) is not None else coding
    vectors = probe.posterior[list(layout.coefficients)]
    if layout.block_dim:
        vectors = vectors.isel({layout.block_dim: 0}, drop=True)
    return match_coefficients(vectors, coding, layout.coefficients, False), is_argument


def _depends(layout: Layout, name: str, moved: list[Arrays]) -> bool:
    dense, *others = (outputs[SITE + name] for outputs in moved)
    changes = any(not np.array_equal(dense, other, equal_nan=True) for other in others)
    return name not in layout.names and (changes or not np.isfinite(dense).all())


def _recompute(
    program: Program, layout: Layout, names: list[str], dense: xr.Dataset, projected: xr.Dataset
) -> dict[str, xr.Variable]:
    values = site_values(dense) | site_values(projected[layout.names])
    outputs = program(values, [SITE + name for name in names], layout.names)
    shape, variables = [dense.sizes[dim] for dim in SAMPLE_DIMS], {}
    for name in names:
        new = outputs[SITE + name]
        if new.dtype.kind == "f" and is_close(per_block(dense, name), new):
            # Only the intercept could have moved it, and did not: keep the sampler's digits.
            variables[name] = dense.variables[name].copy()
        elif not (program.missing and np.isnan(new).any()):
            variables |= unflatten(new.reshape(*shape, -1), dense, [name])
    return variables
