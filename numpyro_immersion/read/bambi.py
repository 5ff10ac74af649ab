"""A Bambi model as a regression, by its own formula. Bambi itself is never imported."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from ..design.coding import Coding
from ..design.labels import positions
from ..design.tables import TableLike, as_frame, require_finite
from ..errors import listing
from ..families import FAMILIES, Family, Law, family_name
from ..families.links import LINKS
from ..regression import Parameter, RandomEffect, Rows
from ..traces.containers import SAMPLE_DIMS, Groups
from ..traces.layout import Layout, as_variables, by_draw, coordinate, labels, own_dims
from ..traces.specification import OFFSET, RANDOM_EFFECTS, Specification
from .base import Reading, Request, UnusableError, check_draws, regressions_of, scalar_parameter
from .draws import read_draws
from .matching import Match

SAME_MODEL = "Pass the model that the trace was fitted with."


def _variable(part: Any) -> str:
    """The name that a term or a parameter has in the trace."""
    return str(part.alias or part.name)


def _parts(model: Any) -> tuple[Any, dict[str, Any], Any]:
    """The response's term, each of the likelihood's parameters, and the one with the formula."""
    # Bambi renamed these two after version 0.17.
    parameters = model.parameters if hasattr(model, "parameters") else model.components
    response = getattr(model, "response_term", None) or model.response_component.term
    return response, dict(parameters), parameters[model.family.likelihood.parent]


def _family(model: Any) -> Family:
    (response, parameters, _), likelihood = _parts(model), model.family.likelihood
    name = family_name(model.family.name if "threshold" in parameters else likelihood.name)
    link = model.family.link[likelihood.parent].name
    if response.is_censored and name not in ("weibull", "exponential"):
        name = "censored_normal" if name == "gaussian" else None
    if (
        name is None
        or likelihood.dist is not None
        or response.is_truncated
        or response.is_constrained
    ):
        raise UnusableError(
            f"the model's likelihood, {model.family.name} for {response.name}, is not one that we know"
        )
    link = "log_mean" if (name, link) == ("weibull", "log") else link
    if link not in FAMILIES[name].links:
        raise UnusableError(
            f"the {link} link of the model's {name} likelihood is not one that we know"
        )
    for role, own in FAMILIES[name].parameters.items():
        if hasattr(parameters[role], "design") and model.family.link[role].name != own:
            raise UnusableError(f"the link of the model's {role} is not one that we know")
    if any(getattr(part, "hsgp_terms", None) for part in parameters.values()):
        raise UnusableError("the model has a Gaussian process")
    return FAMILIES[name](link)


@dataclass(frozen=True)
class BambiModel:
    """With its own data, or with a frame of new rows.

    `group_effects` may be "sample", to draw those of new groups from their prior.
    """

    model: Any
    specification: Specification
    frame: pd.DataFrame | None = None
    group_effects: bool | str = True
    needs_response: bool = False

    @cached_property
    def family(self) -> Family:
        return _family(self.model)

    @property
    def n(self) -> int:
        return len(self.model.data if self.frame is None else self.frame)

    def _columns(self, term: Any, frame: pd.DataFrame | None = None) -> Any:
        frame = self.frame if frame is None else frame
        try:
            values = term.term.data if frame is None else term.term.eval_new_data(frame)
        except (KeyError, ValueError) as error:
            problem = f"it has no column {error}." if isinstance(error, KeyError) else error
            raise ValueError(f"The new data cannot supply {term.name!r}: {problem}") from error
        if sparse.issparse(values):
            return sparse.csr_array(values, dtype=float)
        values = np.asarray(values, float).reshape(self.n, -1)
        require_finite(values, f"The term {term.name!r}")
        return values

    def _spread(
        self, term: Any, columns: Any, posterior: xr.Dataset, is_mean: bool
    ) -> tuple[Any, np.ndarray]:
        """A term's design over all columns of the linear predictor, and its variable's entries."""
        name, response = _variable(term), _parts(self.model)[0]
        dims, classes = own_dims(posterior, name), [d for d in response.coords if is_mean]
        order = sorted(dims, key=lambda dim: (dim in classes, not dim.endswith("__factor_dim")))
        entries = np.arange(len(labels(posterior, [name]))).reshape(
            [posterior.sizes[d] for d in dims]
        )
        entries = entries.transpose([dims.index(dim) for dim in order]).ravel()
        loadings = np.ones((1, 1))
        if is_mean and self.family.name == "ordinal":
            loadings = -np.ones((len(response.levels) - 1, 1))
        elif is_mean and self.family.vector:
            # The first category has no coefficients, and our columns are centred over categories.
            count = len(response.levels)
            loadings = np.eye(count)[:, 1:] - 1 / count
        if sparse.issparse(columns):
            return sparse.vstack(
                [sparse.kron(columns, row[None]) for row in loadings], "csr"
            ), entries
        return np.vstack([np.kron(columns, row[None]) for row in loadings]), entries

    def fixed(self, terms: list[Any], posterior: xr.Dataset, is_mean: bool = True) -> np.ndarray:
        """The design of common terms, in the order of their variables' entries."""
        columns = (
            self.family.vector
            and is_mean
            and len(_parts(self.model)[0].levels) - (self.family.name == "ordinal")
        )
        parts = [np.empty((self.n * (columns or 1), 0))]
        for term in terms:
            own = np.ones((self.n, 1)) if term.kind == "intercept" else self._columns(term)
            design, entries = self._spread(term, own, posterior, is_mean)
            parts.append(design[:, entries.argsort()])
        return np.hstack(parts)

    def free(self, posterior: xr.Dataset) -> np.ndarray:
        mean = _parts(self.model)[2]
        design = self.fixed([mean.intercept_term] if mean.intercept_term else [], posterior)
        if self.family.name != "ordinal":
            return design
        return np.hstack([design, np.eye(len(design) // self.n).repeat(self.n, axis=0)])

    def offset(self, part: Any, columns: int = 1) -> np.ndarray | float:
        total = sum((self._columns(term)[:, 0] for term in part.offset_terms.values()), 0.0)
        if np.ndim(total) and columns > 1:
            return np.outer(
                -np.ones(columns)
                if self.family.name == "ordinal"
                else (np.arange(columns) > 0) - 1 + 1 / columns,
                total,
            ).ravel()
        return total

    def random(
        self, term: Any, posterior: xr.Dataset, is_mean: bool = True
    ) -> tuple[Any, np.ndarray, np.ndarray]:
        """A group-specific term's design and entries, and each row's new group, or -1."""
        frame, new = self.frame, np.full(self.n, -1)
        if frame is not None:
            keys = sorted(term.term.factor.var_names & set(frame))
            own, seen = (
                pd.MultiIndex.from_frame(a[keys].astype(str)) if keys else None
                for a in (frame, self.model.data)
            )
            if keys and (unseen := ~own.isin(seen)).any():
                if self.group_effects != "sample":
                    raise ValueError(
                        f"The data has new groups in {term.name!r}. Pass group_effects='sample' to "
                        "draw their effects, or group_effects=False to leave all effects out."
                    )
                new[unseen] = pd.factorize(own[unseen])[0]
                first = self.model.data[keys].iloc[0]
                frame = frame.assign(
                    **{k: np.where(unseen, first[k], frame[k].astype(object)) for k in keys}
                ).astype(self.model.data[keys].dtypes)
        return *self._spread(
            term, sparse.csr_array(self._columns(term, frame)), posterior, is_mean
        ), new

    def _effects(
        self, part: Any, posterior: xr.Dataset, draws: Any, is_mean: bool
    ) -> np.ndarray | float:
        """The group-specific terms' share of a linear predictor, as (draws, rows of design)."""
        total: Any = 0.0
        for number, term in enumerate(
            part.group_specific_terms.values() if self.group_effects else []
        ):
            name, (design, entries, new) = _variable(term), self.random(term, posterior, is_mean)
            values, new = (
                by_draw(posterior, [name], draws)[:, entries],
                np.tile(new, design.shape[0] // self.n),
            )
            share = (design @ values.T).T
            if (new >= 0).any():
                width = len(entries) // len(term.groups)
                loads = design[new >= 0].toarray().reshape(-1, len(term.groups), width).sum(axis=1)
                scale = by_draw(
                    posterior, [f"{name}_{term.hyperprior_alias.get('sigma', 'sigma')}"], draws
                )
                normals = np.random.default_rng(number).standard_normal(
                    (len(values), new.max() + 1, width)
                )
                share[:, new >= 0] = np.einsum(
                    "snm,nm->sn", normals[:, new[new >= 0]] * scale[:, None], loads
                )
            total = total + share
        return total

    def parameters(self, posterior: xr.Dataset) -> dict[str, Parameter]:
        found = {}
        for role, link in self.family.parameters.items():
            part = _parts(self.model)[1][role]
            if not hasattr(part, "design"):
                found[role] = scalar_parameter(link, posterior, _source(part))
                continue
            terms = [*filter(None, [part.intercept_term]), *part.common_terms.values()]
            draws, design = (
                [by_draw(posterior, list(map(_variable, terms)))],
                [self.fixed(terms, posterior, False)],
            )
            for term in part.group_specific_terms.values() if self.group_effects else []:
                own, entries, new = self.random(term, posterior, False)
                draws.append(by_draw(posterior, [_variable(term)])[:, entries])
                design.append(own.toarray() * (new < 0)[:, None])
            found[role] = Parameter(
                link, np.hstack(draws), np.hstack(design), np.atleast_1d(self.offset(part))
            )
        return found

    @cached_property
    def observations(self) -> tuple[np.ndarray | None, np.ndarray | None, dict[str, np.ndarray]]:
        """y, the weights, and the trials or censoring limits."""
        response, family = _parts(self.model)[0], self.family
        if self.frame is not None and not self.needs_response:
            limits = {"lower": np.full(self.n, -np.inf), "upper": np.full(self.n, np.inf)}
            data = {role: limits[role] for role in family.data if role in limits}
            return (
                None,
                None,
                data
                | (
                    {"trials": self._new_response(response)[:, -1]}
                    if "trials" in family.data
                    else {}
                ),
            )
        values = (
            np.asarray(response.data, float).reshape(self.n, -1)
            if self.frame is None
            else self._new_response(response)
        )
        y, second = values[:, 0], values[:, -1]
        if response.is_censored:
            if not np.isin(second, (-1, 0, 1) if "lower" in family.data else (0, 1)).all():
                raise UnusableError("the model's kind of censoring is not one that we know")
            limits = {
                "lower": np.where(second == -1, y, -np.inf),
                "upper": np.where(second == 1, y, np.inf),
            }
            return y, None, {role: limits[role] for role in family.data}
        return (
            y,
            second if response.is_weighted else None,
            {"trials": second} if "trials" in family.data else {},
        )

    def _new_response(self, response: Any) -> np.ndarray:
        component = response.term.components[0]
        if response.categorical:
            raw = (
                self.frame[component.name]
                if not hasattr(component, "call")
                else component.call.eval(self.frame, component.env)
            )
            raw = np.asarray(raw).astype(str)
            if self.family.vector:
                return pd.Index(map(str, response.levels)).get_indexer(raw)[:, None] * 1.0
            return (raw == str(response.success))[:, None] * 1.0
        try:
            values = (
                component.call.eval(self.frame, component.env)
                if hasattr(component, "call")
                else self.frame[component.name]
            )
        except KeyError:
            # The successes of a binomial response are not needed for its trials.
            values = self._columns(response)
        return np.asarray(values.eval() if hasattr(values, "trials") else values, float).reshape(
            self.n, -1
        )

    def law(self, posterior: xr.Dataset, draws: Any = slice(None)) -> Law:
        layout, mean = self.specification.layout, _parts(self.model)[2]
        if self.family != self.specification.family or set(layout.names) != set(
            _layout(self.model).names
        ):
            raise ValueError("This is not the model that the result came from. Pass that one.")
        posterior, layout = in_model_order(self.model, posterior), _layout(self.model)
        design = np.hstack(
            [self.fixed(list(mean.common_terms.values()), posterior), self.free(posterior)]
        )
        if self.specification.shift is not None:
            design[:, : len(self.specification.shift)] -= self.specification.shift
        eta = by_draw(posterior, layout.names, draws) @ design.T + self.offset(
            mean, len(design) // self.n
        )
        eta += self._effects(mean, posterior, draws, True)
        given = {role: a.at(a.draws[draws]) for role, a in self.parameters(posterior).items()}
        y, weights, data = self.observations
        return Law(
            self.family, eta.reshape(len(eta), -1, self.n).swapaxes(0, 1), given | data, y, weights
        )

    def recompute(self, dense: xr.Dataset, projected: xr.Dataset) -> dict[str, xr.Variable]:
        law, name = self.law(projected), _variable(_parts(self.model)[2])
        if law.family.vector:
            values = np.moveaxis(law.mean(), 0, -1)
            values = values if own_dims(dense, name)[0] == "__obs__" else values.swapaxes(1, 2)
        else:
            values = LINKS[law.family.link.removesuffix("_mean")].inverse(law.eta[0])
        return (
            as_variables(values, dense, [name])
            if values[0].size == len(labels(dense, [name]))
            else {}
        )

    def reads(self, variable: str | None) -> bool:
        return variable is not None


def _source(part: Any) -> str | float:
    return float(part.prior) if isinstance(part.prior, int | float) else _variable(part)


def _layout(model: Any) -> Layout:
    _, parameters, mean = _parts(model)
    free = [_variable(part) for part in (mean.intercept_term, parameters.get("threshold")) if part]
    is_scalar = bool(mean.intercept_term) and not _parts(model)[0].coords
    coefficients, followers = (
        tuple(map(_variable, terms.values()))
        for terms in (mean.common_terms, mean.group_specific_terms)
    )
    return Layout(
        coefficients, free[0] if is_scalar else None, None, tuple(free[is_scalar:]), followers
    )


def in_model_order(model: Any, posterior: xr.Dataset) -> xr.Dataset:
    """The posterior with each term's levels in the model's order."""
    for part in _parts(model)[1].values():
        for term in [
            *getattr(part, "common_terms", {}).values(),
            *getattr(part, "group_specific_terms", {}).values(),
        ]:
            if _variable(term) not in posterior:
                raise ValueError(f"The posterior has no {_variable(term)!r}. {SAME_MODEL}")
            found = {
                dim: coordinate(posterior, dim) for dim in own_dims(posterior, _variable(term))
            }
            for levels in (list(map(str, levels)) for levels in term.coords.values()):
                dims = [dim for dim, own in found.items() if sorted(own) == sorted(levels)]
                if not dims:
                    raise ValueError(
                        f"The levels of {term.name!r} differ from the trace's. {SAME_MODEL}"
                    )
                if found[dims[0]] != levels:
                    posterior = posterior.isel(
                        {dims[0]: positions(levels, found[dims[0]], term.name)}
                    )
    return posterior


def _uncentred(model: Any, posterior: xr.Dataset) -> xr.Dataset:
    """Bambi samples on centred columns. It moves the intercept back only in traces that it stamps."""
    if (
        not model.center_predictors
        or "modeling_interface" in posterior.attrs
        or "inference_library" not in posterior.attrs
    ):
        return posterior
    for part in _parts(model)[1].values():
        if getattr(part, "intercept_term", None):
            name = _variable(part.intercept_term)
            for term in part.common_terms.values():
                means = np.asarray(term.term.data, float).reshape(len(model.data), -1).mean(axis=0)
                dims = [
                    d for d in own_dims(posterior, _variable(term)) if d not in posterior[name].dims
                ]
                shift = xr.dot(
                    posterior[_variable(term)],
                    xr.DataArray(means if dims else means[0], dims=dims),
                    dim=dims,
                )
                posterior = posterior.assign(
                    {name: (posterior[name] - shift).transpose(*SAMPLE_DIMS, ...)}
                )
    return posterior


def _reference_level(term: Any) -> str | None:
    components = term.term.components
    if len(components) > 1 or not term.categorical:
        return None
    lacking = [
        str(level) for level in components[0].levels if str(level) not in map(str, term.levels)
    ]
    return lacking[0] if len(lacking) == 1 else None


def read_bambi(groups: Groups, request: Request) -> Reading:
    if given := request.given("X", "coefficients", "intercept") + ["model_args"] * bool(
        request.model_args or request.model_kwargs
    ):
        raise ValueError(
            f"A Bambi model needs no {listing(given)}. To spare a term, name it in keep=."
        )
    model, (response, parameters, mean) = request.model, _parts(request.model)
    if not mean.common_terms:
        raise ValueError("The model has no common terms to select from, only an intercept.")
    posterior, layout = (
        _uncentred(model, in_model_order(model, groups["posterior"])),
        _layout(model),
    )
    groups, terms = (
        replace(groups, datasets=groups.datasets | {"posterior": posterior}),
        list(mean.common_terms.values()),
    )
    _check_terms(model, posterior, layout)
    names = [term.name for term in terms for _ in labels(posterior, [_variable(term)])]
    columns = (
        labels(posterior, layout.coefficients)
        if response.coords
        else [c for t in terms for c in t.term.labels]
    )
    match = Match(layout, Coding.numeric(columns), names)
    levels = {term.name: level for term in terms if (level := _reference_level(term))}
    try:
        family = _family(model)
        sources = {
            r: _source(parameters[r])
            for r in family.parameters
            if not hasattr(parameters[r], "design")
        }
        specification = Specification(
            *match, family, sources, response=_variable(response), reference_levels=levels
        )
        adapter = BambiModel(model, specification)
        y, weights, data = adapter.observations
    except UnusableError as error:
        reading = read_draws(
            groups,
            request,
            str(error),
            match._replace(layout=replace(layout, followers=())),
            len(model.data),
        )
        return replace(
            reading,
            specification=replace(reading.specification, reference_levels=levels),
            from_formula=True,
        )
    check_draws(posterior, [*layout.names, *(s for s in sources.values() if isinstance(s, str))])
    effects, entries, first = [], [], 0
    for term in mean.group_specific_terms.values():
        design, own, _ = adapter.random(term, posterior)
        values, width = by_draw(posterior, [_variable(term)]), len(own) // len(term.groups)
        # Bambi gives each of a group's effects its own variance, and no correlation.
        for k in range(width):
            effects.append(
                RandomEffect(
                    design[:, k::width], np.array([[np.mean(values[:, own[k::width]] ** 2)]])
                )
            )
            entries.append(first + own[k::width])
        first += len(own)
    X = adapter.fixed(terms, posterior)
    rows = Rows(
        X,
        adapter.free(posterior),
        adapter.n,
        y,
        adapter.offset(mean, len(X) // adapter.n),
        weights,
        data,
        tuple(effects),
    )
    specification = replace(
        specification,
        extra_terms=RANDOM_EFFECTS if effects else OFFSET if mean.offset_terms else None,
        needs_model=family.vector
        or len(sources) < len(family.parameters)
        or "lower" in family.data,
    )
    return Reading(
        groups,
        specification,
        regressions_of(specification, posterior, rows, adapter.parameters(posterior)),
        adapter,
        [name for name in [_variable(mean)] if name in posterior],
        match.coding.sources,
        np.concatenate(entries) if entries else None,
        from_formula=True,
    )


def _check_terms(model: Any, posterior: xr.Dataset, layout: Layout) -> None:
    """A trace of a larger model has every variable of this one."""
    parts = _parts(model)[1].values()
    needed = [
        *layout.names,
        *(s for p in parts if not hasattr(p, "design") and isinstance(s := _source(p), str)),
    ]
    if missing := [name for name in needed if name not in posterior]:
        raise ValueError(f"The posterior has no {listing(missing)}. {SAME_MODEL}")
    known = [
        *needed,
        *map(_variable, parts),
        *(_variable(t) for p in parts for t in getattr(p, "terms", {}).values()),
    ]
    stems = tuple(f"{name}_" for name in known)
    extra = [str(v) for v in posterior if v not in known and not str(v).startswith(stems)]
    if terms := [name for name in extra if name in model.data or set(name) & set(":|(")]:
        raise ValueError(f"The model lacks the trace's terms {listing(terms)}. {SAME_MODEL}")


def new_frame(data: TableLike) -> pd.DataFrame | None:
    frame = None if data is None else as_frame(data)
    if data is not None and frame is None:
        raise ValueError("With a Bambi model, new data is a frame with the formula's columns.")
    return frame


def factors_of(model: Any) -> set[str]:
    """The columns behind the factors among the common terms."""
    components = (
        c for term in _parts(model)[2].common_terms.values() for c in term.term.components
    )
    return {name for c in components if c.kind == "categoric" for name in c.var_names}
