"""A generalised linear model with weak priors: declared in NumPyro, and sampled quickly."""

import json
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from ..design.limits import check_entries
from ..design.scaling import Options, Scaling
from ..design.statistics import summarise_rows
from ..design.tables import Table, TableLike, read_table, read_vector
from ..errors import caution, listing
from ..families import Family, as_family
from ..families.links import LINKS
from ..result import fitted_trace
from ..threads import blas_for
from ..traces.containers import Trace
from ..traces.diagnostics import diagnose
from .conjugate import model_data
from .exact import check_draws
from .hamiltonian import Posterior, sample

FAMILIES = ("bernoulli", "binomial", "poisson", "negative_binomial")
# The prior sds: of the linear predictor at the mean of X, and of log(alpha).
LEVEL_SCALE, DISPERSION_SCALE = 10.0, 2.5
MOST_PREDICTORS, LEAST_ESS_SHARE = 2000, 0.05


def read_family(family: str, link: str | None = None) -> Family:
    found = as_family(family, link)
    if found.name not in FAMILIES:
        raise ValueError(
            f"Only the families {listing(FAMILIES)} are sampled here. Use sample_conjugate for a "
            "Gaussian model, and NumPyro, PyMC or Bambi for any other."
        )
    return found


def observe(family: Family, eta: Any, y: Any, trials: Any = None) -> None:
    """Declare the response, and the negative binomial's alpha."""
    mean = jnp.exp(eta) if family.link == "log" else None
    if family.name == "negative_binomial":
        alpha = numpyro.sample("alpha", dist.LogNormal(0, DISPERSION_SCALE))
        law = dist.NegativeBinomial2(mean, alpha)
    elif family.name == "poisson":
        law = dist.Poisson(mean)
    else:
        link = LINKS[family.link]
        logits = eta if family.link == "logit" else link.log_inverse(eta) - link.log_complement(eta)
        law = (
            dist.Bernoulli(logits=logits)
            if trials is None
            else dist.Binomial(trials, logits=logits)
        )
    with numpyro.plate("obs", len(eta)):
        numpyro.sample("y", law, obs=y)


def glm_model(
    X: TableLike,
    y: TableLike = None,
    *,
    family: str,
    link: str | None = None,
    offset: Any = 0.0,
    trials: Any = None,
    prior_scale: float = 2.5,
) -> None:
    """The NumPyro model that `sample_glm` draws from.

    Each of `beta` is Normal(0, `prior_scale` / the sd of its column). The linear predictor at the
    mean of X is Normal(0, 10), which gives `intercept` its prior. A negative binomial's `alpha` is
    LogNormal(0, 2.5).
    """
    X, y = model_data(X, y)
    X = jnp.asarray(X)
    spread = X.std(axis=0)
    beta = numpyro.sample(
        "beta", dist.Normal(0, prior_scale / jnp.where(spread > 0, spread, 1)).to_event(1)
    )
    intercept = numpyro.sample("intercept", dist.Normal(-X.mean(axis=0) @ beta, LEVEL_SCALE))
    observe(read_family(family, link), intercept + X @ beta + offset, y, trials)


def read_rows(
    family: Family, X: TableLike, y: TableLike, offset: TableLike, trials: TableLike
) -> tuple[Table, np.ndarray, dict[str, np.ndarray]]:
    """X, y, and the offset and trials where there are any."""
    if y is None:
        raise ValueError("y is missing. Pass the response after X.")
    if (trials is None) == (family.name == "binomial"):
        raise ValueError("trials= goes with the binomial family, and with no other.")
    table = read_table(X)
    y, n = read_vector(y, "y", table), len(table.values)
    given = {"offset": offset, "trials": trials}
    columns = {
        k: read_vector(np.full(n, v) if np.ndim(v) == 0 else v, k, table)
        for k, v in given.items()
        if v is not None
    }
    family.check_response(y, columns)
    if not np.ptp(y / columns.get("trials", 1)):
        raise ValueError("y is constant, so there is nothing to explain. Check the response.")
    return table, y, columns


def standard_posterior(
    family: Family, X: np.ndarray, y: np.ndarray, columns: dict[str, np.ndarray], scales: np.ndarray
) -> Posterior:
    """For centred columns, whose coefficients have normal priors with these sds."""
    design = np.column_stack([X, np.ones(len(X))])
    scales = np.r_[scales, LEVEL_SCALE, [DISPERSION_SCALE] * len(family.parameters)]
    data = {role: columns[role] for role in family.data}
    return Posterior(family, design, y, columns.get("offset", 0.0), data, scales)


