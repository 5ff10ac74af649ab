"""Coverage and length of the default 95% intervals, for traces and data of many kinds.

    python examples/studies/intervals.py [--quick] [--replications N] [--only TEXT ...]

Beside them stands the trace's own credible interval. Under a flat prior, that is least squares.
"""

from dataclasses import replace
from functools import partial

import _designs as designs
import _samplers as samplers
import numpy as np
from _command import MarkdownTable, chosen_designs, with_error
from _designs import SIGNALS, Design, autoregressive, normal, simulated
from scipy import stats

import numpyro_immersion as ni

DRAWS = 99
WEAK = np.linspace(1, 4, 8)


def in_errors(correlation, sizes):
    return designs.in_standard_errors(autoregressive(500, 20, correlation), sizes)


def with_prior(prior, sampler=samplers.Nuts):
    """Correlated predictors with effects of a few standard errors, which a prior shrinks most."""
    design = designs.in_standard_errors(autoregressive(100, 8, 0.7), (2, -3, 6))
    return replace(design, fit=sampler(partial(samplers.linear_model, prior=prior)))


def rare_level():
    """Three of 100 rows, with three times the noise."""
    X = autoregressive(100, 5).assign(x0=np.arange(100) < 3).astype(float)
    return Design(X, designs.padded((1, 0.5), 5), normal(1 + 2 * X["x0"].to_numpy()))


def logistic(n, p, signals, rare=0):
    """A `rare` group is one of that many rows."""
    X = autoregressive(n, p)
    X = X.assign(x0=np.arange(n) < rare).astype(float) if rare else X
    fit = partial(samplers.glm, "bernoulli")
    return Design(X, designs.padded(signals, p), designs.bernoulli, fit, family="bernoulli")


def heavy_tailed(eta, rng):
    return eta + rng.standard_t(3, len(eta))


def skewed(eta, rng):
    return eta + rng.exponential(size=len(eta)) - 1


def wide(correlation):
    return partial(simulated, 100, 200, correlation, SIGNALS), 1000


DESIGNS = {
    "flat: independent": (partial(simulated, 500, 20, 0, SIGNALS), 3000),
    "flat: AR(0.7)": (partial(simulated, 500, 20, 0.7, SIGNALS), 3000),
    "flat: AR(0.7), alternating": (partial(simulated, 500, 20, 0.7, (1, -1) * 3), 3000),
    "flat: independent, weak": (partial(in_errors, 0, WEAK), 3000),
    "flat: AR(0.7), weak": (partial(in_errors, 0.7, WEAK), 3000),
    "flat: no zeros": (partial(in_errors, 0, np.linspace(1, 8, 20) * (-1) ** np.arange(20)), 3000),
    "flat: diabetes": (partial(designs.diabetes, None), 3000),
    "flat: 200 x 100": (partial(simulated, 200, 100, 0, SIGNALS), 3000),
    "flat: sigma = 0.01": (partial(simulated, 500, 20, 0, SIGNALS, respond=normal(0.01)), 3000),
    "flat: sigma = 100": (partial(simulated, 500, 20, 0, SIGNALS, respond=normal(100)), 3000),
    "noise: heavy tails": (partial(simulated, 100, 20, 0, SIGNALS, respond=heavy_tailed), 1000),
    "noise: skewed": (partial(simulated, 100, 20, 0, SIGNALS, respond=skewed), 1000),
    "noise: grows with a skewed predictor": (partial(designs.uneven_noise, 200, 5, (1, 0.5)), 2000),
    "noise: a rare level with its own": (rare_level, 2000),
    "prior: Normal(0, 0.1)": (partial(with_prior, partial(samplers.normal_prior, scale=0.1)), 300),
    "prior: horseshoe": (partial(with_prior, samplers.horseshoe_prior), 300),
    "prior: R2D2": (partial(with_prior, samplers.r2d2_prior), 300),
    "mean-field SVI": (partial(with_prior, samplers.normal_prior, samplers.MeanField), 300),
    "Poisson, overdispersed": (designs.doctor_visits, 1000),
    "logistic: separation": (partial(logistic, 100, 5, (-3, 1, -1), rare=8), 1000),
    "logistic: 300 x 50": (partial(logistic, 300, 50, (1, -1, 1, -1, 0.5)), 1000),
    "multilevel: 10 groups": (partial(designs.grouped, 10), 400),
    "multilevel: 40 groups": (partial(designs.grouped, 40), 200),
    "wide: 100 x 200, independent": wide(0),
    "wide: 100 x 200, AR(0.7)": wide(0.7),
    "wide: 100 x 200, AR(0.99)": wide(0.99),
    "wide: spectra, 80 x 100": (designs.spectra, 1000),
    "wide: genes, 64 x 1000": (designs.genes, 1000),
    "wide: fingerprints, 100 x 142": (designs.fingerprints, 1000),
}  # fmt: skip


def replicate(design, count):
    """The default intervals and the dense draws' own, each as (data sets, p, 2)."""
    default, own = [], []
    for seed in range(count):
        y = design.response(np.random.default_rng(seed))
        result = ni.immerse(**design.arguments(y, DRAWS, seed))
        default.append(ni.intervals(result)["beta"].values)
        dense = result.dense_posterior["beta"].values[0]
        own.append(np.quantile(dense, [0.025, 0.975], axis=0, method="weibull").T)
    return np.array(default), np.array(own)


def least_squares_length(design):
    """The mean length of each t interval, for a design with equal, normal noise."""
    (n, p), sigma = design.X.shape, design.respond(np.zeros(10**5), np.random.default_rng(0)).std()
    df = n - p - 1
    half = stats.t.ppf(0.975, df) * stats.chi.mean(df) / np.sqrt(df)
    return 2 * half * sigma * designs.standard_errors(design.X)


def main():
    table = MarkdownTable(
        "design", "data sets", "worst", "worst by chance", "the trace's worst", "signals",
        "worst signal", "zeros", "length over least squares", "median length", "unbounded",
    )  # fmt: skip
    for name, design, count in chosen_designs(__doc__, DESIGNS, quick=["diabetes", "spectra"]):
        default, own = replicate(design, count)
        covered, own_covered = (
            (a[..., 0] <= design.beta) & (design.beta <= a[..., 1]) for a in (default, own)
        )
        rates, is_real, lengths = covered.mean(axis=0), design.beta != 0, np.ptp(default, axis=2)
        relative = lengths / least_squares_length(design) if name.startswith("flat") else np.nan
        table.row(
            name,
            count,
            with_error(covered[:, rates.argmin()]),
            # The median of the worst of as many independent, exact intervals.
            stats.binom.ppf(1 - 0.5 ** (1 / len(rates)), count, 0.95) / count,
            own_covered.mean(axis=0).min(),
            rates[is_real].mean(),
            rates[is_real].min(),
            np.nan if is_real.all() else rates[~is_real].mean(),
            np.mean(relative),
            np.median(lengths),
            np.isinf(lengths).mean(),
        )


if __name__ == "__main__":
    main()
