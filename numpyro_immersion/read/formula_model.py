"""A Bambi model's designs and law, on its own rows or on new ones."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from ..design.tables import require_finite
from ..families import Family, Law
from ..families.links import LINKS
from ..regression import Parameter
from ..traces.layout import as_variables, by_draw, own_dims, size
from ..traces.specification import Specification
from .base import UnusableError, scalar_parameter
from .formula import Formula, has_formula, source_of, variable_of

SAME_ROW = np.ones((1, 1))


class Observations(NamedTuple):
    y: np.ndarray | None
    weights: np.ndarray | None
    data: dict[str, np.ndarray]  # the trials, or the censoring limits


class GroupTerm(NamedTuple):
    design: Any  # sparse; a row of a new group stands in the first row's group
    entries: np.ndarray  # of the term's variable, for each column of the design
    new: np.ndarray  # the number of each row's new group, or -1


@dataclass(frozen=True)
class BambiModel:
    """`group_effects` may be "sample", to draw those of new groups from their prior."""

    formula: Formula
    specification: Specification
    frame: pd.DataFrame | None = None
    group_effects: bool | str = True
    needs_response: bool = False

    @cached_property
    def family(self) -> Family:
        return self.formula.family()

    @property
    def n(self) -> int:
        return self.formula.rows if self.frame is None else len(self.frame)

    def _loadings(self, part: Any) -> np.ndarray:
        """How a column's coefficients enter each column of the linear predictor."""
        if part is not self.formula.mean or not self.family.vector:
            return SAME_ROW
        count = len(self.formula.response.levels)
        if self.family.name == "ordinal":
            return -np.ones((count - 1, 1))
        # The first category has no coefficients, and our columns are centred over categories.
        return np.eye(count)[:, 1:] - 1 / count

    def _columns(self, term: Any, frame: pd.DataFrame | None = None) -> Any:
        frame = self.frame if frame is None else frame
        try:
            values = term.term.data if frame is None else term.term.eval_new_data(frame)
        except (KeyError, ValueError) as error:
            raise _cannot_supply(term, error) from error
        if sparse.issparse(values):
            return sparse.csr_array(values, dtype=float)
        values = np.asarray(values, float).reshape(self.n, -1)
        require_finite(values, f"The term {term.name!r}")
        return values

    def _entries(self, term: Any, posterior: xr.Dataset) -> np.ndarray:
        """A variable's entries by group, then by the term's column, then by category."""
        dims, categories = own_dims(posterior, variable_of(term)), self.formula.response.coords
        order = sorted(dims, key=lambda dim: (dim in categories, not dim.endswith("__factor_dim")))
        shape = [posterior.sizes[dim] for dim in dims]
        entries = np.arange(np.prod(shape, dtype=int)).reshape(shape)
        return entries.transpose([dims.index(dim) for dim in order]).ravel()

    def fixed(self, part: Any, terms: list[Any], posterior: xr.Dataset) -> np.ndarray:
        """The design of common terms, in the order of their variables' entries."""
        loadings = self._loadings(part)
        designs = [np.empty((self.n * len(loadings), 0))]
        for term in terms:
            own = np.ones((self.n, 1)) if term.kind == "intercept" else self._columns(term)
            design = np.vstack([np.kron(own, row[None]) for row in loadings])
            designs.append(design[:, self._entries(term, posterior).argsort()])
        return np.hstack(designs)

    def free(self, posterior: xr.Dataset) -> np.ndarray:
        mean = self.formula.mean
        design = self.fixed(mean, [*filter(None, [mean.intercept_term])], posterior)
        if self.family.name != "ordinal":
            return design
        return np.hstack([design, np.eye(len(design) // self.n).repeat(self.n, axis=0)])

    def offset(self, part: Any) -> np.ndarray | float:
        if not part.offset_terms:
            return 0.0
        total = sum(self._columns(term)[:, 0] for term in part.offset_terms.values())
        return np.outer(self._loadings(part).sum(axis=1), total).ravel()

    def random(self, part: Any, term: Any, posterior: xr.Dataset) -> GroupTerm:
        frame, new, fitted = self.frame, np.full(self.n, -1), self.formula.data
        if frame is not None and (keys := sorted(term.term.factor.var_names & set(frame))):
            own, seen = (pd.MultiIndex.from_frame(a[keys].astype(str)) for a in (frame, fitted))
            if (unseen := ~own.isin(seen)).any():
                if self.group_effects != "sample":
                    raise ValueError(
                        f"The data has new groups in {term.name!r}. Pass group_effects='sample' to "
                        "draw their effects, or group_effects=False to leave all effects out."
                    )
                new[unseen] = pd.factorize(own[unseen])[0]
                known = {
                    k: np.where(unseen, fitted[k].iloc[0], frame[k].astype(object)) for k in keys
                }
                frame = frame.assign(**known).astype(fitted[keys].dtypes)
        columns = sparse.csr_array(self._columns(term, frame))
        blocks = [sparse.kron(columns, row[None]) for row in self._loadings(part)]
        design = sparse.csr_array(sparse.vstack(blocks))
        return GroupTerm(design, self._entries(term, posterior), np.tile(new, len(blocks)))

    def _group_terms(self, part: Any) -> list[Any]:
        return list(part.group_specific_terms.values()) if self.group_effects else []

    def _effects(self, posterior: xr.Dataset, draws: Any) -> np.ndarray | float:
        """The group-specific terms' share of the linear predictor, as (draws, rows of design)."""
        total: Any = 0.0
        for number, term in enumerate(self._group_terms(self.formula.mean)):
            design, entries, new = self.random(self.formula.mean, term, posterior)
            share = (design @ by_draw(posterior, [variable_of(term)], draws)[:, entries].T).T
            if (is_new := new >= 0).any():
                width = len(entries) // len(term.groups)
                loads = design[is_new].toarray().reshape(-1, len(term.groups), width).sum(axis=1)
                name = f"{variable_of(term)}_{term.hyperprior_alias.get('sigma', 'sigma')}"
                if name not in posterior:
                    raise ValueError(
                        f"New groups are drawn with the scale {name!r}, which the trace lacks. "
                        "Pass group_effects=False."
                    )
                shape = len(share), new.max() + 1, width
                effects = np.random.default_rng(number).standard_normal(shape)
                effects *= by_draw(posterior, [name], draws)[:, None]
                share[:, is_new] = np.einsum("snm,nm->sn", effects[:, new[is_new]], loads)
            total = total + share
        return total

    def parameters(self, posterior: xr.Dataset) -> dict[str, Parameter]:
        found = {}
        for role, link in self.family.parameters.items():
            part = self.formula.parameters[role]
            if not has_formula(part):
                found[role] = scalar_parameter(link, posterior, source_of(part))
                continue
            terms = [*filter(None, [part.intercept_term]), *part.common_terms.values()]
            draws = [by_draw(posterior, list(map(variable_of, terms)))]
            designs = [self.fixed(part, terms, posterior)]
            for term in self._group_terms(part):
                design, entries, new = self.random(part, term, posterior)
                draws.append(by_draw(posterior, [variable_of(term)])[:, entries])
                designs.append(design.toarray() * (new < 0)[:, None])
            offset = np.atleast_1d(self.offset(part))
            found[role] = Parameter(link, np.hstack(draws), np.hstack(designs), offset)
        return found

    @cached_property
    def observations(self) -> Observations:
        response, roles = self.formula.response, self.family.data
        if self.frame is not None and not self.needs_response:
            data = {"lower": np.full(self.n, -np.inf), "upper": np.full(self.n, np.inf)}
            if "trials" in roles:
                data["trials"] = self._new_response(self.frame)[:, -1]
            return Observations(None, None, {role: data[role] for role in roles})
        values = response.data if self.frame is None else self._new_response(self.frame)
        values = np.asarray(values, float).reshape(self.n, -1)
        y, second = values[:, 0], values[:, -1]
        if response.is_censored and not np.isin(second, [0, 1, -1][: 1 + len(roles)]).all():
            raise UnusableError("the model's kind of censoring is not one that we know")
        status = second * response.is_censored
        data = {
            "trials": second,
            "lower": np.where(status == -1, y, -np.inf),
            "upper": np.where(status == 1, y, np.inf),
        }
        return Observations(
            y, second if response.is_weighted else None, {r: data[r] for r in roles}
        )

    def _new_response(self, frame: pd.DataFrame) -> np.ndarray:
        response = self.formula.response
        component = response.term.components[0]
        try:
            is_call = hasattr(component, "call")
            values = component.call.eval(frame, component.env) if is_call else frame[component.name]
        except KeyError as error:
            if self.needs_response or hasattr(component.call.args[-1], "args"):
                raise _cannot_supply(response, error) from error
            # The successes of a binomial response are not needed for its trials.
            return self._columns(response)
        if not response.categorical:
            values = values.eval() if hasattr(values, "trials") else values
            return np.asarray(values, float).reshape(self.n, -1)
        text = np.asarray(values).astype(str)
        if not self.family.vector:
            return (text == str(response.success))[:, None] * 1.0
        codes = pd.Index(map(str, response.levels)).get_indexer(text)
        if (codes < 0).any():
            raise ValueError(
                f"The model was fitted without the response {str(text[codes < 0][0])!r}, so it "
                "cannot score it. Choose folds that leave every category in."
            )
        return codes[:, None] * 1.0

    def law(self, posterior: xr.Dataset, draws: Any = slice(None)) -> Law:
        formula, layout, own = self.formula, self.formula.layout, self.specification
        if self.family != own.family or set(layout.names) != set(own.layout.names):
            raise ValueError("This is not the model that the result came from. Pass that one.")
        posterior = formula.in_own_order(posterior)
        X = self.fixed(formula.mean, formula.terms, posterior) - np.array(own.shift or 0)
        eta = by_draw(posterior, layout.names, draws) @ np.hstack([X, self.free(posterior)]).T
        eta += self.offset(formula.mean) + self._effects(posterior, draws)
        given = {role: a.at(a.draws[draws]) for role, a in self.parameters(posterior).items()}
        y, weights, data = self.observations
        eta = eta.reshape(len(eta), -1, self.n).swapaxes(0, 1)
        return Law(self.family, eta, given | data, y, weights)

    def recompute(self, dense: xr.Dataset, projected: xr.Dataset) -> dict[str, xr.Variable]:
        if (name := variable_of(self.formula.mean)) not in dense:
            return {}
        law = self.law(projected)
        if law.family.vector:
            values = np.moveaxis(law.mean(), 0, -1)
            values = values if own_dims(dense, name)[0] == "__obs__" else values.swapaxes(1, 2)
        else:
            values = LINKS[law.family.link.removesuffix("_mean")].inverse(law.eta[0])
        return as_variables(values, dense, [name]) if values[0].size == size(dense, [name]) else {}

    def reads(self, variable: str | None) -> bool:
        return variable is not None


def _cannot_supply(term: Any, error: Exception) -> ValueError:
    problem = f"it has no column {error}." if isinstance(error, KeyError) else error
    return ValueError(f"The new data cannot supply {term.name!r}: {problem}")
