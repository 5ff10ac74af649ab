"""Fit the horseshoe, the regularised horseshoe and the Bayesian lasso."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import logsumexp

from ..design.scaling import Options, Scaling
from ..design.statistics import SufficientStats
from ..design.tables import TableLike
from ..errors import ConvergenceError, ImmersionWarning, caution
from ..families import GAUSSIAN, as_family
from ..models.exact import check_draws
from ..models.glm import read_family, read_rows, standard_posterior
from ..result import fitted_trace
from ..traces.containers import Trace
from ..traces.diagnostics import diagnose
from .chains import Sampler, Samples, gibbs_chain, nuts_chain, run_chains
from .collapsed import Basis, reduce_rows
from .generalised import generalised_chain
from .models import horseshoe_prior, laplace_prior, regularised_prior
from .priors import Laplace, Prior
from .regression import Data, Seed, check_regression, in_user_units, read_data

# Each sampler, and its default length of warm-up.
SAMPLERS: dict[str, tuple[Sampler, int]] = {"gibbs": (gibbs_chain, 250), "nuts": (nuts_chain, 1000)}
WORST_R_HAT, LEAST_ESS = 1.05, 100
MAX_SIDE = 4000
# The sd of the normal prior whose posterior gives a logistic or count model's chains their start.
PILOT_SCALE = 1.0


class MixingWarning(ImmersionWarning):
    """The draws are too few, or too dependent, for their quantiles to be relied on."""


class Run(NamedTuple):
    draws: int
    chains: int
    seed: Seed
    warmup: int | None
    sampler: str
    intercept: bool
    standardize: bool
    family: str


def horseshoe(
    X: TableLike | SufficientStats,
    y: TableLike = None,
    *,
    draws: int = 1000,
    chains: int = 4,
    seed: Seed = 0,
    warmup: int | None = None,
    sampler: str = "gibbs",
    intercept: bool = True,
    standardize: bool = True,
    family: str = "gaussian",
    global_scale: float = 1.0,
) -> Trace:
    """Sample `horseshoe_model`. Poor mixing and divergences raise an `ImmersionWarning`.

    Parameters
    ----------
    X, y
        The predictors and the response, or `SufficientStats` in place of both.
    draws, chains, seed
        The draws kept from each chain; chains run side by side.
    warmup
        The draws discarded from each; by default 250, or 1000 for NUTS.
    sampler
        "gibbs" or "nuts".
    intercept
        Whether there is one. Its prior is flat, or that of `glm_model` in the other families.
    standardize
        Whether the prior is for columns scaled to unit variance. Results are always in the units of
        X.
    family
        "gaussian", "bernoulli", "poisson" or "negative_binomial". In the last three, the prior is
        that of a Gaussian model with sigma = 1.
    global_scale
        The width of the half-Cauchy prior on `tau`. To expect s coefficients that matter, use s /
        ((p - s) sqrt(n)).

    Returns
    -------
    trace
        A trace with `beta` along `feature`, `intercept`, `tau`, and any `sigma` or `alpha`.

    References
    ----------
    Carvalho, Polson and Scott (2010), Biometrika 97, 465-480.

    Examples
    --------
    >>> trace = ni.baselines.horseshoe(*ni.datasets.diabetes())
    >>> bool(ni.summary(trace).loc["beta[bmi]", "lower"] > 0)
    True
    """
    data = read_data(X, y)
    prior = horseshoe_prior(_shape(data), global_scale)
    run = Run(draws, chains, seed, warmup, sampler, intercept, standardize, family)
    return _fit("horseshoe", prior, data, run)


def regularised_horseshoe(
    X: TableLike | SufficientStats,
    y: TableLike = None,
    *,
    draws: int = 1000,
    chains: int = 4,
    seed: Seed = 0,
    warmup: int | None = None,
    sampler: str = "gibbs",
    intercept: bool = True,
    standardize: bool = True,
    family: str = "gaussian",
    global_scale: float | None = None,
    slab_scale: float = 2.0,
    slab_df: float = 4.0,
) -> Trace:
    """Sample `regularised_horseshoe_model`, which explains the last three arguments.

    The others are those of `horseshoe`. The trace also has `slab_variance`, in units of sigma^2.
    """
    data = read_data(X, y)
    prior = regularised_prior(_shape(data), global_scale, slab_scale, slab_df)
    run = Run(draws, chains, seed, warmup, sampler, intercept, standardize, family)
    return _fit("regularised horseshoe", prior, data, run)


def bayesian_lasso(
    X: TableLike | SufficientStats,
    y: TableLike = None,
    *,
    draws: int = 1000,
    chains: int = 4,
    seed: Seed = 0,
    warmup: int | None = None,
    sampler: str = "gibbs",
    intercept: bool = True,
    standardize: bool = True,
    family: str = "gaussian",
    rate: float | str | None = None,
    rate_prior: tuple[float, float] | None = None,
) -> Trace:
    """Sample `bayesian_lasso_model`. The first arguments are those of `horseshoe`.

    Parameters
    ----------
    rate
        Park & Casella's lambda. By default it is sampled, and the trace has it as `rate`. A number
        fixes it. "empirical" fixes it at the maximum of its marginal likelihood, which a first run
        finds; `trace.fit.attrs` then has that `rate`, and its 95% likelihood-ratio interval as
        `rate_lower` and `rate_upper`.
    rate_prior
        The shape and inverse scale of the gamma prior on rate^2. For a prior that was stated for
        columns of unit length, divide the inverse scale by n.
    """
    data = read_data(X, y)
    run = Run(draws, chains, seed, warmup, sampler, intercept, standardize, family)
    if isinstance(rate, str):
        if rate != "empirical":
            raise ValueError(f"rate must be a positive number, 'empirical' or None; got {rate!r}.")
        prior = laplace_prior(_shape(data), None, rate_prior)
        return _fit("Bayesian lasso", prior, data, run, empirical=True)
    return _fit("Bayesian lasso", laplace_prior(_shape(data), rate, rate_prior), data, run)


def _shape(data: Data) -> tuple[int, int]:
    return data.stats.n, len(data.stats.names)


def _fit(name: str, prior: Prior, data: Data, run: Run, empirical: bool = False) -> Trace:
    if as_family(run.family) != GAUSSIAN:
        if empirical:
            raise ValueError("rate='empirical' is for the Gaussian family. Leave rate out.")
        return _fit_glm(name, prior, data, run)
    sampler, warmup = _read_run(run, data, min(_shape(data)))
    scaling = Scaling(data.stats, Options(bool(run.intercept), bool(run.standardize)))
    check_regression(scaling)
    basis, rng = Basis.canonical(scaling), np.random.default_rng(run.seed)
    reduced = reduce_rows(scaling, basis)

    def sample(prior: Prior) -> Samples:
        generators = rng.spawn(run.chains)
        return _finite(name, run_chains(sampler, reduced, prior, warmup, run.draws, generators))

    samples = sample(prior)
    attrs: dict[str, Any] = {"kernel": run.sampler, "warmup": warmup}
    if empirical and isinstance(prior, Laplace):
        _check_mixing(f"{name}'s search for its rate", {"rate": samples["rate"]}, [], None)
        attrs |= _most_likely_rate(prior, samples)
        prior = prior._replace(rate=attrs["rate"])
        samples = sample(prior)

    diverging, sigma = samples.pop("diverging", None), samples.pop("sigma") * basis.unit
    error = sigma * rng.standard_normal(sigma.shape) / np.sqrt(data.stats.weight)
    coefficients = in_user_units(scaling, basis.outward(samples.pop("beta")), error)
    samples = coefficients | {"sigma": sigma} | samples
    attrs |= _check_mixing(name, samples, data.stats.names, diverging)
    return fitted_trace(
        name,
        samples,
        data.stats,
        y=data.y,
        index=data.table and data.table.index,
        constants={"X": data.table and data.table.values},
        estimate={key: values.mean(axis=(0, 1)) for key, values in coefficients.items()},
        sample_stats=None if diverging is None else {"diverging": diverging},
        attrs=attrs,
    )


def _fit_glm(name: str, prior: Prior, data: Data, run: Run) -> Trace:
    family = read_family(run.family)
    warmup = _read_run(run, data, _shape(data)[1])[1]
    if data.table is None or not run.intercept:
        raise ValueError(f"The {family.name} family needs the rows of X and y, and an intercept.")
    if "trials" in family.data:
        raise ValueError("Give a binomial response one row for each trial, as 'bernoulli'.")
    y = read_rows(family, data.table.values, data.y, None, None)[1]
    scaling = Scaling(data.stats, Options(standardize=bool(run.standardize)))
    X = scaling.columns_inward(data.table.values - scaling.centre)
    pilot = standard_posterior(family, X, y, {}, PILOT_SCALE / X.std(axis=0))
    sampler = nuts_chain if run.sampler == "nuts" else generalised_chain
    generators = np.random.default_rng(run.seed).spawn(run.chains)
    samples = _finite(name, run_chains(sampler, pilot, prior, warmup, run.draws, generators))
    diverging = samples.pop("diverging", None)
    samples["beta"] = scaling.outward(samples["beta"])
    samples["intercept"] = samples["intercept"] - samples["beta"] @ scaling.centre
    checks = _check_mixing(name, samples, data.stats.names, diverging)
    return fitted_trace(
        name,
        samples,
        data.stats,
        family=family,
        y=y,
        index=data.table.index,
        constants={"X": data.table.values},
        estimate={key: samples[key].mean(axis=(0, 1)) for key in ("beta", "intercept")},
        sample_stats=None if diverging is None else {"diverging": diverging},
        attrs={"kernel": run.sampler, "warmup": warmup} | checks,
    )


def _finite(name: str, samples: Samples) -> Samples:
    if not all(np.isfinite(values).all() for values in samples.values()):
        raise ConvergenceError(
            f"The {name} sampler overflowed. Check that the prior's settings are not extreme, "
            "and that a few columns of X do not fit y almost perfectly."
        )
    return samples


def _read_run(run: Run, data: Data, side: int) -> tuple[Sampler, int]:
    """`side` is that of the matrix which each sweep factorises."""
    n, p = _shape(data)
    if run.sampler not in SAMPLERS:
        raise ValueError(f"sampler must be 'gibbs' or 'nuts'; got {run.sampler!r}.")
    sampler, default = SAMPLERS[run.sampler]
    warmup = default if run.warmup is None else run.warmup
    if not isinstance(warmup, int | np.integer) or warmup < 0:
        raise ValueError(f"warmup must be a whole number of at least 0; got {warmup!r}.")
    check_draws(run.draws, run.chains, p)
    if side > MAX_SIDE:
        raise ValueError(
            f"With {n:,} rows and {p:,} predictors each draw would factorise a matrix of side "
            f"{side:,}, and the limit is {MAX_SIDE:,}. Screen the predictors, or use "
            "immerse on a dense posterior."
        )
    return sampler, int(warmup)


def _most_likely_rate(prior: Laplace, samples: Samples) -> dict[str, float]:
    """The marginal likelihood is the posterior over the prior; here, averaged over the draws."""
    size = (abs(samples["beta"]).sum(axis=-1) / samples["sigma"]).reshape(-1, 1)
    size, p = size[:: max(len(size) // 4000, 1)], samples["beta"].shape[-1]
    rates = np.geomspace(samples["rate"].min() / 2, samples["rate"].max() * 2, 800)
    log_prior = 2 * prior.shape * np.log(rates) - prior.decay * rates**2
    conditional = p * np.log(rates) - size * rates
    conditional -= logsumexp(conditional + log_prior, axis=1, keepdims=True)
    likelihood = logsumexp(conditional, axis=0)
    best, plausible = rates[likelihood.argmax()], rates[likelihood > likelihood.max() - 3.841 / 2]
    # The average is trustworthy only where there are draws.
    low, high = np.quantile(samples["rate"], [0.005, 0.995])
    if plausible[-1] > 1.5 * high or not low < best < high:
        caution(
            "The marginal likelihood has no clear maximum where rate_prior lets the rate go, as "
            "happens when X explains little of y. Leave rate out, so that it is sampled."
        )
    return {"rate": best, "rate_lower": plausible[0], "rate_upper": plausible[-1]}


def _check_mixing(
    name: str,
    samples: Samples,
    features: list[str],
    diverging: np.ndarray | None,
) -> dict[str, float]:
    labels = [
        label
        for key, values in samples.items()
        for label in ([f"{key}[{feature}]" for feature in features] if values.ndim == 3 else [key])
    ]
    ess, r_hat = diagnose(np.concatenate([np.atleast_3d(a) for a in samples.values()], axis=-1))
    if np.isnan(ess).any():
        caution(f"The {name} has too few draws to check that it converged. Raise draws.")
    elif r_hat.max() > WORST_R_HAT or ess.min() < LEAST_ESS:
        caution(
            f"The {name} has not mixed well: R-hat reaches {r_hat.max():.3f} "
            f"({labels[r_hat.argmax()]}), and the effective sample size falls to {ess.min():.0f} "
            f"({labels[ess.argmin()]}). Raise draws and warmup.",
            MixingWarning,
        )
    if diverging is not None and diverging.any():
        caution(
            f"{diverging.sum()} of the {diverging.size} draws of the {name} diverged, so they may "
            "be biased. Use sampler='gibbs', which cannot diverge."
        )
    return {"max_r_hat": r_hat.max(), "min_ess_bulk": ess.min()}
