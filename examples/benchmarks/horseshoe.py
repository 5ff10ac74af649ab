"""The Gibbs sampler against NumPyro's NUTS on one horseshoe, and the Bayesian lasso at large p.

    python examples/benchmarks/horseshoe.py [--quick]

Each sampler runs in a new process, so its time includes all that it compiles. The least effective
sample size is over the coefficients, the intercept, sigma and the global scale.
"""

import argparse
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from os import cpu_count
from time import perf_counter

import jax
import numpy as np
import numpyro
from numpyro.infer import MCMC, NUTS

import numpyro_immersion as ni
from numpyro_immersion.traces.diagnostics import diagnose

CHAINS = 4


def simulate(n, p):
    """Pal & Ghosal's comparison: a fifth of the coefficients, up to 20, are 1.5."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, p))
    # At unit variance, so that the declared model and the baseline have one prior.
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    return X, 1.5 * X[:, : min(p // 5, 20)].sum(axis=1) + rng.normal(size=n)


def mixing(samples):
    names = [name for name in ("beta", "intercept", "sigma", "tau", "rate") if name in samples]
    ess, r_hat = diagnose(np.concatenate([np.atleast_3d(samples[k]) for k in names], axis=-1))
    return ess.min(), r_hat.max()


def run_gibbs(name, n, p, draws):
    (X, y), start = simulate(n, p), perf_counter()
    with warnings.catch_warnings(action="ignore", category=ni.ImmersionWarning):
        trace = getattr(ni.baselines, name)(X, y, draws=draws, chains=CHAINS)
    return perf_counter() - start, *mixing(trace.posterior), 0


def run_nuts(n, p, draws):
    """NumPyro's defaults, in single precision, with its chains side by side as ours are."""
    numpyro.set_host_device_count(CHAINS)
    (X, y), start = simulate(n, p), perf_counter()
    kernel = NUTS(ni.baselines.horseshoe_model)
    mcmc = MCMC(
        kernel, num_warmup=draws // 2, num_samples=draws, num_chains=CHAINS, progress_bar=False
    )
    mcmc.run(jax.random.key(0), X, y)
    samples = jax.tree.map(np.asarray, mcmc.get_samples(group_by_chain=True))
    seconds = perf_counter() - start
    return seconds, *mixing(samples), int(mcmc.get_extra_fields()["diverging"].sum())


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to check that it runs")
    quick = parser.parse_args().quick
    n, p, draws = (100, 10, 100) if quick else (1000, 100, 1000)

    print(f"Horseshoe, n = {n}, p = {p}, {CHAINS} chains of {draws} draws, {cpu_count()} cores\n")
    print("| sampler | seconds | least ESS | R-hat | divergences | ESS per second | over NUTS |")
    print("| --- | --- | --- | --- | --- | --- | --- |")
    runs = {
        "NumPyro's NUTS": in_new_process(run_nuts, n, p, draws),
        "`baselines.horseshoe`": in_new_process(run_gibbs, "horseshoe", n, p, draws),
    }
    rates = [ess / seconds for seconds, ess, _, _ in runs.values()]
    for (label, (seconds, ess, r_hat, divergences)), rate in zip(runs.items(), rates):
        print(
            f"| {label} | {seconds:.1f} | {ess:.0f} | {r_hat:.3f} | {divergences} | {rate:.1f} "
            f"| {rate / rates[0]:.1f} |"
        )

    print(f"\nBayesian lasso, {CHAINS} chains of {draws // 4} draws\n")
    print("| n | p | seconds | least ESS | R-hat |\n| --- | --- | --- | --- | --- |")
    for n, p in [(20, 40)] if quick else [(200, 1000), (2000, 1000)]:
        seconds, ess, r_hat, _ = in_new_process(run_gibbs, "bayesian_lasso", n, p, draws // 4)
        print(f"| {n} | {p} | {seconds:.1f} | {ess:.0f} | {r_hat:.3f} |", flush=True)


if __name__ == "__main__":
    main()
