"""A PyMC model as a program. Its graph is copied and interpreted, so nothing is compiled or changed."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
import xarray as xr

from ..errors import listing
from ..families import family_name
from .base import UnusableError
from .program import ANCHOR, LOCATION, LOG_DENSITY, OTHERS, SITE, Arrays, Program, Y, site_values

Parts = tuple[str, dict[str, Any]]
# For each kind of random variable: our family, and its location, parameters and data.
LIKELIHOODS: dict[str, Callable[..., Parts]] = {
    "Normal": lambda mu, sigma: ("gaussian", {LOCATION: mu, "sigma": sigma}),
    "StudentT": lambda nu, mu, sigma: ("student_t", {LOCATION: mu, "sigma": sigma, "nu": nu}),
    "LogNormal": lambda mu, sigma: ("lognormal", {LOCATION: mu, "sigma": sigma}),
    "Gamma": lambda shape, scale: ("gamma", {LOCATION: shape * scale, "alpha": shape}),
    "Beta": lambda a, b: ("beta", {LOCATION: a / (a + b), "kappa": a + b}),
    "WeibullBeta": lambda shape, scale: ("weibull", {LOCATION: scale, "alpha": shape}),
    "Exponential": lambda scale: ("exponential", {LOCATION: scale}),
    "Bernoulli": lambda p: ("bernoulli", {LOCATION: p}),
    "Binomial": lambda n, p: ("binomial", {LOCATION: p, "trials": n}),
    "Poisson": lambda mu: ("poisson", {LOCATION: mu}),
    "NegBinomial": lambda n, p: ("negative_binomial", {LOCATION: n * (1 - p) / p, "alpha": n}),
    "Categorical": lambda p: ("choice", {LOCATION: p / p.sum(axis=-1, keepdims=True)}),
}
# Where the mean is among the parameters of a prior that shifts with it.
MEANS = {"Normal": 0, "StudentT": 1, "MvNormal": 0, "Laplace": 0}


def _kind(variable: Any) -> tuple[str, list[Any]]:
    """The name of a random variable's distribution, and its parameters."""
    while type(variable.owner.op).__name__ in ("DimShuffle", "SpecifyShape"):
        variable = variable.owner.inputs[0]
    op = variable.owner.op
    parameters = list(op.dist_params(variable.owner)) if hasattr(op, "dist_params") else []
    return type(op).__name__.removesuffix("RV"), parameters


def _read_likelihood(variable: Any) -> Parts:
    kind, parameters = _kind(variable)
    if kind in LIKELIHOODS:
        return LIKELIHOODS[kind](*parameters)
    if kind == "Censored":
        name, parts = _read_likelihood(parameters[0])
        parts |= {"lower": parameters[1], "upper": parameters[2]}
        kind = (
            name
            if name in ("weibull", "exponential")
            else f"censored_{name.replace('gaussian', 'normal')}"
        )
    elif kind in ("Mixture", "MarginalMixture", "_Hurdle") and [
        _kind(c)[0] for c in parameters[1:-1]
    ] == ["DiracDelta"]:
        inner, own = _kind(parameters[-1])
        if inner == "Truncated":
            base = type(parameters[-1].owner.op.base_rv_op).__name__.removesuffix("RV")
            name, parts = LIKELIHOODS[base](*own[:-2]) if base in LIKELIHOODS else (base, {})
        else:
            name, parts = _read_likelihood(parameters[-1])
        is_hurdle = kind == "_Hurdle" or inner == "Truncated"
        kind, parts = (
            f"{'hurdle' if is_hurdle else 'zero_inflated'}_{name}",
            parts | {"psi": parameters[0][..., 1]},
        )
    else:
        kind = f"a {kind} distribution"
    if family_name(kind) is None:
        raise UnusableError(f"the model's likelihood, {kind}, is not one that we know")
    return kind, parts


class PyMCProgram(Program):
    """`data` gives new values to the model's `pm.Data`, and then y is unknown."""

    def __init__(
        self,
        model: Any,
        response: str | None,
        posterior: xr.Dataset,
        data: Mapping[str, Any] | None = None,
    ) -> None:
        import pymc
        import pytensor.tensor as pt

        observed = {variable.name: variable for variable in model.observed_RVs}
        if response is not None and response not in observed:
            raise ValueError(
                f"The model does not observe {response!r}; it observes {listing(observed)}."
            )
        if response is None and len(observed) != 1:
            raise UnusableError(
                f"the model observes {listing(observed)}, and y= names none of them"
                if observed
                else "the model has no observed variable"
            )
        self.response = response or next(iter(observed))
        self._model, variable = model, observed.pop(self.response)
        self.likelihood, parts = _read_likelihood(variable)
        self.arguments = [d.get_value() for d in model.data_vars if hasattr(d, "get_value")]
        self._graph = _Graph(model, posterior, data or {})
        self.latent, self.computed, self.missing = (
            self._graph.latent,
            self._graph.computed,
            self._graph.missing,
        )
        if data is None:
            y = model.rvs_to_values[variable]
            parts |= {Y: y, LOG_DENSITY: pymc.logp(variable, y, warn_rvs=False)}
            others = [
                pymc.logp(o, model.rvs_to_values[o], warn_rvs=False).sum()
                for o in observed.values()
            ]
            if others := others + [potential.sum() for potential in model.potentials]:
                self._graph.add(OTHERS, pt.add(0, *others))
        for name, part in parts.items():
            self._graph.add(name, part)
        self._by_row = list(parts)
        first = self._graph.run(
            self._graph.first, (), None, [LOCATION, *([Y] if Y in parts else [])]
        )[0]
        self._categories = first[0].shape[-1:] if self.likelihood == "choice" else ()
        self.shape = np.broadcast_shapes(
            first[0].shape[: first[0].ndim - len(self._categories)], *(a.shape for a in first[1:])
        )

    def is_pooled(self, name: str) -> bool:
        from pytensor.graph import ancestors

        return not set(self._model.free_RVs).isdisjoint(ancestors(self._model[name].owner.inputs))

    def __call__(
        self,
        values: Arrays,
        held: Collection[str] = (),
        anchors: Arrays | None = None,
        outputs: Collection[str] | None = None,
    ) -> Arrays:
        # A density checks its parameters, and so is taken only at the draws themselves.
        skipped = (LOG_DENSITY, OTHERS) if held and outputs is None else ()
        names = [
            n for n in self._graph.outputs if (outputs is None or n in outputs) and n not in skipped
        ]
        found = {}
        for name, draws in zip(names, zip(*self._graph.run(values, held, anchors, names))):
            if name in self._by_row:
                shape = self.shape + self._categories * (name == LOCATION)
                draws = tuple(np.broadcast_to(draw, shape) for draw in draws)
            found[name] = np.array(draws, float if name in self._by_row else None).reshape(
                len(draws), -1
            )
        return found


