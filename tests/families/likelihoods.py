"""Each likelihood four times over: in SciPy, which is the judge, and in NumPyro, PyMC and Bambi."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from fits import laplace, log_density
from scipy import special, stats

ROWS, DRAWS, NAMES = 150, 100, ["a", "b", "c"]
TRUTH = {"sigma": 0.7, "alpha": 3.0, "kappa": 12.0, "nu": 5.0, "psi": 0.75}
NODES, NODE_WEIGHTS = np.polynomial.legendre.leggauss(300)


class Plain:
    """A SciPy law. `nodes` gives values of y and their probabilities, along a new first axis."""

    def __init__(self, law):
        self.law = law

    def logp(self, y):
        return log_density(self.law, y)

    def mean(self):
        return self.law.mean()

    def sample(self, rng):
        return self.law.rvs(random_state=rng) * 1.0

    def nodes(self, low=0.0, high=1.0):
        if hasattr(self.law.dist, "pmf"):
            y = np.arange(300.0)[:, None]
            return y, self.law.pmf(y)
        shares = low + (high - low) * (NODES[:, None] + 1) / 2
        return self.law.ppf(shares), (high - low) * NODE_WEIGHTS[:, None] / 2

    def loss(self, other, y):
        """Twice the divergence of `other` from this law in each row, up to a constant."""
        values, weights = self.nodes()
        with np.errstate(invalid="ignore"):
            return -2 * np.where(weights > 0, weights * other.logp(values), 0).sum(axis=0)


class Censored(Plain):
    def __init__(self, law, upper):
        self.law, self.upper = law, upper

    def logp(self, y):
        return np.where(y >= self.upper, self.law.logsf(y), self.law.logpdf(y))

    def sample(self, rng):
        return np.minimum(super().sample(rng), self.upper)

    def loss(self, other, y):
        seen = self.law.cdf(self.upper)
        values, weights = self.nodes(0.0, seen)
        beyond = (1 - seen) * np.where(np.isinf(self.upper), 0, other.law.logsf(self.upper))
        return -2 * ((weights * other.law.logpdf(values)).sum(axis=0) + beyond)


class Survival(Censored):
    def loss(self, other, y):
        """Events are a Poisson process over the time for which each row was at risk."""
        own, hazard = -self.law.logsf(y), -other.law.logsf(y)
        return 2 * (hazard - own * np.log(hazard))


class Zeros(Plain):
    def __init__(self, law, psi, hurdle):
        self.law, self.is_count = law, hasattr(law.dist, "pmf")
        own = law.pmf(0) if self.is_count else 0.0
        self.share = psi / (1 - own) if hurdle else psi
        self.zero = 1 - self.share * (1 - own)

    def logp(self, y):
        return np.where(y == 0, np.log(self.zero), np.log(self.share) + super().logp(y + (y == 0)))

    def mean(self):
        return self.share * self.law.mean()

    def sample(self, rng):
        own = self.law.cdf(0)
        y = self.law.ppf(own + (1 - own) * rng.random(ROWS))
        return y * (rng.random(ROWS) > self.zero)

    def nodes(self):
        values, weights = super().nodes()
        weights = np.broadcast_to(self.share * weights * (values > 0), (len(values), ROWS))
        values = np.broadcast_to(values, weights.shape)
        return np.vstack([0 * values[0], values]), np.vstack([self.zero + 0 * values[0], weights])


class Choice(Plain):
    def __init__(self, probabilities):
        self.probabilities = probabilities

    def logp(self, y):
        return np.log((self.probabilities * (y[..., None] == np.arange(3))).sum(axis=-1))

    def mean(self):
        return self.probabilities

    def sample(self, rng):
        return rng.multinomial(1, self.probabilities).argmax(axis=1) * 1.0

    def nodes(self):
        return np.arange(3.0)[:, None], self.probabilities.T


def cumulative(inverse, eta, v, xp=np):
    below = inverse(v.threshold[..., None, :] - eta[..., None])
    return xp.stack([below[..., 0], below[..., 1] - below[..., 0], 1 - below[..., 1]], axis=-1)


def with_zero(eta, xp=np):
    return xp.concatenate([0 * eta[..., :1], eta], axis=-1)


def negative_binomial(eta, v):
    return stats.nbinom(v.alpha, v.alpha / (v.alpha + np.exp(eta)))


def gamma(mean, v):
    return stats.gamma(v.alpha, scale=mean / v.alpha)


@dataclass(frozen=True)
class Case:
    """The functions take the linear predictor, and the parameters and data as attributes."""

    label: str  # as the library names the family and link
    parameters: tuple[str, ...]
    scipy: Callable
    numpyro: Callable | None
    pymc: Callable  # gives the distribution and its arguments
    bambi: dict | None = field(default_factory=dict)
    response: str = "y"
    level: float = 0.5
    limit: float | None = None  # of censoring, which comes at a random time up to twice this

    @property
    def family(self):
        return self.label.split()[0].removesuffix(",")

    @cached_property
    def data(self):
        rng = np.random.default_rng(1)
        frame = pd.DataFrame(rng.uniform(-1.5, 2, (ROWS, 3)) * [1, 3, 1], columns=NAMES)
        frame["trials"], frame["z"] = rng.integers(2, 9, ROWS), rng.normal(size=ROWS)
        frame["upper"] = (self.limit or np.inf) * rng.uniform(1, 2, ROWS)
        shapes, effect = self._shapes, np.array([0.9, 0, -0.3])
        truth = TRUTH | {"threshold": np.array([-0.3, 1.0]), "sigma_Intercept": -0.3}
        truth |= {"sigma_z": 0.4, "Intercept": np.full(shapes.get("Intercept", ()), self.level)}
        truth["beta"] = np.outer(effect, [1, -1]) if self.family == "categorical" else effect
        frame["y"] = self.law({name: truth[name] for name in shapes}, frame).sample(rng)
        frame["status"] = np.where(frame.y >= frame.upper, "right", "none")
        # Bambi knows only the limits of the rows that reached theirs.
        return frame.assign(upper=frame.upper.where(frame.status == "right", np.inf))

    @property
    def _shapes(self):
        shapes = {"Intercept": (), "beta": (3,)}
        if self.family == "ordinal":
            shapes = {"threshold": (2,), "beta": (3,)}
        if self.family == "categorical":
            shapes = {"Intercept": (2,), "beta": (3, 2)}
        return shapes | dict.fromkeys(self.parameters, ())

    def law(self, values, frame=None):
        """Under one draw."""
        frame = self.data if frame is None else frame
        eta = values.get("Intercept", 0) + frame[NAMES].to_numpy() @ values["beta"]
        columns = {name: frame[name].to_numpy() for name in ("trials", "z", "upper")}
        law = self.scipy(eta, SimpleNamespace(**values, **columns))
        return law if isinstance(law, Plain) else Plain(law)

    def _constrained(self, vector):
        values, first = {}, 0
        for name, shape in self._shapes.items():
            part = vector[..., first : (first := first + int(np.prod(shape)))]
            values[name] = part.reshape(*vector.shape[:-1], *shape) if shape else part[..., 0]
            if name in TRUTH:
                values[name] = (special.expit if name == "psi" else np.exp)(values[name])
        if "threshold" in values:
            values["threshold"] = values["threshold"] + [-1, 1]
        if "Intercept" in values:
            values["Intercept"] = values["Intercept"] + self.level
        return values

    @cached_property
    def samples(self):
        y, size = self.data.y.to_numpy(), sum(int(np.prod(s)) for s in self._shapes.values())

        def log_posterior(vector):
            with np.errstate(all="ignore"):
                total = self.law(self._constrained(vector)).logp(y).sum()
            return total if np.isfinite(total) else -1e9

        return self._constrained(laplace(log_posterior, size, np.random.default_rng(0), DRAWS))

    @cached_property
    def _laws(self):
        return [self.law({k: v[draw] for k, v in self.samples.items()}) for draw in range(DRAWS)]

    @cached_property
    def log_likelihood(self):
        return np.array([law.logp(self.data.y.to_numpy()) for law in self._laws])

    @cached_property
    def replicas(self):
        rng = np.random.default_rng(0)
        return np.array([law.sample(rng) for law in self._laws])


def probability_cases(link, scipy, numpyro, pymc):
    named = f" ({link} link)" * (link != "logit")
    yield Case(
        "bernoulli" + named,
        (),
        lambda e, v: stats.bernoulli(scipy(e)),
        lambda e, v: dist.Bernoulli(probs=numpyro(e)),
        lambda e, v: (pm.Bernoulli, {"p": pymc(e)}),
        {"family": "bernoulli", "link": link},
        level=-0.3,
    )
    if link != "cloglog":
        yield Case(
            "ordinal" + named,
            (),
            lambda e, v: Choice(cumulative(scipy, e, v)),
            lambda e, v: (
                dist.OrderedLogistic(e, v.threshold)
                if link == "logit"
                else dist.Categorical(cumulative(numpyro, e, v, jnp))
            ),
            lambda e, v: (
                pm.OrderedLogistic if link == "logit" else pm.OrderedProbit,
                {"eta": e, "cutpoints": v.threshold},
            ),
            {"family": "cumulative", "link": {"p": link}},
        )


def count_cases(hurdle):
    kind, prefix = ("hurdle", "Hurdle") if hurdle else ("zero_inflated", "ZeroInflated")
    wrap = getattr(dist, f"{prefix}Distribution")
    yield Case(
        f"{kind}_poisson",
        ("psi",),
        lambda e, v: Zeros(stats.poisson(np.exp(e)), v.psi, hurdle),
        lambda e, v: wrap(dist.Poisson(jnp.exp(e)), gate=1 - v.psi),
        lambda e, v: (getattr(pm, f"{prefix}Poisson"), {"psi": v.psi, "mu": np.exp(e)}),
    )
    yield Case(
        f"{kind}_negative_binomial",
        ("alpha", "psi"),
        lambda e, v: Zeros(negative_binomial(e, v), v.psi, hurdle),
        lambda e, v: wrap(dist.NegativeBinomial2(jnp.exp(e), v.alpha), gate=1 - v.psi),
        lambda e, v: (
            getattr(pm, f"{prefix}NegativeBinomial"),
            {"psi": v.psi, "mu": np.exp(e), "alpha": v.alpha},
        ),
        {"family": f"{kind}_negativebinomial"},
    )


def censored(law, v):
    return dist.RightCensoredDistribution(law, jnp.isfinite(v.upper))


def pymc_censored(law, v):
    return pm.Censored, {"dist": law, "lower": None, "upper": v.upper}


CASES = [
    Case(
        "gaussian",
        ("sigma",),
        lambda e, v: stats.norm(e, v.sigma),
        lambda e, v: dist.Normal(e, v.sigma),
        lambda e, v: (pm.Normal, {"mu": e, "sigma": v.sigma}),
    ),
    Case(
        "gaussian, sigma with a predictor",
        ("sigma_Intercept", "sigma_z"),
        lambda e, v: stats.norm(e, np.exp(v.sigma_Intercept + v.sigma_z * v.z)),
        lambda e, v: dist.Normal(e, jnp.exp(v.sigma_Intercept + v.sigma_z * v.z)),
        lambda e, v: (pm.Normal, {"mu": e, "sigma": np.exp(v.sigma_Intercept + v.sigma_z * v.z)}),
    ),
    Case(
        "student_t",
        ("sigma",),
        lambda e, v: stats.t(5, e, v.sigma),
        lambda e, v: dist.StudentT(5, e, v.sigma),
        lambda e, v: (pm.StudentT, {"nu": 5, "mu": e, "sigma": v.sigma}),
        {"family": "t", "priors": {"nu": 5}},
    ),
    Case(
        "lognormal",
        ("sigma",),
        lambda e, v: stats.lognorm(v.sigma, scale=np.exp(e)),
        lambda e, v: dist.LogNormal(e, v.sigma),
        lambda e, v: (pm.LogNormal, {"mu": e, "sigma": v.sigma}),
    ),
    Case(
        "gamma",
        ("alpha",),
        lambda e, v: gamma(np.exp(e), v),
        lambda e, v: dist.Gamma(v.alpha, v.alpha / jnp.exp(e)),
        lambda e, v: (pm.Gamma, {"alpha": v.alpha, "beta": v.alpha / np.exp(e)}),
        {"link": "log"},
    ),
    Case(
        "gamma (inverse link)",
        ("alpha",),
        lambda e, v: gamma(1 / e, v),
        lambda e, v: dist.Gamma(v.alpha, v.alpha * e),
        lambda e, v: (pm.Gamma, {"alpha": v.alpha, "beta": v.alpha * e}),
        level=2.5,
    ),
    Case(
        "beta",
        ("kappa",),
        lambda e, v: stats.beta(special.expit(e) * v.kappa, special.expit(-e) * v.kappa),
        lambda e, v: dist.BetaProportion(jax.nn.sigmoid(e), v.kappa),
        lambda e, v: (pm.Beta, {"mu": pm.math.invlogit(e), "nu": v.kappa}),
        level=-0.3,
    ),
    *probability_cases("logit", special.expit, jax.nn.sigmoid, pm.math.invlogit),
    *probability_cases("probit", special.ndtr, jax.scipy.special.ndtr, pm.math.invprobit),
    *probability_cases(
        "cloglog",
        stats.gumbel_l.cdf,
        lambda e: -jnp.expm1(-jnp.exp(e)),
        lambda e: 1 - np.exp(-np.exp(e)),
    ),
    Case(
        "binomial",
        (),
        lambda e, v: stats.binom(v.trials, special.expit(e)),
        lambda e, v: dist.Binomial(v.trials, logits=e),
        lambda e, v: (pm.Binomial, {"n": v.trials, "logit_p": e}),
        response="p(y, trials)",
    ),
    Case(
        "poisson",
        (),
        lambda e, v: stats.poisson(np.exp(e)),
        lambda e, v: dist.Poisson(jnp.exp(e)),
        lambda e, v: (pm.Poisson, {"mu": np.exp(e)}),
    ),
    Case(
        "negative_binomial",
        ("alpha",),
        negative_binomial,
        lambda e, v: dist.NegativeBinomial2(jnp.exp(e), v.alpha),
        lambda e, v: (pm.NegativeBinomial, {"mu": np.exp(e), "alpha": v.alpha}),
        {"family": "negativebinomial"},
    ),
    *count_cases(hurdle=False),
    *count_cases(hurdle=True),
    Case(
        "zero_inflated_binomial",
        ("psi",),
        lambda e, v: Zeros(stats.binom(v.trials, special.expit(e)), v.psi, False),
        lambda e, v: dist.ZeroInflatedDistribution(
            dist.Binomial(v.trials, logits=e), gate=1 - v.psi
        ),
        lambda e, v: (
            pm.ZeroInflatedBinomial,
            {"psi": v.psi, "n": v.trials, "p": pm.math.invlogit(e)},
        ),
        response="p(y, trials)",
    ),
    Case(
        "hurdle_gamma",
        ("alpha", "psi"),
        lambda e, v: Zeros(gamma(np.exp(e), v), v.psi, True),
        lambda e, v: dist.HurdleGamma(1 - v.psi, v.alpha, v.alpha / jnp.exp(e)),
        lambda e, v: (
            pm.HurdleGamma,
            {"psi": v.psi, "alpha": v.alpha, "beta": v.alpha / np.exp(e)},
        ),
    ),
    Case(
        "hurdle_lognormal",
        ("sigma", "psi"),
        lambda e, v: Zeros(stats.lognorm(v.sigma, scale=np.exp(e)), v.psi, True),
        lambda e, v: dist.HurdleLogNormal(1 - v.psi, e, v.sigma),
        lambda e, v: (pm.HurdleLogNormal, {"psi": v.psi, "mu": e, "sigma": v.sigma}),
    ),
    Case(
        "categorical",
        (),
        lambda e, v: Choice(special.softmax(with_zero(e), axis=-1)),
        lambda e, v: dist.Categorical(logits=with_zero(e, jnp)),
        lambda e, v: (pm.Categorical, {"logit_p": with_zero(e, pm.math)}),
        level=0.0,
    ),
    Case(
        "censored_normal",
        ("sigma",),
        lambda e, v: Censored(stats.norm(e, v.sigma), v.upper),
        lambda e, v: censored(dist.Normal(e, v.sigma), v),
        lambda e, v: pymc_censored(pm.Normal.dist(e, v.sigma), v),
        {"family": "gaussian"},
        "censored(y, status)",
        limit=1.0,
    ),
    Case(
        "weibull",
        ("alpha",),
        lambda e, v: Survival(stats.weibull_min(v.alpha, scale=np.exp(e)), v.upper),
        lambda e, v: censored(dist.Weibull(jnp.exp(e), v.alpha), v),
        lambda e, v: pymc_censored(pm.Weibull.dist(v.alpha, np.exp(e)), v),
        None,
        limit=2.0,
    ),
    Case(
        "weibull (log_mean link)",
        ("alpha",),
        lambda e, v: Survival(
            stats.weibull_min(v.alpha, scale=np.exp(e) / special.gamma(1 + 1 / v.alpha)), v.upper
        ),
        None,
        lambda e, v: pymc_censored(
            pm.Weibull.dist(v.alpha, np.exp(e) / pt.gamma(1 + 1 / v.alpha)), v
        ),
        response="censored(y, status)",
        limit=2.0,
    ),
    Case(
        "weibull (log_hazard link)",
        ("alpha",),
        lambda e, v: Survival(stats.weibull_min(v.alpha, scale=np.exp(-e / v.alpha)), v.upper),
        lambda e, v: censored(dist.Weibull(jnp.exp(-e / v.alpha), v.alpha), v),
        lambda e, v: pymc_censored(pm.Weibull.dist(v.alpha, np.exp(-e / v.alpha)), v),
        None,
        limit=0.8,
    ),
    Case(
        "exponential",
        (),
        lambda e, v: Survival(stats.expon(scale=np.exp(e)), v.upper),
        lambda e, v: censored(dist.Exponential(jnp.exp(-e)), v),
        lambda e, v: pymc_censored(pm.Exponential.dist(np.exp(-e)), v),
        response="censored(y, status)",
        limit=2.0,
    ),
]