def sample_glm(
    X: TableLike,
    y: TableLike,
    family: str,
    *,
    draws: int = 1000,
    chains: int = 4,
    seed: int | np.random.Generator | None = 0,
    link: str | None = None,
    offset: TableLike = None,
    trials: TableLike = None,
    prior_scale: float = 2.5,
    log_likelihood: bool = False,
) -> Trace:
    """Draw from the posterior of `glm_model`, for a binary or count response.

    The sampler is Hamiltonian Monte Carlo with a Metropolis step. It follows the posterior's normal
    approximation exactly and corrects for the rest, so it needs few gradients and little compiling.

    Parameters
    ----------
    X, y
        The predictors and the response. Text and categorical columns are dummy-coded.
    family, link
        "bernoulli" or "binomial", with the link "logit", "probit" or "cloglog"; or "poisson" or
        "negative_binomial".
    draws, chains, seed
        Each chain is made of several short runs, which move side by side.
    offset, trials
        For each row.
    prior_scale
        The prior sd of the effect of one sd of a predictor.
    log_likelihood
        Whether to store the pointwise log likelihood, for `loo`.

    Returns
    -------
    trace
        A trace with `beta` along `feature`, `intercept` and, for the negative binomial, `alpha`.

    References
    ----------
    Shahbaba, Lan, Johnson and Neal (2014), Statistics and Computing 24, 339-349.

    Examples
    --------
    >>> X, y = ni.datasets.diabetes()
    >>> dense = ni.sample_glm(X, y > 140, "bernoulli", draws=250)
    >>> bool(ni.summary(ni.immerse(dense, X), exponentiate=True).loc["beta[bmi]", "lower"] > 1)
    True
    """
    chosen = read_family(family, link)
    if not 0 < prior_scale < np.inf:
        raise ValueError(f"prior_scale must be a positive number; got {prior_scale!r}.")
    table, y, columns = read_rows(chosen, X, y, offset, trials)
    n, p = table.values.shape
    check_draws(draws, chains, p)
    if p > MOST_PREDICTORS:
        raise ValueError(
            f"{p:,} predictors is past this sampler's limit of {MOST_PREDICTORS:,}. Screen them."
        )
    if log_likelihood:
        check_entries(draws * chains, n, "rows")
    stats = summarise_rows(table, y)
    scaling = Scaling(stats, Options())
    varies = np.flatnonzero(~scaling.constant)
    standard = (table.values[:, varies] - scaling.centre[varies]) / scaling.spread[varies]
    # Ordered by the data, so that a seed's draws do not depend on how X is laid out.
    order = np.argsort(abs(y @ standard).round(9), kind="stable")
    standard, varies = standard[:, order], varies[order]
    posterior = standard_posterior(chosen, standard, y, columns, np.full(len(varies), prior_scale))
    with blas_for(p):
        found = sample(posterior, draws, chains, np.random.default_rng(seed))
    ess = diagnose(found).ess_bulk.min()
    if draws >= 100 and ess < LEAST_ESS_SHARE * draws * chains:
        caution(
            f"The sampler mixed slowly: the effective sample size falls to {ess:.0f}. Raise draws, "
            "or lower prior_scale."
        )
    beta = np.zeros((chains, draws, p))
    beta[..., varies] = found[..., : len(varies)] / scaling.spread[varies]
    samples = {"beta": beta, "intercept": found[..., len(varies)] - beta @ scaling.centre}
    samples |= {role: np.exp(found[..., -1]) for role in chosen.parameters}
    pointwise = None
    if log_likelihood:
        pointwise = np.array([posterior.law(chain).log_likelihood() for chain in found])
    options = {"family": chosen.name, "link": chosen.link, "prior_scale": float(prior_scale)}
    return fitted_trace(
        f"{chosen.label} regression",
        samples,
        stats,
        family=chosen,
        y=y,
        index=table.index,
        constants={"X": table.values, **columns},
        estimate={key: samples[key].mean(axis=(0, 1)) for key in ("beta", "intercept")},
        log_likelihood=pointwise,
        attrs={"sampler": json.dumps(options)},
    )
