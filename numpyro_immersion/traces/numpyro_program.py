"""Run a NumPyro model at given draws: its likelihood, its sites and their derivatives."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import xarray as xr
from jax.scipy.special import logit
from numpyro import handlers
from numpyro.primitives import Messenger

from ..errors import listing
from .layout import flatten, own_dims

# Draws run in batches of one size, so that the model compiles once.
BATCH = 32
# The outputs besides the family's parameters. A site's name is `SITE + name`.
ETA, SLOPE, Y, SITE = "eta", "slope", "y", "site "

Arrays = dict[str, np.ndarray]

# For each distribution: our family, and the linear predictor and the parameters that it implies.
LIKELIHOODS: dict[type, Callable[[Any], tuple[str, dict[str, Any]]]] = {
    dist.Normal: lambda d: ("gaussian", {ETA: d.loc, "sigma": d.scale}),
    dist.StudentT: lambda d: ("student_t", {ETA: d.loc, "sigma": d.scale, "nu": d.df}),
    dist.BernoulliLogits: lambda d: ("bernoulli", {ETA: d.logits}),
    dist.BernoulliProbs: lambda d: ("bernoulli", {ETA: logit(d.probs)}),
    dist.BinomialLogits: lambda d: ("binomial", {ETA: d.logits, "trials": d.total_count}),
    dist.BinomialProbs: lambda d: ("binomial", {ETA: logit(d.probs), "trials": d.total_count}),
    dist.Poisson: lambda d: ("poisson", {ETA: jnp.log(d.rate)}),
    dist.GammaPoisson: lambda d: (
        "negative_binomial",
        {ETA: jnp.log(d.concentration / d.rate), "alpha": d.concentration},
    ),
}


class _Feed(Messenger):
    """Gives each site its value in one draw, plus a nudge to differentiate by."""

    def __init__(self, values: Mapping[str, Any], nudges: Mapping[str, Any], held: Any) -> None:
        self.values, self.nudges, self.held = values, nudges, held
        self.missing: list[str] = []
        self.fed: dict[str, str] = {}
        super().__init__()

    def process_message(self, msg: dict[str, Any]) -> None:
        kind, name = msg["type"], msg.get("name", "")
        if kind == "control_flow":
            raise ValueError("Models with scan or cond are not supported. Pass X in its place.")
        is_free = kind in ("sample", "param") and msg["value"] is None
        value = self.values.get(name)
        if kind == "deterministic" and value is not None and value.shape == jnp.shape(msg["value"]):
            msg["value"] = jnp.where(self.held[name], value, msg["value"])
        elif is_free and value is not None:
            if kind == "sample" and value.size != np.prod(msg["fn"].shape(), dtype=int):
                _require_broadcast(name, value.shape, msg["fn"].shape())
            elif kind == "sample":
                value = value.reshape(msg["fn"].shape())
            msg["value"] = value
        else:
            if is_free and kind == "sample":
                # Whatever needs a value that the trace lacks comes out as NaN.
                self.missing.append(name)
                msg["value"] = jnp.full(msg["fn"].shape(), 0 if msg["fn"].is_discrete else jnp.nan)
            return
        self.fed[name] = kind
        if name in self.nudges:
            msg["value"] = msg["value"] + self.nudges[name].reshape(msg["value"].shape)


def _require_broadcast(name: str, found: tuple[int, ...], expected: tuple[int, ...]) -> None:
    # A site with a sample_shape has more entries than its distribution.
    if found[len(found) - len(expected) :] != expected:
        raise ValueError(
            f"The model's {name!r} has shape {expected} with these arguments, but {found} in the "
            "trace. Give it the predictors and the groups that it was fitted with."
        )


class Program:
    """A model with its arguments, as a function of the posterior's variables."""

    family: str
    shape: tuple[int, ...]  # of the response
    sites: dict[str, str]  # the kind of each site that the posterior holds
    missing: list[str]  # the latent sites that it lacks

    def __init__(
        self,
        model: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any] | None,
        response: str | None,
        *,
        observed: bool = True,
    ) -> None:
        if not isinstance(args, tuple | list):
            raise TypeError("model_args must be a tuple of the model's arguments, as in (X, y).")
        # JAX remembers the precision in which it first saw a NumPy array, so it gets copies.
        self.args = [_fresh(value) for value in args]
        self.kwargs = {name: _fresh(value) for name, value in (kwargs or {}).items()}
        self.model, self.response, self.observed = model, response, observed
        self._batch = jax.jit(jax.vmap(self._differentiate, in_axes=(0, 0, None)))

    def __call__(
        self,
        values: Arrays,
        outputs: Collection[str] | None = None,
        held: Collection[str] = (),
        tangents: Arrays | None = None,
    ) -> Arrays:
        """The outputs as (draws, entries), in float64.

        Deterministic sites are recomputed unless `held`. `SLOPE` is the derivative of the linear
        predictor along `tangents`. Either may have one row, to stand for all.
        """
        tangents = tangents or {}
        count = max(map(len, [*values.values(), *tangents.values()]))
        holds = {name: np.array(name in held) for name in values}
        zeros = {k: np.zeros((BATCH, *v.shape[1:])) for k, v in values.items() if v.dtype == float}
        found: Arrays = {}
        with jax.enable_x64():
            for first in range(0, count, BATCH):
                draws = np.arange(first, first + BATCH)
                along = zeros | {k: v.take(draws, 0, mode="clip") for k, v in tangents.items()}
                at = {k: v.take(draws, 0, mode="clip") for k, v in values.items()}
                for name, part in self._batch(at, along, holds).items():
                    if outputs is None or name in outputs:
                        if name not in found:
                            found[name] = np.empty((count, part.shape[1]), part.dtype)
                        found[name][first : first + BATCH] = np.asarray(part)[: count - first]
        return found

    def _differentiate(self, values: Any, tangents: Any, held: Any) -> dict[str, jax.Array]:
        origin = jax.tree.map(jnp.zeros_like, tangents)
        outputs, slopes = jax.jvp(lambda at: self._run(values, at, held), (origin,), (tangents,))
        return outputs | {SLOPE: slopes[ETA]}

    def _run(self, values: Any, nudges: Any, held: Any) -> dict[str, jax.Array]:
        feed = _Feed(values, nudges, held)
        with handlers.trace() as sites, handlers.seed(rng_seed=0), feed:
            self.model(*self.args, **self.kwargs)
        site = sites[self._find_response(sites, feed.missing)]
        self.sites, self.missing = feed.fed, [n for n in feed.missing if n != self.response]
        if discrete := [name for name in self.missing if sites[name]["fn"].is_discrete]:
            raise ValueError(f"The discrete latent sites {listing(discrete)} are not supported.")
        self.family, parts = _read_likelihood(site)
        self.shape = site["fn"].shape()
        if site["is_observed"] and self.observed:
            parts[Y] = site["value"]
            self.shape = jnp.broadcast_shapes(self.shape, jnp.shape(parts[Y]))
            if self.shape != jnp.shape(parts[Y]):
                raise ValueError(
                    f"The model broadcasts y of shape {jnp.shape(parts[Y])} against a likelihood "
                    f"of shape {site['fn'].shape()}. Make them agree, and fit it again."
                )
        outputs = {k: jnp.broadcast_to(jnp.asarray(v, float), self.shape) for k, v in parts.items()}
        computed = [name for name, kind in feed.fed.items() if kind == "deterministic"]
        outputs |= {SITE + name: sites[name]["value"] for name in computed}
        return {name: jnp.ravel(value) for name, value in outputs.items()}

    def _find_response(self, sites: Mapping[str, Any], missing: list[str]) -> str:
        samples = {name: site for name, site in sites.items() if site["type"] == "sample"}
        # A `numpyro.factor` is an observation of the unit distribution.
        observed = [
            name
            for name, site in samples.items()
            if site["is_observed"] and not isinstance(site["fn"], dist.Unit)
        ]
        if self.response is None and len(observed) > 1:
            raise ValueError(f"The model observes {listing(observed)}. Name one, as y='...'.")
        self.response = self.response or next(iter(observed or missing[-1:]), None)
        if self.response is None or self.response not in samples:
            raise ValueError(
                f"The model has no observed site{f' {self.response!r}' if self.response else ''}. "
                "A likelihood written with numpyro.factor is not supported."
            )
        return self.response


