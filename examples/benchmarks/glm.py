"""`sample_glm` against NumPyro's NUTS on the same model: effective draws for each second.

    python examples/benchmarks/glm.py [--quick] [--family NAME]

Each sampler runs in a new process, so its time includes all that it compiles. The least effective
sample size is over the coefficients, the intercept and any dispersion.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from os import cpu_count
from time import perf_counter, process_time

import jax
import numpy as np
import numpyro
from numpyro.infer import MCMC, NUTS
from scipy.special import expit

import numpyro_immersion as ni
from numpyro_immersion.traces.diagnostics import diagnose

CHAINS, DRAWS = 4, 1000
RESPONSES = {
    "bernoulli": lambda eta, rng: rng.binomial(1, expit(eta)),
    "poisson": lambda eta, rng: rng.poisson(np.exp(eta / 2)),
    "negative_binomial": lambda eta, rng: rng.poisson(rng.gamma(2, np.exp(eta / 2) / 2)),
}


def simulate(family, n, p):
    rng = np.random.default_rng(0)
    X = ni.studies.RandomDesign(n, p, correlation=0.5)(rng)
    return X, RESPONSES[family](X[:, :5] @ [1, -1, 0.5, -0.5, 0.25], rng)


def ours(X, y, family):
    return ni.sample_glm(X, y, family, draws=DRAWS, chains=CHAINS).posterior.data_vars


def nuts(X, y, family):
    """NumPyro's defaults, in single precision, with its chains side by side."""
    numpyro.set_host_device_count(CHAINS)
    sizes = {"num_warmup": DRAWS // 2, "num_samples": DRAWS, "num_chains": CHAINS}
    mcmc = MCMC(NUTS(ni.glm_model), progress_bar=False, **sizes)
    mcmc.run(jax.random.key(0), X, y, family=family)
    return jax.tree.map(np.asarray, mcmc.get_samples(group_by_chain=True))


def measure(sampler, family, n, p):
    X, y = simulate(family, n, p)
    wall, cpu = perf_counter(), process_time()
    samples = sampler(X, y, family)
    wall, cpu = perf_counter() - wall, process_time() - cpu
    draws = np.concatenate([np.atleast_3d(values) for values in samples.values()], axis=-1)
    return wall, cpu, diagnose(draws).ess_bulk.min()


def in_new_process(*arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(measure, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="a small case, to check the command")
    parser.add_argument("--family", choices=RESPONSES, help="by default, bernoulli and poisson")
    arguments = parser.parse_args()
    n, p = (100, 5) if arguments.quick else (1000, 50)
    usual = ["bernoulli"] if arguments.quick else ["bernoulli", "poisson"]
    print(f"n = {n}, p = {p}, {CHAINS} chains of {DRAWS} draws, {cpu_count()} cores\n")
    print("| family | sampler | seconds | least ESS | ESS per second, over NUTS | per CPU second |")
    print("| --- | --- | --- | --- | --- | --- |")
    for family in [arguments.family] if arguments.family else usual:
        runs = {"NumPyro's NUTS": nuts, "`sample_glm`": ours}
        runs = {label: in_new_process(sampler, family, n, p) for label, sampler in runs.items()}
        their_wall, their_cpu, their_ess = runs["NumPyro's NUTS"]
        for label, (wall, cpu, ess) in runs.items():
            gain = ess / their_ess
            ratios = f"{gain * their_wall / wall:.1f} | {gain * their_cpu / cpu:.1f}"
            print(f"| {family} | {label} | {wall:.2f} | {ess:.0f} | {ratios} |", flush=True)


if __name__ == "__main__":
    main()
