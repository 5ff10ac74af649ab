"""A PyMC model as a program. A copy of its graph is interpreted, so nothing is compiled."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
import xarray as xr

from ..errors import listing
from ..families import family_name
from .base import UnusableError
from .program import (
    ANCHOR,
    LOCATION,
    LOG_DENSITY,
    OTHERS,
    SITE,
    Arrays,
    Parts,
    Program,
    Y,
    as_rows,
    site_values,
)

PRIOR = "prior"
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
SURVIVAL = ("weibull", "exponential")
# Where the mean is among the parameters of a prior that shifts with it.
MEANS = {"Normal": 0, "StudentT": 1, "MvNormal": 0, "Laplace": 0}


def _kind(variable: Any) -> tuple[str, list[Any]]:
    """The name of a random variable's distribution, and its parameters."""
    while type(variable.owner.op).__name__ in ("DimShuffle", "SpecifyShape"):
        variable = variable.owner.inputs[0]
    op = variable.owner.op
    if hasattr(op, "base_rv_op"):
        # A truncated variable's inputs are those of the whole one, and then the two limits.
        return f"Truncated{_name(op.base_rv_op)}", variable.owner.inputs[2:]
    has_signature = getattr(op, "extended_signature", True) and hasattr(op, "dist_params")
    return _name(op), list(op.dist_params(variable.owner)) if has_signature else []


def _name(op: Any) -> str:
    return type(op).__name__.removesuffix("RV")


def _read_likelihood(variable: Any) -> Parts:
    kind, parameters = _kind(variable)
    if kind in LIKELIHOODS:
        return LIKELIHOODS[kind](*parameters)
    is_mixture = kind in ("Mixture", "MarginalMixture", "_Hurdle")
    if kind == "Censored":
        name, parts = _read_likelihood(parameters[0])
        parts |= {"lower": parameters[1], "upper": parameters[2]}
        kind = name if name in SURVIVAL else f"censored_{name.replace('gaussian', 'normal')}"
    elif is_mixture and [_kind(part)[0] for part in parameters[1:-1]] == ["DiracDelta"]:
        inner, own = _kind(parameters[-1])
        whole = inner.removeprefix("Truncated")
        is_truncated = whole != inner and whole in LIKELIHOODS
        name, parts = (
            LIKELIHOODS[whole](*own[:-2]) if is_truncated else _read_likelihood(parameters[-1])
        )
        parts["psi"] = parameters[0][..., 1]
        kind = f"{'hurdle' if kind == '_Hurdle' or is_truncated else 'zero_inflated'}_{name}"
    if family_name(kind) is None:
        raise UnusableError(f"the model's likelihood, {kind}, is not one that we know")
    return kind, parts


class PyMCProgram(Program):
    """`data` gives new values to the model's `pm.Data`, and then y is unknown.

    Unless the new rows are to be `scored`, they are not censored at limits made for other rows.
    """

    def __init__(
        self,
        model: Any,
        response: str | None,
        posterior: xr.Dataset,
        data: Mapping[str, Any] | None = None,
        scored: bool = False,
    ) -> None:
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
        self.latent, self.computed = self._graph.latent, self._graph.computed
        self.missing = self._graph.missing
        if data is None:
            parts[Y] = model.rvs_to_values[variable]
            parts[LOG_DENSITY] = self._graph.log_density(variable, parts[Y])
            others = [self._graph.log_density(o, model.rvs_to_values[o]) for o in observed.values()]
            if others := others + list(model.potentials):
                self._graph.add(OTHERS, pt.add(0, *(term.sum() for term in others)))
        for name, part in parts.items():
            self._graph.add(name, part)
        self._by_row = list(parts)
        shaped = [name for name in parts if name != LOG_DENSITY]
        first = self._graph.run(self._graph.first, (), None, shaped)[0]
        shapes = {name: np.shape(values) for name, values in zip(shaped, first)}
        self._categories = shapes[LOCATION][-1:] if self.likelihood == "choice" else ()
        shapes[LOCATION] = shapes[LOCATION][: len(shapes[LOCATION]) - len(self._categories)]
        for name, far in ("lower", -np.inf), ("upper", np.inf):
            if (
                data
                and not scored
                and np.prod(shapes.get(name, ())) not in (1, np.prod(shapes[LOCATION]))
            ):
                self._graph.add(name, pt.constant(far))
                del shapes[name]
        try:
            self.shape = np.broadcast_shapes(*shapes.values())
        except ValueError:
            raise ValueError(
                f"The model's data have different numbers of rows: {shapes}. Every pm.Data with a "
                "value for each row must hold the same rows."
            ) from None

    def prior_precision(self, name: str, values: Arrays) -> float | None:
        """The mean curvature of a scalar site's log prior; None for a deterministic site."""
        if name not in self.latent:
            return None
        site = self._graph.outputs[SITE + name]
        self._graph.add(PRIOR, self._graph.log_density(self._model[name], site))
        step = values[name].std()
        below, middle, above = (
            self(values | {name: values[name] + move}, [name], None, [PRIOR])[PRIOR].mean()
            for move in (-step, 0, step)
        )
        return float((2 * middle - below - above) / step**2)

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
            found[name] = as_rows(np.array(draws, float if name in self._by_row else None))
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
            if variable in model.observed_RVs:
                observed = self._copy(model.rvs_to_values[variable])
                self._replaced[variable] = observed.astype(variable.dtype)
            elif name not in self.first:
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

    def log_density(self, variable: Any, value: Any) -> Any:
        import pymc
        from pytensor.graph import clone_replace

        # PyMC may clone the graph, so the sites above must be inputs by then.
        above = {site: own for site, own in self._replaced.items() if site is not variable}
        return pymc.logp(
            clone_replace(variable, above, rebuild_strict=False), value, warn_rvs=False
        )

    def add(self, name: str, expression: Any) -> None:
        self.outputs[name] = self._copy(expression)
        self._functions = {key: own for key, own in self._functions.items() if name not in key}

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
        draws = (
            [column[draw if len(column) > 1 else 0, ...] for column in columns]
            for draw in range(max(map(len, columns)))
        )
        try:
            with np.errstate(all="ignore"):
                return [self._functions[key](*inputs) for inputs in draws]
        except (IndexError, ValueError, AssertionError) as error:
            cause = str(error).splitlines()[0].strip()
            raise ValueError(
                f"The model cannot be run with these data: {cause}. Every pm.Data with a value for "
                "each row must hold the same rows, and an index may name only fitted groups."
            ) from error


def _like(variable: Any, values: Any) -> Any:
    import pytensor

    values = np.asarray(values, variable.dtype)
    if values.ndim != variable.ndim:
        raise ValueError(
            f"The new {variable.name!r} has {values.ndim} dimensions, but the model's has "
            f"{variable.ndim}."
        )
    return pytensor.shared(values)
