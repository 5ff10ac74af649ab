"""A NumPyro model with its arguments, as a program."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import xarray as xr
from numpyro import handlers
from numpyro.primitives import Messenger

from ..compilation import double_precision
from ..errors import listing
from ..families import family_name
from ..traces.containers import saved_name
from ..traces.layout import spread_draws
from .base import UnusableError
from .program import (
    ANCHOR,
    LOCATION,
    LOG_DENSITY,
    OTHERS,
    SITE,
    WEIGHTS,
    Arrays,
    Parts,
    Program,
    Y,
    site_values,
)

# Draws run in batches of one size, so that the model compiles once.
BATCH = 16
PRIOR = "prior "
type Inputs = tuple[Arrays, Arrays, Arrays]

# For each distribution: our family, and its location, parameters and data. Subclasses come first.
LIKELIHOODS: dict[str, Callable[[Any], Parts]] = {
    "Normal": lambda d: ("gaussian", {LOCATION: d.loc, "sigma": d.scale}),
    "StudentT": lambda d: ("student_t", {LOCATION: d.loc, "sigma": d.scale, "nu": d.df}),
    "LogNormal": lambda d: ("lognormal", {LOCATION: d.loc, "sigma": d.scale}),
    "Gamma": lambda d: ("gamma", {LOCATION: d.mean, "alpha": d.concentration}),
    "Beta": lambda d: ("beta", {LOCATION: d.mean, "kappa": d.concentration0 + d.concentration1}),
    "Weibull": lambda d: ("weibull", {LOCATION: d.scale, "alpha": d.concentration}),
    "Exponential": lambda d: ("exponential", {LOCATION: 1 / d.rate}),
    "BernoulliLogits": lambda d: ("bernoulli", {LOCATION: d.probs}),
    "BernoulliProbs": lambda d: ("bernoulli", {LOCATION: d.probs}),
    "BinomialLogits": lambda d: ("binomial", {LOCATION: d.probs, "trials": d.total_count}),
    "BinomialProbs": lambda d: ("binomial", {LOCATION: d.probs, "trials": d.total_count}),
    "Poisson": lambda d: ("poisson", {LOCATION: d.rate}),
    "GammaPoisson": lambda d: ("negative_binomial", {LOCATION: d.mean, "alpha": d.concentration}),
    "CategoricalLogits": lambda d: ("choice", {LOCATION: d.probs}),
    "CategoricalProbs": lambda d: ("choice", {LOCATION: d.probs}),
}


def _read_likelihood(law: Any, y: Any) -> Parts:
    kinds = [kind.__name__ for kind in type(law).__mro__]
    if isinstance(law, dist.Independent | dist.ExpandedDistribution):
        return _read_likelihood(law.base_dist, y)
    if isinstance(law, dist.MaskedDistribution):
        name, parts = _read_likelihood(law.base_dist, y)
        return name, parts | {WEIGHTS: law._mask}
    if "ZeroInflatedProbs" in kinds or "HurdleProbs" in kinds:
        name, parts = _read_likelihood(law.base_dist, y)
        name = f"{'hurdle' if 'HurdleProbs' in kinds else 'zero_inflated'}_{name}"
        parts["psi"] = 1 - law.gate
    elif kinds[0] in ("LeftCensoredDistribution", "RightCensoredDistribution"):
        name, parts = _read_likelihood(law.base_dist, y)
        side, far = ("lower", -jnp.inf) if kinds[0].startswith("Left") else ("upper", jnp.inf)
        parts |= {"lower": -jnp.inf, "upper": jnp.inf}
        parts[side] = jnp.where(law.censored, jnp.nan if y is None else y, far)
        if name not in ("weibull", "exponential") or side == "lower":
            name = f"censored_{name.replace('gaussian', 'normal')}"
    elif known := [kind for kind in kinds if kind in LIKELIHOODS]:
        return LIKELIHOODS[known[0]](law)
    else:
        name = kinds[0]
    if family_name(name) is None:
        raise UnusableError(f"the model's likelihood, {name}, is not one that we know")
    return name, parts


def _prior_mean(law: Any) -> Any:
    """Of a prior that is a shift of a fixed law over all real numbers; else None."""
    while isinstance(law, dist.Independent | dist.ExpandedDistribution):
        law = law.base_dist
    return (
        law.loc
        if isinstance(law, dist.Normal | dist.StudentT | dist.MultivariateNormal | dist.Laplace)
        else None
    )


class _Feed(Messenger):
    """Gives each site its value in one draw."""

    def __init__(
        self, values: Mapping[str, Any], anchors: Mapping[str, Any], held: Mapping[str, Any]
    ) -> None:
        self.values, self.anchors, self.held = values, anchors, held
        self.missing: list[str] = []
        self.fed: dict[str, tuple[str, str]] = {}  # each variable's site, and its kind
        self.outputs: dict[str, Any] = {}
        super().__init__()

    def process_message(self, msg: dict[str, Any]) -> None:
        kind, site = msg["type"], msg.get("name") or ""
        name = site if site in self.values else saved_name(site)
        if kind == "control_flow":
            raise UnusableError("the model uses scan or cond")
        if kind == "plate" and msg["args"][1] not in (None, msg["args"][0]):
            raise UnusableError("the model's likelihood is subsampled")
        is_free, value = kind in ("sample", "param") and msg["value"] is None, self.values.get(name)
        if kind == "deterministic" and value is not None:
            if value.shape == jnp.shape(msg["value"]):
                msg["value"] = jnp.where(self.held[name][0], value, msg["value"])
            self.fed[name] = site, "computed"
        elif is_free and value is not None:
            msg["value"] = self._sampled(name, value, msg["fn"]) if kind == "sample" else value
            self.fed[name] = site, "latent"
        elif is_free and kind == "param":
            raise ValueError(
                f"The model's param {name!r} is not among the samples. Add the fitted values, as "
                "in samples | svi_result.params; or pass numpyro.handlers.substitute(model, "
                "svi_result.params) as the model."
            )
        elif is_free:
            # Whatever needs a value that the trace lacks comes out as NaN.
            self.missing.append(site)
            msg["value"] = jnp.full(msg["fn"].shape(), 0 if msg["fn"].is_discrete else jnp.nan)

    def _sampled(self, name: str, value: Any, law: Any) -> Any:
        if value.size == np.prod(law.shape(), dtype=int):
            value = value.reshape(law.shape())
        # A site with a sample_shape has more entries than its distribution.
        elif value.shape[value.ndim - len(law.shape()) :] != law.shape():
            raise ValueError(
                f"The model's {name!r} has shape {law.shape()} with these arguments, but "
                f"{value.shape} in the trace. Give it the predictors and the groups that it was "
                "fitted with."
            )
        leaves = [jnp.sum(a * 1.0) for a in jax.tree.leaves(law) if isinstance(a, jax.Array)]
        self.outputs[PRIOR + name] = jnp.array(leaves or [0.0])
        if (mean := _prior_mean(law)) is None:
            return value
        self.outputs[ANCHOR + name] = mean = jnp.broadcast_to(mean * 1.0, value.shape)
        return value + jnp.where(
            self.held[name][1], 0, mean - self.anchors[name].reshape(value.shape)
        )


class NumPyroProgram(Program):
    def __init__(
        self,
        model: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any] | None,
        response: str | None,
        posterior: xr.Dataset,
        *,
        observed: bool = True,
    ) -> None:
        if not isinstance(args, tuple | list):
            raise TypeError("model_args must be a tuple of the model's arguments, as in (X, y).")
        # JAX remembers the precision in which it first saw a NumPy array, so it gets copies.
        self._args = [_fresh(value) for value in args]
        self._kwargs = {name: _fresh(value) for name, value in (kwargs or {}).items()}
        self.arguments = [*self._args, *self._kwargs.values()]
        self._model, self._named, self._observed = model, response, observed
        self._sample = site_values(posterior, spread_draws(posterior, 2))
        self._is_double = True
        try:
            self._batch = self._compile()
        except TypeError, ValueError:
            if jax.config.read("jax_enable_x64"):
                raise
            # JAX holds on to the precision of an array that the model closes over, for as long as
            # the sampler lives. The model then runs as it did there.
            self._is_double = False
            self._batch = self._compile()
        self._first = self(self._sample)

    @contextmanager
    def _precision(self) -> Iterator[None]:
        with double_precision(), jax.enable_x64(self._is_double):
            yield

    def _compile(self) -> Callable[..., dict[str, jax.Array]]:
        """Ahead of time, so that no trace is kept, from which JAX would remember our precision."""
        inputs = _batch_at(0, self._inputs(self._sample, (), None))
        with self._precision():
            return jax.jit(jax.vmap(self._run, in_axes=(0, 0, None))).lower(*inputs).compile()

    def _inputs(self, values: Arrays, held: Collection[str], anchors: Arrays | None) -> Inputs:
        values = {name: values.get(name, own[:1]) for name, own in self._sample.items()}
        means = {
            name: (anchors or {}).get(ANCHOR + name, np.zeros((1, own[0].size))).astype(float)
            for name, own in values.items()
        }
        # Whether each site is held as a deterministic one, and as a sampled one.
        holds = {n: np.array([n in held, n in held or anchors is None]) for n in values}
        return values, means, holds

    def is_pooled(self, name: str) -> bool:
        prior = self._first.get(PRIOR + name, np.zeros((1, 1)))
        return not np.array_equal(prior[0], prior[-1], equal_nan=True)

    def __call__(
        self,
        values: Arrays,
        held: Collection[str] = (),
        anchors: Arrays | None = None,
        outputs: Collection[str] | None = None,
    ) -> Arrays:
        inputs = self._inputs(values, held, anchors)
        count = max(map(len, inputs[0].values()))
        found: Arrays = {}
        with self._precision():
            for first in range(0, count, BATCH):
                for name, part in self._batch(*_batch_at(first, inputs)).items():
                    if outputs is None or name in outputs:
                        if name not in found:
                            kind = float if part.dtype.kind == "f" else part.dtype
                            found[name] = np.empty((count, part.shape[1]), kind)
                        found[name][first : first + BATCH] = np.asarray(part)[: count - first]
        return found

    def _run(self, values: Any, anchors: Any, held: Any) -> dict[str, jax.Array]:
        feed = _Feed(values, anchors, held)
        with feed, handlers.trace() as sites, handlers.seed(rng_seed=0):
            self._model(*self._args, **self._kwargs)
        samples = {name: site for name, site in sites.items() if site["type"] == "sample"}
        self.response = self._find_response(samples, feed.missing)
        self.latent = [name for name, (_, kind) in feed.fed.items() if kind == "latent"]
        self.computed = [name for name in feed.fed if name not in self.latent]
        self.missing = [name for name in feed.missing if name != self.response]
        if discrete := [name for name in self.missing if sites[name]["fn"].is_discrete]:
            raise UnusableError(f"the model's discrete sites {listing(discrete)} were enumerated")
        site = samples.pop(self.response)
        y = jnp.asarray(site["value"]) if site["is_observed"] and self._observed else None
        self.likelihood, parts = _read_likelihood(site["fn"], y)
        self.shape = site["fn"].shape()
        if site["scale"] is not None:
            parts[WEIGHTS] = parts.get(WEIGHTS, 1.0) * site["scale"]
        if y is not None:
            self.shape = jnp.broadcast_shapes(self.shape, y.shape)
            if self.shape != y.shape:
                raise ValueError(
                    f"The model broadcasts y of shape {y.shape} against a likelihood of shape "
                    f"{site['fn'].shape()}. Make them agree, and fit it again."
                )
            law = site["fn"]
            while isinstance(law, dist.Independent | dist.MaskedDistribution):
                law = law.base_dist
            parts |= {Y: y, LOG_DENSITY: law.log_prob(y)}
        extra = {LOCATION: jnp.shape(parts[LOCATION])[-1:]} if self.likelihood == "choice" else {}
        outputs = {
            k: jnp.broadcast_to(v * 1.0, self.shape + extra.get(k, ())) for k, v in parts.items()
        }
        if others := [
            s["fn"].log_prob(s["value"]).sum() for s in samples.values() if s["is_observed"]
        ]:
            outputs[OTHERS] = jnp.stack(others).sum()
        outputs |= feed.outputs | {
            SITE + n: sites[own]["value"] for n, (own, _) in feed.fed.items()
        }
        return {name: jnp.ravel(value) for name, value in outputs.items()}

    def _find_response(self, samples: Mapping[str, Any], missing: list[str]) -> str:
        # A `numpyro.factor` is an observation of the unit distribution.
        observed = [
            n
            for n, site in samples.items()
            if site["is_observed"] and not isinstance(site["fn"], dist.Unit)
        ]
        if self._named is not None and self._named not in samples:
            raise ValueError(
                f"The model has no site {self._named!r}; it observes {listing(observed)}."
            )
        if self._named is None and len(observed) > 1:
            raise UnusableError(
                f"the model observes {listing(observed)}, and y= names none of them"
            )
        if (response := self._named or next(iter(observed or missing[-1:]), None)) is None:
            raise UnusableError("the model has no observed site")
        return response


def _batch_at(first: int, inputs: Inputs) -> Inputs:
    draws = np.arange(first, first + BATCH)
    values, means = jax.tree.map(lambda array: array.take(draws, 0, mode="clip"), inputs[:2])
    return values, means, inputs[2]


def _fresh(value: Any) -> Any:
    return value.copy() if isinstance(value, np.ndarray) else value