class _Graph:
    """The model's graph, with each site's value as an input."""

    def __init__(self, model: Any, posterior: xr.Dataset, data: Mapping[str, Any]) -> None:
        import pytensor.tensor as pt

        self.first = site_values(posterior, [0])
        self.latent: list[str] = []
        self.computed: list[str] = []
        self.missing: list[str] = []
        self.outputs: dict[str, Any] = {}
        self._functions: dict[tuple[str, ...], Any] = {}
        self._inputs: list[Any] = []
        self._replaced = {model[name]: _like(model[name], values) for name, values in data.items()}
        for name, variable in model.named_vars.items():
            is_sampled = variable in model.free_RVs
            if name not in self.first:
                if is_sampled:
                    self.missing.append(name)
                    shape = self._copy(pt.as_tensor(variable.shape))
                    self._replaced[variable] = pt.full(
                        [shape[k] for k in range(variable.ndim)], np.nan
                    ).astype(variable.dtype)
            elif is_sampled or variable in model.deterministics:
                value, anchor, held = variable.type(), variable.type(), pt.scalar(dtype="bool")
                (self.latent if is_sampled else self.computed).append(name)
                self._inputs += [value, anchor, held]
                self._replaced[variable] = self._site(
                    name, variable, is_sampled, value, anchor, held
                )
                self.outputs[SITE + name] = self._replaced[variable]
        self._order = [n for n in model.named_vars if n in (*self.latent, *self.computed)]

    def _site(
        self, name: str, variable: Any, is_sampled: bool, value: Any, anchor: Any, held: Any
    ) -> Any:
        import pytensor.tensor as pt
        from pytensor import ifelse

        if not is_sampled:
            return ifelse(held, value, variable.type.filter_variable(self._copy(variable)))
        kind, parameters = _kind(variable)
        if kind not in MEANS:
            return value
        self.outputs[ANCHOR + name] = mean = self._copy(parameters[MEANS[kind]]) + pt.zeros_like(
            value
        )
        return variable.type.filter_variable(
            (value + (1 - held) * (mean - anchor)).astype(value.dtype)
        )

    def _copy(self, expression: Any) -> Any:
        from pytensor.graph import clone_replace

        return clone_replace(expression, self._replaced, rebuild_strict=False)

    def add(self, name: str, expression: Any) -> None:
        self.outputs[name] = self._copy(expression)

    def run(
        self, values: Arrays, held: Collection[str], anchors: Arrays | None, names: list[str]
    ) -> list[list[np.ndarray]]:
        """Each draw's outputs."""
        import pytensor

        if (key := tuple(names)) not in self._functions:
            with pytensor.config.change_flags(cxx=""):
                outputs = [self.outputs[name] for name in names]
                self._functions[key] = pytensor.function(
                    self._inputs,
                    outputs,
                    mode="FAST_COMPILE",
                    on_unused_input="ignore",
                    trust_input=True,
                )
        columns = []
        for name, value in zip(self._order, self._inputs[::3]):
            own = values.get(name, self.first[name]).astype(value.dtype)
            anchor = (anchors or {}).get(ANCHOR + name, 0 * own[:1]).astype(value.dtype)
            is_held = name in held or (anchors is None and name in self.latent)
            columns += [own, anchor.reshape(-1, *own.shape[1:]), np.array([is_held])]
        with np.errstate(all="ignore"):
            return [
                self._functions[key](
                    *(column[draw if len(column) > 1 else 0, ...] for column in columns)
                )
                for draw in range(max(map(len, columns)))
            ]


def _like(variable: Any, values: Any) -> Any:
    import pytensor

    values = np.asarray(values, variable.dtype)
    if values.ndim != variable.ndim:
        raise ValueError(
            f"The new {variable.name!r} has {values.ndim} dimensions, but the model's has {variable.ndim}."
        )
    return pytensor.shared(values)
