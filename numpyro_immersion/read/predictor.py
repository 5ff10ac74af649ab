"""Take a program's linear predictor apart, into coefficients, free sites, effects and offset."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import xarray as xr

from ..errors import listing
from ..regression import RandomEffect
from ..traces.layout import Layout, own_dims
from .base import Request, UnusableError
from .matching import INTERCEPT_NAMES
from .probe import Probe, is_close, not_linear
from .program import ANCHOR, Arrays, as_rows


class Predictor(NamedTuple):
    layout: Layout
    X: np.ndarray
    free: np.ndarray  # the design of the unpenalised sites
    block: np.ndarray | None  # each row's coefficient vector
    offset: np.ndarray
    has_unknown_terms: bool  # whether the offset is only the mean of something that varies
    effects: tuple[RandomEffect, ...]
    effect_entries: np.ndarray | None  # where their columns are among the followers' entries


def find_predictor(probe: Probe, posterior: xr.Dataset, request: Request) -> Predictor:
    names = request.names or probe.find_coefficients()
    if any(probe.dependence(name) != "fixed" for name in names):
        raise not_linear(listing(names))
    block_dim, block = _find_blocks(probe, posterior, names)
    layout = Layout(tuple(names), None, block_dim)
    free, effects = _sort_sites(probe, posterior, layout, request.intercept)
    held, base = [*names, *free], _base(probe, names, free)
    entries = layout.entries(posterior)[0] if block_dim else None
    X = np.hstack([probe.design(name, base, held, entries) for name in names])
    designs = {name: probe.design(name, base, held) for name in free}
    if block is None and not probe.family.vector:
        for name in free:
            if _acts_as_random(probe, name, designs, X):
                effects.append(name)
                del designs[name]

    intercept = _find_intercept(probe, designs, block, layout.blocks(posterior), request.intercept)
    if block is None:
        others = tuple(name for name in designs if name != intercept)
        layout = Layout(tuple(names), intercept, None, others, tuple(effects))
        F = np.hstack([np.empty((probe.rows, 0)), *(designs[name] for name in layout.free)])
    else:
        # An intercept for each vector also places the rows of zeros.
        is_placed = intercept and designs[intercept].shape[1] > 1
        block = designs[str(intercept)].argmax(axis=1) if is_placed else block.clip(min=0)
        layout = replace(layout, intercept=intercept)
        F = np.ones((probe.rows, len(layout.free)))
    parts = _Parts(probe, layout, X, F, block, entries)
    parts.check_linear()
    return Predictor(layout, X, F, block, *parts.offset(base), *_effects(probe, layout, base))


def _find_blocks(
    probe: Probe, posterior: xr.Dataset, names: list[str]
) -> tuple[str | None, np.ndarray | None]:
    """The dimension along which each row has its own coefficient vector, and its place on it."""
    dims = own_dims(posterior, names[0])
    if len(names) > 1 or sum(posterior.sizes[d] > 1 for d in dims) != 2 or probe.family.vector:
        return None, None
    found = probe.grouping(names[0], {}, names)
    return (None, None) if found is None else (dims[found[0]], found[1])


def _sort_sites(
    probe: Probe, posterior: xr.Dataset, layout: Layout, intercept: str | bool | None
) -> tuple[list[str], list[str]]:
    """The other sites in which the linear predictor is linear: unpenalised ones, and random."""
    program, names = probe.program, layout.coefficients
    most = len(probe.law.eta) if probe.family.vector else layout.blocks(posterior)
    others = [name for name in probe.sites if name not in names]
    free: list[str] = []
    effects: list[str] = []
    # An intercept or cutpoints may be computed, and then stand for the sites above them.
    for name in [n for n in others if n in program.computed and probe.size(n) <= most]:
        may_be_level = name == intercept or name.lower() in INTERCEPT_NAMES or probe.size(name) > 1
        held = [*names, *free]
        if may_be_level and probe.dependence(name, held) == "fixed" and probe.is_level(name, held):
            free.append(name)
    sampled = [name for name in others if name in program.latent]
    # One for each block comes first, since it can take up more than the mean above it.
    sampled.sort(key=lambda name: not (layout.block_dim and probe.size(name) == most))
    for name in sampled:
        kind = probe.dependence(name, [*names, *free])
        is_signed = ANCHOR + name in probe.anchors or (probe.values[name] < 0).any()
        # A scale multiplies effects that vary, so the dependence on it is never fixed.
        if kind == "fixed" and (probe.size(name) <= most or not program.is_pooled(name)):
            free.append(name)
        elif kind in ("fixed", "scaled") and probe.size(name) > 1 and is_signed:
            effects.append(name)
    # What only mixes other effects, as a Cholesky factor does, does nothing where they are zero.
    centred = {
        name: probe.anchors[ANCHOR + name][:1].reshape(probe.values[name][:1].shape)
        for name in effects
        if ANCHOR + name in probe.anchors
    }

    def acts_alone(name: str) -> bool:
        move = probe.spread(name) * probe.rng.uniform(1, 2, probe.values[name][:1].shape)
        alone, beside = (abs(probe.changes(name, move, at, [name])).max() for at in (centred, {}))
        return bool(alone > 1e-3 * beside)

    return free, [name for name in effects if name in centred or acts_alone(name)]


def _base(probe: Probe, names: list[str], free: list[str]) -> Arrays:
    """Where the design is measured: at the mean, or nearer zero if probabilities can round off."""
    sites = [name for name in probe.sites if name in (*probe.program.latent, *names, *free)]
    base = {name: probe.values[name].mean(axis=0, keepdims=True) for name in sites}
    if probe.saturates:
        base |= {name: 0 * base[name] for name in names}
        base |= {name: base[name] - base[name].mean() for name in free}
    return base


def _acts_as_random(probe: Probe, name: str, designs: Arrays, X: np.ndarray) -> bool:
    """A vector by group with a fixed prior is a set of fixed effects, unless only that prior tells
    it from the intercept or a coefficient.
    """
    own = designs[name]
    if own.shape[1] == 1 or not probe.is_indexed(name, list(designs)):
        return False
    scalars = [design for design in designs.values() if design.shape[1] == 1]
    others = np.hstack([X[:, np.ptp(X, axis=0) > 0], *scalars])
    rest = others - own @ np.linalg.lstsq(own, others)[0]
    return bool((abs(rest).max(axis=0) < 1e-4 * abs(others).max(axis=0)).any())


def _find_intercept(
    probe: Probe, designs: Arrays, block: np.ndarray | None, blocks: int, given: str | bool | None
) -> str | None:
    def is_intercept(design: np.ndarray) -> bool:
        if block is not None and design.shape[1] == blocks:
            return is_close(design[block >= 0], np.eye(blocks)[block[block >= 0]])
        return design.shape[1] == 1 and not probe.family.vector and is_close(design, 1.0)

    found = [
        name for name in designs if given in (None, True, name) and is_intercept(designs[name])
    ]
    if given and not found:
        raise ValueError(
            f"The model has no intercept{'' if given is True else f' {given!r}'}: a scalar, or "
            "one for each coefficient vector, that is added to every row. Leave intercept= out."
        )
    return next(iter(found), None)


class _Parts(NamedTuple):
    """The designs that were measured, to be held against the model elsewhere."""

    probe: Probe
    layout: Layout
    X: np.ndarray
    free: np.ndarray
    block: np.ndarray | None
    entries: np.ndarray | None  # each block's coefficients

    def of_coefficients(self, values: Arrays) -> np.ndarray:
        beta = np.hstack([as_rows(values[name]) for name in self.layout.coefficients])
        if self.entries is None:
            return beta @ self.X.T
        return np.einsum("snp,np->sn", beta[:, self.entries[self.block]], self.X)

    def of_free(self, values: Arrays) -> np.ndarray | float:
        if not self.layout.free:
            return 0.0
        free = np.hstack([as_rows(values[name]) for name in self.layout.free])
        return free @ self.free.T if free.shape[1] == self.free.shape[1] else free[:, self.block]

    def check_linear(self) -> None:
        """A projection may zero a coefficient or flip its sign, so the model is tried there too."""
        probe, names, held = self.probe, self.layout.coefficients, self.layout.names
        if not self.X.any():
            raise UnusableError(f"the model's likelihood does not depend on {listing(names)}")
        dense, linear = probe.eta({}, held, mask=True), self.of_coefficients(probe.values)
        for factor in 0.8, 0.0, -0.5:
            moved = {name: factor * probe.values[name] for name in names}
            change = probe.eta(moved, held, mask=True) - dense
            if np.isfinite(change).any() and not is_close(change, (factor - 1) * linear):
                raise not_linear(listing(names))
        moved = {name: 0.8 * probe.values[name] for name in names}
        outputs = probe.program(probe.values | moved, held, probe.anchors, list(probe.law.given))
        for role, values in probe.law.given.items():
            is_data = role not in probe.family.parameters
            if is_data and not np.array_equal(values[0], values[-1], equal_nan=True):
                raise UnusableError(f"the model's {role} is itself estimated")
            if not np.allclose(values, outputs[role], 1e-4, 0, equal_nan=True):
                raise UnusableError(f"the model's {role} depends on the coefficients")

    def offset(self, base: Arrays) -> tuple[np.ndarray, bool]:
        """The mean of what else the linear predictor holds, and whether that varies by draw."""
        probe, layout = self.probe, self.layout
        moved = {name: base[name].repeat(len(probe.law.eta[0]), 0) for name in layout.names}
        for name in layout.followers:
            values = probe.values[name]
            moved[name] = probe.anchors.get(ANCHOR + name, 0 * values).reshape(values.shape)
        known = self.of_coefficients(moved) + self.of_free(moved)
        rest = probe.eta(moved, layout.names) - known
        if not np.isfinite(rest).all():
            raise UnusableError("the model's mean is not finite on the scale of its link")
        rounding = (1e-6 if probe.is_rough else 1e-9) * abs(known).max()
        slack = 1e-3 * probe.law.eta.std(axis=1).mean() + rounding
        offset = rest.mean(axis=0)
        return offset * (abs(offset).max() > slack), bool(np.ptp(rest, axis=0).max() > slack)


def _effects(
    probe: Probe, layout: Layout, base: Arrays
) -> tuple[tuple[RandomEffect, ...], np.ndarray | None]:
    effects, places, first = [], [], 0
    for name in layout.followers:
        design, entries = probe.effect_design(name, base, [*layout.names, name])
        values = as_rows(probe.values[name]) - probe.anchors.get(ANCHOR + name, 0)
        variances = (values[:, entries] ** 2).mean(axis=(0, 1)).clip(min=1e-20)
        effects.append(RandomEffect(design, np.diag(variances)))
        places.append(first + entries.ravel())
        first += entries.size
    return tuple(effects), np.concatenate(places) if places else None
