"""A NumPyro or PyMC model as a regression."""

from dataclasses import replace

import numpy as np
import xarray as xr

from ..design.coding import Coding
from ..design.limits import check_entries
from ..design.tables import as_floats, as_frame, read_table
from ..errors import listing
from ..families.links import LINKS
from ..regression import Parameter, RandomEffect, Rows
from ..traces.containers import SAMPLE_DIMS, Groups
from ..traces.layout import Layout, coordinate, draw_count, own_dims, spread_draws
from ..traces.specification import OFFSET, RANDOM_EFFECTS, Specification
from .base import (
    CHECKED_DRAWS,
    Reading,
    Request,
    UnusableError,
    check_draws,
    regressions_of,
    reproduces,
    scalar_parameter,
)
from .derived import find_derived
from .matching import INTERCEPT_NAMES, Match, match_coefficients, match_design, match_labels
from .probe import Probe, is_close
from .program import ANCHOR, LOG_DENSITY, OTHERS, SITE, Arrays, Program, ProgramModel, site_values

# The most directions in which a parameter with predictors of the model's own is followed.
MOST_DIRECTIONS = 32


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
            readings.append(_Reader(probe, groups, request).read())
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
        stored, computed = (
            probe.values[name].reshape(len(probe.values[name]), -1),
            probe.outputs[SITE + name],
        )
        if stored.shape != computed.shape or (
            np.isfinite(computed).all() and not is_close(stored, computed)
        ):
            raise ValueError(
                f"With these data the model does not reproduce the trace's {name!r}. Pass it with "
                "the data that it was fitted to."
            )


