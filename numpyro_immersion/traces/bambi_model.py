"""A Bambi model as a regression. Bambi itself is never imported."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..design.coding import Coding
from ..design.limits import check_entries
from ..design.tables import TableLike, as_frame, require_finite
from ..errors import listing
from .consistency import DECISIVE, Fit, centred
from .containers import SAMPLE_DIMS, Groups
from .inputs import Inputs
from .layout import Layout, coordinate, own_dims
from .observations import check_draws
from .regression import Regression, describe_offset
from .specification import Rows, Specification

# Bambi's likelihoods, with our name for each and the one link that it may have.
LIKELIHOODS = {
    "Normal": ("gaussian", "identity"),
    "StudentT": ("student_t", "identity"),
    "Bernoulli": ("bernoulli", "logit"),
    "Binomial": ("binomial", "logit"),
    "Poisson": ("poisson", "log"),
    "NegativeBinomial": ("negative_binomial", "log"),
}


def _variable(part: Any) -> str:
    """The name that a term or a parameter has in the trace."""
    return str(part.alias or part.name)


class Formula:
    """The parts of a supported Bambi model, checked against a posterior."""

    def __init__(self, model: Any, posterior: xr.Dataset) -> None:
        # Bambi renamed these two after version 0.17.
        parameters = model.parameters if hasattr(model, "parameters") else model.components
        self.response = getattr(model, "response_term", None) or model.response_component.term
        self.mean, self.posterior = parameters[model.family.likelihood.parent], posterior
        auxiliary = {name: part for name, part in parameters.items() if part is not self.mean}
        family = self._supported_family(model.family, auxiliary)
        self.terms = list(self.mean.common_terms.values())
        self.group_terms = list(self.mean.group_specific_terms.values())
        if not self.terms:
            raise ValueError("The model has no common terms to select from, only an intercept.")
        intercept = self.mean.intercept_term
        self.specification = Specification(
            Layout(tuple(map(_variable, self.terms)), intercept and _variable(intercept)),
            Coding.numeric(label for term in self.terms for label in term.term.labels),
            family,
            {
                name: float(part.prior) if isinstance(part.prior, int | float) else _variable(part)
                for name, part in auxiliary.items()
            },
            response=_variable(self.response),
        )
        self._check_posterior(model.data)

    def _supported_family(self, family: Any, auxiliary: dict[str, Any]) -> str:
        likelihood = family.likelihood
        if likelihood.name not in LIKELIHOODS or likelihood.dist is not None:
            raise ValueError(
                f"The family {family.name!r} is not supported. The supported likelihoods are "
                f"{listing(LIKELIHOODS)}."
            )
        name, link = LIKELIHOODS[likelihood.name]
        if likelihood.parent not in ("mu", "p") or family.link[likelihood.parent].name != link:
            raise ValueError(
                f"The {family.link[likelihood.parent].name} link of {likelihood.parent} is not "
                f"supported. Fit the {name} family's mean with the {link} link."
            )
        for kind in "censored", "truncated", "constrained":
            if getattr(self.response, f"is_{kind}"):
                raise ValueError(f"A {kind} response is not supported: the projection ignores it.")
        if self.response.is_weighted and (link == "identity" or name == "binomial"):
            raise ValueError(
                f"A weighted response is not supported in the {name} family. Repeat the rows."
            )
        if modelled := [name for name, part in auxiliary.items() if hasattr(part, "design")]:
            raise ValueError(
                f"Distributional models are not supported: {listing(modelled)} has a formula of "
                "its own, and the projection would weigh the rows wrongly."
            )
        if self.mean.hsgp_terms:
            raise ValueError(
                f"Gaussian-process terms are not supported: {listing(self.mean.hsgp_terms)}. Use "
                "a spline, such as bs(x, df=5)."
            )
        return name

    def _check_posterior(self, data: pd.DataFrame) -> None:
        advice = "Pass the model that the trace was fitted with."
        needed = [*self.specification.variables, *map(_variable, self.group_terms)]
        if missing := [name for name in needed if name not in self.posterior]:
            raise ValueError(f"The posterior has no {listing(missing)}. {advice}")
        for term in [*self.terms, *self.group_terms]:
            dims = own_dims(self.posterior, _variable(term))
            found = sorted(coordinate(self.posterior, dim) for dim in dims)
            if found != sorted(list(map(str, levels)) for levels in term.coords.values()):
                raise ValueError(f"The levels of {term.name!r} differ from the trace's. {advice}")
        # A trace of a larger model has every variable of this one.
        known = [*needed, _variable(self.mean)]
        stems = tuple(f"{name}_" for name in known)
        extra = [str(v) for v in self.posterior if v not in known and not str(v).startswith(stems)]
        if terms := [name for name in extra if name in data or set(name) & set(":|(")]:
            raise ValueError(f"The model lacks the trace's terms {listing(terms)}. {advice}")

    def rows(self, data: TableLike = None, group_effects: bool = True) -> Rows:
        """The rows of the model's own data, or of raw new data."""
        frame = None if data is None else as_frame(data)
        if data is not None and frame is None:
            raise ValueError("With a Bambi model, new data is a frame with the formula's columns.")
        X = np.column_stack([_columns(term, frame) for term in self.terms]).astype(float)
        require_finite(X, "X", self.specification.coding.names)
        parts = [np.ravel(_columns(term, frame)) for term in self.mean.offset_terms.values()]
        if group_effects:
            parts += [self._group_effect(term, frame, len(X)) for term in self.group_terms]
        offset = sum(parts, np.zeros(len(X))) if parts else None
        if offset is not None:
            require_finite(offset.T, "The offset")
        is_binomial = self.specification.family_name == "binomial"
        if frame is not None:
            trials = np.asarray(_columns(self.response, frame), float) if is_binomial else None
            return Rows(X, offset=offset, trials=trials)
        y, *second = np.asarray(self.response.data, float).reshape(len(X), -1).T
        if is_binomial:
            return Rows(X, y, offset=offset, trials=second[0])
        return Rows(X, y, offset=offset, weights=second[0] if second else None)

    def _group_effect(self, term: Any, frame: pd.DataFrame | None, n: int) -> np.ndarray:
        """Its share of the linear predictor, as (draws, rows)."""
        effects = self.posterior[_variable(term)]
        factor = next(dim for dim in effects.dims if str(dim).endswith("__factor_dim"))
        values = effects.transpose(*SAMPLE_DIMS, factor, ...).to_numpy()
        values = values.reshape(len(values) * values.shape[1], -1)
        check_entries(len(values), n, "rows of random effects", 2)
        advice = " To predict for new groups without their effects, pass group_effects=False."
        design = _columns(term, frame, advice)
        if design.shape[1] != values.shape[1]:
            raise ValueError(f"The data has new groups in {term.name!r}.{advice}")
        return np.asarray(design @ values.T).T


