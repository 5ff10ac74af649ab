"""Regression traces for tests, without the cost of compiling a sampler."""

import numpy as np
import xarray as xr
from scipy import optimize, special, stats

from numpyro_immersion.traces.containers import Groups, draws_dataset

BETA = np.array([0.8, 0.0, -0.6, 0.0])
# For each family, its parameter in the traces here, and the law of y in SciPy's terms.
LAWS = {
    "gaussian": ("sigma", lambda eta, v, trials: stats.norm(eta, v)),
    "student_t": ("sigma", lambda eta, v, trials: stats.t(4, eta, v)),
    "bernoulli": (None, lambda eta, v, trials: stats.bernoulli(special.expit(eta))),
    "binomial": (None, lambda eta, v, trials: stats.binom(trials, special.expit(eta))),
    "poisson": (None, lambda eta, v, trials: stats.poisson(np.exp(eta))),
    "negative_binomial": ("phi", lambda eta, v, trials: stats.nbinom(v, v / (v + np.exp(eta)))),
}


def log_density(law, y):
    return law.logpdf(y) if hasattr(law.dist, "logpdf") else law.logpmf(y)


def trace_of(samples, y=None, log_likelihood=None, dims=None, coords=None):
    """A trace of two chains, from draws along the first axis."""

    def by_chain(values):
        return {name: np.reshape(a, (2, -1, *np.shape(a)[1:])) for name, a in values.items()}

    groups = {"posterior": draws_dataset(by_chain(samples), dims, coords)}
    if y is not None:
        groups["observed_data"] = xr.Dataset({"y": (["row", "outcome"][: np.ndim(y)], y)})
    if log_likelihood is not None:
        groups["log_likelihood"] = draws_dataset(by_chain({"y": log_likelihood}), {"y": ("row",)})
    return Groups(groups).pack()


def draws(trace, name, group="posterior"):
    values = trace[group][name].values
    return values.reshape(-1, *values.shape[2:])


def laplace(log_posterior, size, rng, count=200):
    """Draws from the normal law that matches a posterior's mode and curvature."""
    mode = optimize.minimize(lambda v: -log_posterior(v), np.zeros(size)).x
    steps = 1e-4 * np.eye(size)
    curvature = [
        [
            log_posterior(mode + a - b)
            + log_posterior(mode - a + b)
            - log_posterior(mode + a + b)
            - log_posterior(mode - a - b)
            for a in steps
        ]
        for b in steps
    ]
    return rng.multivariate_normal(mode, np.linalg.inv(np.array(curvature) / 4e-8), count)


class Simulated:
    """Data of one family with an offset, and draws from its flat-prior posterior."""

    def __init__(self, family, n=300, seed=0):
        rng = np.random.default_rng(seed)
        self.family, (self.parameter, self._law) = family, LAWS[family]
        self.X = rng.normal(size=(n, 4)) + np.array([0.5, -1, 0.3, 0])
        self.offset, self.trials = rng.uniform(0, 1, n), rng.integers(2, 9, n)
        eta = 0.3 + self.X @ BETA + self.offset
        self.y = self._law(eta, 2.0, self.trials).rvs(random_state=rng)
        found = laplace(
            lambda v: log_density(self.law(self._samples(v[None])), self.y).sum(),
            5 + bool(self.parameter),
            rng,
        )
        self.samples = self._samples(found)
        self.rows = {"offset": self.offset}
        self.rows |= {"trials": self.trials} if family == "binomial" else {}
        self.described = {"family": family, **self.rows}
        self.described |= {"family_parameters": {"nu": 4}} if family == "student_t" else {}

    def _samples(self, values):
        extra = {self.parameter: np.exp(values[:, 5])} if self.parameter else {}
        return {"alpha": values[:, 0], "beta": values[:, 1:5], **extra}

    def law(self, samples):
        eta = samples["alpha"][:, None] + samples["beta"] @ self.X.T + self.offset
        extra = samples[self.parameter][:, None] if self.parameter else None
        return self._law(eta, extra, self.trials)

    def trace(self, log_likelihood=False):
        pointwise = log_density(self.law(self.samples), self.y) if log_likelihood else None
        return trace_of(self.samples, self.y, pointwise)