class _Reader:
    """One attempt, under one link."""

    def __init__(self, probe: Probe, groups: Groups, request: Request) -> None:
        self.probe, self.program, self.groups, self.request = probe, probe.program, groups, request
        self.posterior, self.family, self.n = (
            groups["posterior"],
            probe.family,
            probe.law.eta.shape[-1],
        )

    def read(self) -> Reading:
        probe, request, users = self.probe, self.request, None
        names = request.names or probe.find_coefficients()
        if any(probe.dependence(name) != "fixed" for name in names):
            raise UnusableError(
                f"the model's mean is not linear in {listing(names)} under a link that we know"
            )
        block_dim, block = self._find_blocks(names)
        free, effects = self._sort_sites(names, block_dim)
        held = [*names, *free]
        base = self._base(names, free)
        layout = Layout(tuple(names), None, block_dim)
        entries = layout.entries(self.posterior)[0] if block_dim else None
        X = np.hstack([probe.design(name, base, held, entries) for name in names])
        designs = {name: probe.design(name, base, held) for name in free}
        for name in free if block is None and not self.family.vector else []:
            if self._acts_as_random(name, designs, X):
                effects.append(name)
                del designs[name]
        layout, block, effects = self._with_free(layout, designs, block, effects)
        held, F = (
            layout.names,
            np.hstack([np.empty((probe.rows, 0)), *(designs[n] for n in layout.free)]),
        )
        self._check_linear(layout, X, block)
        if block_dim:
            F = np.ones((self.n, len(layout.free)))
        offset, is_known = self._offset(layout, X, F, block, base, effects)
        found = [probe.effect_design(name, base, [*held, name]) for name in effects]
        random = tuple(
            RandomEffect(Z, self._covariance(name, e)) for name, (Z, e) in zip(effects, found)
        )
        starts = np.cumsum([0, *map(probe.size, effects)])
        law = probe.law
        data = {role: law.given[role][0] for role in self.family.data if role in law.given}
        rows = Rows(X, F, self.n, self._response(), offset, law.weights, data, random, not is_known)
        self._check_density(rows, layout)
        sources, parameters, posterior = self._parameters(layout, block)

        outcomes = self._count_outcomes(X, block)
        table = X[::outcomes]
        if request.X is not None and not self.family.vector:
            users = match_design(posterior, request.X, names, False)
        match, is_argument = (users[0], True) if users else self._label(layout, table)
        extra = RANDOM_EFFECTS if effects or not is_known else OFFSET if np.any(offset) else None
        specification = Specification(
            replace(layout, followers=tuple(effects)),
            *match[1:],
            self.family,
            sources,
            per_outcome=outcomes > 1,
            index_holds_labels=False if block_dim else None,
            extra_terms=extra,
            response=self.program.response,
            needs_model=not is_argument or bool(layout.others) or not self._is_plain(sources),
            reference_levels=match.coding.reference_levels,
        )
        if users:
            specification = _relate(specification, read_table(users[1], match.coding).values, table)
        dependent = self._dependent(specification)
        # A site may also be computed from the value that the model gave to `deterministic`.
        spared = [str(n) for n in posterior if n not in self.program.computed or n in dependent]
        copies = find_derived(posterior, layout, -1, [*spared, str(specification.dispersion)])
        return Reading(
            replace(self.groups, datasets=self.groups.datasets | {"posterior": posterior}),
            specification,
            regressions_of(specification, posterior, rows, parameters, block),
            ProgramModel(self.program, specification, tuple(dependent)),
            [name for name in dependent + copies if name not in effects],
            users[2] if users else [],
            np.concatenate([start + e.ravel() for start, (_, e) in zip(starts, found)])
            if found
            else None,
        )

    def _is_plain(self, sources: dict[str, str | float]) -> bool:
        """Whether new rows need nothing but X, an offset, trials and weights."""
        return (
            set(sources) == set(self.family.parameters)
            and not self.family.vector
            and "lower" not in self.family.data
        )

    def _find_blocks(self, names: list[str]) -> tuple[str | None, np.ndarray | None]:
        """The dimension along which each row has a vector of the model's own, and each row's place on it."""
        dims = own_dims(self.posterior, names[0])
        long = [dim for dim in dims if self.posterior.sizes[dim] > 1]
        if len(names) > 1 or len(long) != 2 or self.family.vector:
            return None, None
        found = self.probe.grouping(names[0], {}, names)
        return (None, None) if found is None else (dims[found[0]], found[1])

    def _sort_sites(self, names: list[str], block_dim: str | None) -> tuple[list[str], list[str]]:
        """The other sites in which the linear predictor is linear: unpenalised ones, and random."""
        probe, given = self.probe, self.request.intercept
        free: list[str] = []
        effects: list[str] = []
        most = (
            len(probe.law.eta)
            if self.family.vector
            else self.posterior.sizes[block_dim]
            if block_dim
            else 1
        )
        # An intercept or cutpoints may be computed, and then stand for the sites above them.
        computed = [n for n in self.program.computed if n in probe.sites and probe.size(n) <= most]
        computed = [
            n for n in computed if n == given or n.lower() in INTERCEPT_NAMES or probe.size(n) > 1
        ]
        sampled = [name for name in self.program.latent if name in probe.sites]
        # One for each block comes first, since it can take up more than the mean above it.
        sampled.sort(key=lambda name: not (block_dim and probe.size(name) == most))
        for name in [n for n in (*computed, *sampled) if n not in names]:
            kind, is_small = probe.dependence(name, [*names, *free]), probe.size(name) <= most
            if name in computed:
                free += [name] * (kind == "fixed" and probe.is_level(name, [*names, *free]))
            elif kind == "fixed" and (is_small or not self.program.is_pooled(name)):
                free.append(name)
            elif kind in ("fixed", "scaled") and probe.size(name) > 1:
                if ANCHOR + name in probe.anchors or (probe.values[name] < 0).any():
                    effects.append(name)
        return free, effects

    def _acts_as_random(self, name: str, designs: Arrays, X: np.ndarray) -> bool:
        """A vector by group with a fixed prior is a set of fixed effects, unless only that prior
        tells it from the intercept or a coefficient.
        """
        if designs[name].shape[1] == 1 or not self.probe.is_indexed(name, list(designs)):
            return False
        others = np.hstack(
            [X[:, np.ptp(X, axis=0) > 0], *(d for n, d in designs.items() if d.shape[1] == 1)]
        )
        rest = others - designs[name] @ np.linalg.lstsq(designs[name], others)[0]
        return bool((abs(rest).max(axis=0) < 1e-6 * abs(others).max(axis=0)).any())

    def _base(self, names: list[str], free: list[str]) -> Arrays:
        """Where the design is measured: at the mean, or nearer zero if probabilities can round off."""
        probe = self.probe
        base = {
            n: probe.values[n].mean(axis=0, keepdims=True)
            for n in probe.sites
            if n in (*self.program.latent, *names, *free)
        }
        if probe.saturates:
            base |= {name: 0 * base[name] for name in names}
            base |= {name: base[name] - base[name].mean() for name in free}
        return base

    def _with_free(
        self, layout: Layout, designs: Arrays, block: np.ndarray | None, effects: list[str]
    ) -> tuple[Layout, np.ndarray | None, list[str]]:
        """Find the intercept among the free sites. It may also place the rows of zeros."""
        given, blocks = self.request.intercept, layout.blocks(self.posterior)

        def is_intercept(name: str) -> bool:
            design = designs[name]
            if block is not None and design.shape[1] == blocks:
                return is_close(design[block >= 0], np.eye(blocks)[block[block >= 0]])
            return design.shape[1] == 1 and not self.family.vector and is_close(design, 1.0)

        found = [name for name in designs if given in (None, True, name) and is_intercept(name)]
        if given and not found:
            raise ValueError(
                f"The model has no intercept{'' if given is True else f' {given!r}'}: a scalar, or "
                "one for each coefficient vector, that is added to every row. Leave intercept= out."
            )
        layout = replace(layout, intercept=next(iter(found), None))
        if block is None:
            return (
                replace(layout, others=tuple(n for n in designs if n != layout.intercept)),
                None,
                effects,
            )
        if found and designs[found[0]].shape[1] > 1:
            block = designs[found[0]].argmax(axis=1)
        return layout, block.clip(min=0), []

    def _linear(
        self,
        layout: Layout,
        values: Arrays,
        names: list[str],
        design: np.ndarray,
        block: np.ndarray | None,
    ) -> np.ndarray:
        """These sites' share of the linear predictor."""
        flat = np.hstack(
            [
                np.empty((len(next(iter(values.values()))), 0)),
                *(values[n].reshape(len(values[n]), -1) for n in names),
            ]
        )
        if block is None or flat.shape[1] == design.shape[1]:
            return flat @ design.T
        entries = (
            layout.entries(self.posterior)[0]
            if names == list(layout.coefficients)
            else np.arange(flat.shape[1])[:, None]
        )
        return np.einsum("snp,np->sn", flat[:, entries[block]], design)

    def _check_linear(self, layout: Layout, X: np.ndarray, block: np.ndarray | None) -> None:
        """A projection may zero a coefficient or flip its sign, so the model is tried there too."""
        probe, names = self.probe, list(layout.coefficients)
        if not X.any():
            raise UnusableError(f"the model's likelihood does not depend on {listing(names)}")
        dense, linear = (
            probe.eta({}, layout.names, mask=True),
            self._linear(layout, probe.values, names, X, block),
        )
        for factor in 0.8, 0.0, -0.5:
            moved = {name: factor * probe.values[name] for name in names}
            change = probe.eta(moved, layout.names, mask=True) - dense
            if np.isfinite(change).any() and not is_close(change, (factor - 1) * linear):
                raise UnusableError(
                    f"the model's mean is not linear in {listing(names)} under a link that we know"
                )
        outputs = self.program(
            probe.values | {n: 0.8 * probe.values[n] for n in names}, layout.names, probe.anchors
        )
        for role, values in probe.law.given.items():
            is_fixed = role in self.family.parameters or (values == values[0]).all()
            if not is_fixed or not np.allclose(values, outputs[role], 1e-4, 0):
                raise UnusableError(f"the model's {role} depends on the coefficients")

    def _offset(
        self,
        layout: Layout,
        X: np.ndarray,
        F: np.ndarray,
        block: np.ndarray | None,
        base: Arrays,
        effects: list[str],
    ) -> tuple[np.ndarray, bool]:
        """The mean of what else the linear predictor holds, and whether that is fixed."""
        probe, count = self.probe, len(self.probe.law.eta[0])
        moved = {name: base[name].repeat(count, 0) for name in layout.names}
        for name in effects:
            values = probe.values[name]
            moved[name] = probe.anchors.get(ANCHOR + name, 0 * values).reshape(values.shape)
        eta = probe.eta(moved, layout.names)
        known = self._linear(layout, moved, list(layout.coefficients), X, block) + self._linear(
            layout, moved, layout.free, F, block
        )
        rest, spread = eta - known, probe.law.eta.std(axis=1).mean()
        slack = 1e-3 * spread + (1e-6 if probe.is_rough else 1e-9) * abs(known).max()
        if not np.isfinite(rest).all():
            raise UnusableError("the model's mean is not finite on the scale of its link")
        offset = rest.mean(axis=0)
        return offset * (abs(offset).max() > slack), bool(np.ptp(rest, axis=0).max() <= slack)

    def _covariance(self, name: str, entries: np.ndarray) -> np.ndarray:
        values = self.probe.values[name].reshape(len(self.probe.values[name]), -1)
        values = (values - self.probe.anchors.get(ANCHOR + name, 0))[:, entries]
        return np.diag((values**2).mean(axis=(0, 1)).clip(min=1e-20))

    def _response(self) -> np.ndarray:
        if self.probe.law.y is not None:
            return self.probe.law.y
        y = self.groups.variables("observed_data").get(self.program.response, self.request.y)
        if y is None or np.shape(y) != self.program.shape:
            raise ValueError(
                f"The model's {self.program.response!r} is not observed. Put the response among "
                "model_args or model_kwargs, as for the fit."
            )
        return as_floats(y, "y").ravel()

    def _check_density(self, rows: Rows, layout: Layout) -> None:
        """Our likelihood must be the model's own, and the only one that bears on the regression."""
        probe = self.probe
        own = probe.outputs.get(LOG_DENSITY)
        if own is not None and not reproduces(
            probe.law._replace(weights=None),
            np.where(rows.counts > 0, own, probe.law._replace(weights=None).log_likelihood()),
        ):
            raise UnusableError(
                f"the model's likelihood is not the {self.family.name} one that it looks like"
            )

        def bears_on_others(names: list[str]) -> bool:
            moved = {name: probe.values[name] + probe.spread(name) for name in names}
            outputs = self.program(probe.values | moved, layout.names, None, [OTHERS])
            return not np.allclose(outputs[OTHERS], probe.outputs[OTHERS], 1e-9, 0)

        # A factor on the coefficients alone is part of their prior.
        if (
            OTHERS in probe.outputs
            and bears_on_others(list(layout.coefficients))
            and (not layout.free or bears_on_others(layout.free))
        ):
            raise UnusableError("another observed site or potential depends on the regression")

    def _parameters(
        self, layout: Layout, block: np.ndarray | None
    ) -> tuple[dict[str, str | float], dict[str, Parameter], xr.Dataset]:
        """A scalar that is no site, such as the sigma of a precision, is added to the posterior."""
        posterior, draws = self.posterior, spread_draws(self.posterior, CHECKED_DRAWS)
        sizes = (1, layout.blocks(posterior))
        variables = [
            n
            for n in self.probe.sites
            if self.probe.size(n) in sizes and (posterior[n].values > 0).all()
        ]
        sources: dict[str, str | float] = {}
        parameters = {}
        for role, link in self.family.parameters.items():
            values = LINKS[link].forward(self.probe.law.given[role])
            options = [
                (n, scalar_parameter(link, posterior, n, block))
                for n in variables
                if link == "log" or (posterior[n].values < 1).all()
            ]
            gaps = [
                values - parameter.draws[draws] @ parameter.design.T for _, parameter in options
            ]
            fitting = [k for k, gap in enumerate(gaps) if np.ptp(gap, axis=0).max() < 1e-5]
            if fitting:
                best = min(fitting, key=lambda k: abs(gaps[k]).max())
                (source, parameter), pattern = options[best], gaps[best][0]
            elif np.ptp(values, axis=0).max() < 1e-5:
                is_even = np.ptp(values[0]) < 1e-5
                source = float(LINKS[link].inverse(values[0, 0] * is_even))
                parameter, pattern = (
                    scalar_parameter(link, posterior, source),
                    values[0] - values[0, 0] * is_even,
                )
            else:
                check_entries(draws=draw_count(posterior), width=self.n, what="rows", copies=2)
                every = self.program(site_values(posterior), layout.names, None, [role])[role]
                if np.ptp(values - values[:, :1], axis=0).max() > 1e-5:
                    parameters[role] = _with_predictors(link, LINKS[link].forward(every))
                    continue
                source, shape = (
                    f"{self.program.response}_{role}".replace("/", "_"),
                    posterior[layout.coefficients[0]].transpose(*SAMPLE_DIMS, ...).shape[:2],
                )
                posterior = posterior.assign(
                    {source: (SAMPLE_DIMS, every[:, 0].reshape(shape).copy())}
                )
                parameter, pattern = (
                    scalar_parameter(link, posterior, source),
                    values[0] - values[0, 0],
                )
            is_plain = abs(pattern).max() < 1e-5
            parameters[role] = (
                parameter if is_plain else parameter._replace(offset=parameter.offset + pattern)
            )
            if is_plain or (self.family.quadratic and role == "sigma" and np.ptp(pattern) > 1e-5):
                sources[role] = source
        return sources, parameters, posterior

    def _count_outcomes(self, X: np.ndarray, block: np.ndarray | None) -> int:
        """How many columns y has, if each has its own coefficients on a common X; or else 1."""
        if block is None or len(shape := self.program.shape) != 2:
            return 1
        X, block = X.reshape(*shape, -1), block.reshape(shape)
        is_placed = ((block == np.arange(shape[1])) | ~X.any(axis=2)).all()
        return (
            shape[1] if is_placed and block.max() + 1 == shape[1] and is_close(X, X[:, :1]) else 1
        )

    def _label(self, layout: Layout, X: np.ndarray) -> tuple[Match, bool]:
        """Names for the columns, and whether X is one of the model's arguments as it stands."""
        names = list(layout.coefficients)
        if self.family.name == "categorical":
            return self._label_categories(names, X), False
        X = -X[: self.n] if self.family.vector else X
        coding, is_argument = Coding.numeric(range(X.shape[1]), named=False), False
        for argument in [
            *self.program.arguments,
            *([self.request.X] if self.family.vector else []),
        ]:
            if getattr(argument, "shape", ())[:1] == X.shape[:1] and len(argument.shape) == 2:
                try:
                    table = read_table(argument)
                except ValueError:
                    continue
                if table.values.shape == X.shape and is_close(table.values, X, 1e-5):
                    is_argument = True
                    coding = table.coding if as_frame(argument) is not None else coding
        vectors = self.posterior[names]
        if layout.block_dim:
            vectors = vectors.isel({layout.block_dim: 0}, drop=True)
        if not coding.named or sum(vectors.sizes[d] > 1 for d in own_dims(vectors, names[0])) > 1:
            return match_labels(vectors, names, None), is_argument
        return match_coefficients(vectors, coding, names, False), is_argument

    def _label_categories(self, names: list[str], X: np.ndarray) -> Match:
        """A predictor's coefficients for all categories are one term."""
        match, terms = match_labels(self.posterior, names, None), []
        sizes = np.linalg.norm(X.reshape(-1, self.n, X.shape[1]), axis=0)
        profiles = np.split(
            sizes / np.linalg.norm(sizes, axis=0).clip(min=1e-300),
            np.cumsum(list(map(self.probe.size, names)))[:-1],
            1,
        )
        for name, profile in zip(names, profiles):
            dims, shape = own_dims(self.posterior, name), self.probe.values[name].shape[1:]
            profile = profile.reshape(self.n, *shape)
            varying = [
                k for k in range(len(shape)) if not is_close(profile, profile.take([0], k + 1))
            ]
            places = [coordinate(self.posterior, dims[k]) for k in varying]
            for entry in np.ndindex(*shape):
                own = ", ".join(labels[entry[k]] for k, labels in zip(varying, places))
                terms.append(own if own and len(names) == 1 else f"{name}[{own}]" if own else name)
        return match._replace(terms=terms)

    def _dependent(self, specification: Specification) -> list[str]:
        """The sites that change when a projection does."""
        probe, layout = self.probe, specification.layout
        held = [*layout.names, *filter(None, [specification.dispersion])]
        names = [n for n in (*held, *layout.followers) if n in probe.sites]
        trials = [{n: factor * probe.values[n] for n in names} for factor in (1.0, 0.0, 0.7)]
        dense, *others = (
            self.program(probe.values | moved, held, probe.anchors) for moved in trials
        )
        return [
            name
            for name in (*self.program.latent, *self.program.computed)
            if name not in held
            and any(
                not np.allclose(
                    *(
                        o[SITE + name] - (m[name].reshape(len(m[name]), -1) if name in m else 0)
                        for o, m in ((dense, trials[0]), (other, moved))
                    ),
                    1e-9,
                    1e-12,
                )
                for other, moved in zip(others, trials[1:])
            )
        ]


