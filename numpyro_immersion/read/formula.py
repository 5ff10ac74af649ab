"""What a Bambi model says of itself. Bambi is never imported."""

from typing import Any

import pandas as pd
import xarray as xr

from ..design.labels import positions
from ..design.tables import TableLike, as_frame
from ..families import FAMILIES, Family, family_name
from ..traces.layout import Layout, coordinate, own_dims
from .base import UnusableError

SAME_MODEL = "Pass the model that the trace was fitted with."


def variable_of(part: Any) -> str:
    """The name that a term or a parameter has in the trace."""
    return str(part.alias or part.name)


def has_formula(parameter: Any) -> bool:
    return hasattr(parameter, "design")


def source_of(parameter: Any) -> str | float:
    """The value or the variable of a parameter that has no formula."""
    is_known = isinstance(parameter.prior, int | float)
    return float(parameter.prior) if is_known else variable_of(parameter)


def reference_level(term: Any) -> str | None:
    components = term.term.components
    if len(components) > 1 or not term.categorical:
        return None
    lacking = {*map(str, components[0].levels)} - {*map(str, term.levels)}
    return lacking.pop() if len(lacking) == 1 else None


def new_frame(data: TableLike) -> pd.DataFrame | None:
    frame = None if data is None else as_frame(data)
    if data is not None and frame is None:
        raise ValueError("With a Bambi model, new data is a frame with the formula's columns.")
    return frame


class Formula:
    def __init__(self, model: Any) -> None:
        self.model = model
        # Bambi renamed these two after version 0.17.
        self.parameters = dict(
            model.parameters if hasattr(model, "parameters") else model.components
        )
        self.response = getattr(model, "response_term", None) or model.response_component.term
        self.mean = self.parameters[model.family.likelihood.parent]
        self.terms = list(self.mean.common_terms.values())
        self.predicted = list(filter(has_formula, self.parameters.values()))

    @property
    def rows(self) -> int:
        return len(self.response.data)

    @property
    def data(self) -> pd.DataFrame:
        """The rows that were fitted: with `dropna=True`, only the complete ones."""
        data = self.model.data
        if len(data) == self.rows:
            return data
        used = {name for part in self.predicted for name in part.design.model.var_names}
        return data.dropna(subset=[name for name in data if name in used])

    @property
    def factors(self) -> set[str]:
        """The columns behind the factors among the common terms."""
        components = (component for term in self.terms for component in term.term.components)
        return {name for c in components if c.kind == "categoric" for name in c.var_names}

    @property
    def layout(self) -> Layout:
        intercept = self.mean.intercept_term
        free = [variable_of(part) for part in (intercept, self.parameters.get("threshold")) if part]
        return Layout(
            tuple(map(variable_of, self.terms)),
            free.pop(0) if intercept and not self.response.coords else None,
            None,
            tuple(free),
            tuple(map(variable_of, self.mean.group_specific_terms.values())),
        )

    def family(self) -> Family:
        own, response = self.model.family, self.response
        name = family_name(own.name if "threshold" in self.parameters else own.likelihood.name)
        if response.is_censored and name not in ("weibull", "exponential"):
            name = "censored_normal" if name == "gaussian" else None
        is_bounded = response.is_truncated or response.is_constrained
        if name is None or own.likelihood.dist is not None or is_bounded:
            raise UnusableError(
                f"the model's likelihood, {own.name} for {response.name}, is not one that we know"
            )
        link = own.link[own.likelihood.parent].name
        link = "log_mean" if (name, link) == ("weibull", "log") else link
        if link not in FAMILIES[name].links:
            raise UnusableError(
                f"the {link} link of the model's {name} likelihood is not one that we know"
            )
        for role, usual in FAMILIES[name].parameters.items():
            if has_formula(self.parameters[role]) and own.link[role].name != usual:
                raise UnusableError(f"the link of the model's {role} is not one that we know")
        if any(part.hsgp_terms for part in self.predicted):
            raise UnusableError("the model has a Gaussian process")
        return FAMILIES[name](link)

    def in_own_order(self, posterior: xr.Dataset) -> xr.Dataset:
        """The posterior with each term's levels in the model's order."""
        for part in self.predicted:
            for term in *part.common_terms.values(), *part.group_specific_terms.values():
                posterior = _with_levels_of(term, posterior)
        return posterior


def _with_levels_of(term: Any, posterior: xr.Dataset) -> xr.Dataset:
    if (name := variable_of(term)) not in posterior:
        raise ValueError(f"The model has the term {name!r}, but the trace has not. {SAME_MODEL}")
    found = {dim: coordinate(posterior, dim) for dim in own_dims(posterior, name)}
    for levels in (list(map(str, levels)) for levels in term.coords.values()):
        dims = [dim for dim, own in found.items() if sorted(own) == sorted(levels)]
        if not dims:
            raise ValueError(f"The levels of {term.name!r} differ from the trace's. {SAME_MODEL}")
        if found[dims[0]] != levels:
            posterior = posterior.isel({dims[0]: positions(levels, found[dims[0]], term.name)})
    return posterior
