"""Every public function, cold and warm, on a small and a large input; and how the costs grow.

"Cold" empties JAX's caches first, so it counts compiling but not importing. "Memory" is the peak of
what Python and NumPy allocate during a call, the result included.
"""

import sys
import tracemalloc
import warnings

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from problems import cold_seconds, diabetes, duration, header, row, seconds, simulated

import numpyro_immersion as ni


def calls(X, y):
    dense = ni.sample_conjugate(X, y)
    sparse = ni.immerse(dense, X)
    logistic = ni.sample_glm(X, y > np.median(y), "bernoulli")
    theta, gram = dense.posterior["beta"].values, np.cov(X.T)
    with_likelihood = ni.sample_conjugate(X, y, draws=250, log_likelihood=True)
    scored = ni.immerse(with_likelihood, X)
    few = {"draws": 250, "chains": 4}
    setting = ni.studies.Setting(X, np.ravel(ni.summary(sparse)["estimate"]))
    methods = {"lasso": ni.studies.Pipeline()}

    def fit(X, y):
        return ni.immerse(ni.sample_conjugate(X, y, **few), X)

    def drawn(plot, *arguments):
        return lambda: (plot(sparse, *arguments).figure.canvas.draw(), plt.close("all"))

    return {
        "sufficient_stats": lambda: ni.sufficient_stats(X, y),
        "sample_conjugate": lambda: ni.sample_conjugate(X, y),
        "sample_glm": lambda: ni.sample_glm(X, y > np.median(y), "bernoulli"),
        "immerse": lambda: ni.immerse(dense, X),
        "immerse (logistic)": lambda: ni.immerse(logistic, X, progressbar=False),
        'immerse(lam="cv")': lambda: ni.immerse(dense, X, lam="cv", progressbar=False),
        "project": lambda: ni.project(theta, gram, float(sparse.immersion["lam"])),
        "summary": lambda: ni.summary(sparse),
        "intervals": lambda: ni.intervals(sparse),
        "submodels": lambda: ni.submodels(dense, X),
        "discoveries": lambda: ni.discoveries(sparse),
        "credible_region": lambda: ni.credible_region(sparse),
        "inclusion_probabilities": lambda: ni.inclusion_probabilities(sparse),
        "model_probabilities": lambda: ni.model_probabilities(sparse),
        "inclusion_path": lambda: ni.inclusion_path(sparse, progressbar=False),
        "predict": lambda: ni.predict(sparse, X),
        "loo": lambda: ni.loo(scored, with_likelihood),
        "kfold": lambda: ni.kfold(fit, X, y, folds=5),
        "check_coverage": lambda: ni.check_coverage(sparse, X, replications=10, progressbar=False),
        "studies.run": lambda: ni.studies.run({"X": setting}, methods, 10, progressbar=False),
        "selective.intervals": lambda: ni.selective.intervals(X, y),
        "baselines.least_squares": lambda: ni.baselines.least_squares(X, y),
        "baselines.bootstrap_lasso": lambda: ni.baselines.bootstrap_lasso(X, y, **few),
        "baselines.horseshoe": lambda: ni.baselines.horseshoe(X, y, **few),
        "baselines.regularised_horseshoe": lambda: ni.baselines.regularised_horseshoe(X, y, **few),
        "baselines.bayesian_lasso": lambda: ni.baselines.bayesian_lasso(X, y, **few),
        "compare(folds=None)": lambda: ni.compare(X, y, folds=None, draws=1000),
        "plot_forest": drawn(ni.plot_forest),
        "plot_coefficient": drawn(ni.plot_coefficient, 2),
        "plot_inclusion": drawn(ni.plot_inclusion),
        "plot_models": drawn(ni.plot_models),
        "plot_path": drawn(ni.plot_path, ni.inclusion_path(sparse, 8, progressbar=False)),
    }


def peak_megabytes(call):
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def cold_and_warm(call):
    return duration(cold_seconds(call)), duration(seconds(call, 2))


def growth():
    """The whole analysis, with ten times as much of one thing."""
    base = {"rows": 2000, "draws": 100, "levels": 10}
    header("family", "2,000 rows, 400 draws, 10 levels", *(f"10x the {name}" for name in base))
    for family in "gaussian", "bernoulli", "negative_binomial":
        least = analysis_seconds(family, **base)
        larger = [analysis_seconds(family, **base | {k: 10 * v}) for k, v in base.items()]
        row(family, duration(least), *(f"{time / least:.1f}x" for time in larger))


def analysis_seconds(family, rows, draws, levels):
    rng, (X, y) = np.random.default_rng(0), simulated(rows, 10, 0.7)
    X = pd.DataFrame(X).add_prefix("x").assign(site=pd.Categorical(rng.integers(levels, size=rows)))
    if family == "gaussian":
        dense = ni.sample_conjugate(X, y, draws=draws)
    else:
        y = (
            y + 3 * rng.logistic(size=rows) > 0
            if family == "bernoulli"
            else rng.poisson(np.exp(y / 4))
        )
        dense = ni.sample_glm(X, y, family, draws=draws)
    return seconds(lambda: ni.summary(ni.immerse(dense, X, progressbar=False)))


def main():
    warnings.simplefilter("ignore")
    quick = "--quick" in sys.argv
    small = calls(*diabetes())
    large = small if quick else calls(*simulated(1234, 137, 0.7))
    header("function", "442 x 10, cold", "warm", "1234 x 137, cold", "warm", "memory")
    for name in list(small)[: 6 if quick else None]:
        times = *cold_and_warm(small[name]), *cold_and_warm(large[name])
        row(f"`{name}`", *times, f"{peak_megabytes(large[name]):.0f} MB")
    if not quick:
        growth()


if __name__ == "__main__":
    main()