def _with_predictors(link: str, values: np.ndarray) -> Parameter:
    """A parameter that differs by row and by draw. Its draws span its design."""
    offset = values.mean(axis=0)
    _, sizes, vectors = np.linalg.svd(
        values[:: -(-len(values) // 256)] - offset, full_matrices=False
    )
    design = vectors[sizes > 1e-5 * sizes[0]][:MOST_DIRECTIONS].T * np.sqrt(len(offset))
    return Parameter(link, (values - offset) @ design / len(offset), design, offset)


def _relate(specification: Specification, given: np.ndarray, X: np.ndarray) -> Specification:
    """How the model gets its matrix from the user's X: by a shift, or by rescaling as well."""
    if given.shape == X.shape:
        gap = given - X
        slack = 1e-5 * np.ptp(X, axis=0) + 1e-6 * abs(given).max(axis=0)
        if (abs(gap - gap.mean(axis=0)) <= slack).all():
            return replace(
                specification, shift=gap.mean(axis=0).tolist() if (abs(gap) > slack).any() else None
            )
        ours, theirs = (
            abs(a - a.mean(axis=0)) * b.std(axis=0) for a, b in [(given, X), (X, given)]
        )
        if (abs(ours - theirs) <= 1e-4 * given.std(axis=0) * np.ptp(X, axis=0)).all():
            return replace(specification, needs_model=True)
    raise ValueError(
        "X is not the matrix that the model multiplies the coefficients by. Leave X out: the model "
        "supplies its own."
    )