def _columns(term: Any, frame: pd.DataFrame | None, advice: str = "") -> Any:
    if frame is None:
        return term.term.data
    try:
        return term.term.eval_new_data(frame)
    except (KeyError, ValueError) as error:
        problem = f"it has no column {error}." if isinstance(error, KeyError) else error
        raise ValueError(f"The new data cannot supply {term.name!r}: {problem}{advice}") from error


def read_bambi(groups: Groups, inputs: Inputs) -> Regression:
    own = {name: getattr(inputs, name) for name in ("X", "coefficients", "intercept")}
    own |= {"model_args": inputs.model_args or None, "model_kwargs": inputs.model_kwargs or None}
    if given := [name for name, value in own.items() if value is not None]:
        raise ValueError(
            f"A Bambi model needs no {listing(given)}. To spare a term, name it in keep=."
        )
    posterior = groups["posterior"]
    formula = Formula(inputs.model, posterior)
    check_draws(posterior, formula.specification.variables)
    rows = formula.rows()
    fit = Fit(replace(formula.specification, extra_terms=describe_offset(rows)), posterior, rows)
    if inputs.model.center_predictors and fit.specification.layout.intercept:
        # Bambi samples on centred columns, and moves the intercept back only after MCMC.
        unmoved = centred(fit)
        fit = unmoved if unmoved and unmoved.misfit < fit.misfit - DECISIVE else fit
    return Regression(
        groups,
        fit.specification,
        [term.name for term in formula.terms for _ in term.term.labels],
        fit.specification.coding.sources,
        fit.rows,
        [name for name in [_variable(formula.mean)] if name in posterior],
    )