def _read_likelihood(site: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    law = site["fn"]
    while isinstance(law, dist.Independent | dist.ExpandedDistribution):
        law = law.base_dist
    if site["scale"] is not None or isinstance(law, dist.MaskedDistribution):
        raise ValueError(
            "A scaled, masked or subsampled likelihood is not supported. Pass the trace with X and "
            "weights= in place of the model."
        )
    kind = dist.GammaPoisson if isinstance(law, dist.GammaPoisson) else type(law)
    if kind not in LIKELIHOODS:
        raise ValueError(
            f"The likelihood {kind.__name__} is not supported. The supported ones are Normal, "
            "StudentT, Bernoulli, Binomial, Poisson and the negative binomials."
        )
    return LIKELIHOODS[kind](law)


def _fresh(value: Any) -> Any:
    return value.copy() if isinstance(value, np.ndarray) else value


def site_values(posterior: xr.Dataset, draws: Any = slice(None)) -> Arrays:
    """The posterior's variables as (draws, ...), with reals in float64."""
    values = {}
    for name, variable in posterior.data_vars.items():
        if "draw" in variable.dims and variable.size and variable.dtype.kind in "fiub":
            shape = [posterior.sizes[dim] for dim in own_dims(posterior, str(name))]
            chosen = flatten(posterior, [str(name)]).reshape(-1, *shape)[draws]
            values[str(name)] = chosen.astype(float) if variable.dtype.kind == "f" else chosen
    return values
