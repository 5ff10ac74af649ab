"""Memory and compilations of a process that analyses designs of many different widths.

    python examples/benchmarks/long_process.py [--calls 1000] [--widest 300]

Each call is `sample_conjugate`, `immerse` and `summary` on a new design. The widths run from 2 to
the widest in a random order, and the maps take turns.
"""

import argparse
import resource
import sys

import jax
import numpy as np

import numpyro_immersion as ni

MAPS = [{}, {"lam": "cp"}]


def peak_gigabytes():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def main(calls, widest):
    compilations = []

    def listen(event, seconds, **_):
        if event.endswith("backend_compile_duration"):
            compilations.append(seconds)

    jax.monitoring.register_event_duration_secs_listener(listen)
    rng = np.random.default_rng(0)
    widths = np.resize(rng.permutation(np.arange(2, widest + 1)), calls)
    print("| calls | different widths | compilations | peak GB |\n| --- | --- | --- | --- |")
    for call, p in enumerate(widths, 1):
        X = rng.normal(size=(2 * p + rng.integers(20, 50), p))
        y = X[:, 0] + rng.normal(size=len(X))
        dense = ni.sample_conjugate(X, y, draws=20, chains=1)
        ni.summary(ni.immerse(dense, X, progressbar=False, **MAPS[call % len(MAPS)]))
        if call % max(calls // 4, 1) == 0:
            row = call, len(set(widths[:call])), len(compilations), f"{peak_gigabytes():.2f}"
            print("| {} | {} | {} | {} |".format(*row), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--calls", type=int, default=1000)
    parser.add_argument("--widest", type=int, default=300)
    main(**vars(parser.parse_args()))
