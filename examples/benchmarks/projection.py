"""`immerse` with a given lam on 4,000 draws, beside other lasso solvers at the same residual."""

import argparse
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from problems import (
    cold_seconds,
    diabetes,
    duration,
    header,
    quadratic_diabetes,
    row,
    seconds,
    simulated,
)

import numpyro_immersion as ni

PROBLEMS = {
    "500 x 20, independent": partial(simulated, 500, 20),
    "500 x 100, AR(0.7)": partial(simulated, 500, 100, 0.7),
    "2000 x 500, AR(0.7)": partial(simulated, 2000, 500, 0.7),
    "diabetes, 442 x 10": diabetes,
    "diabetes squared, 442 x 64": quadratic_diabetes,
    "913 x 237, equicorrelated 0.5": partial(simulated, 913, 237, shared=0.5, seed=1),
}


def pipeline(X, y):
    return ni.summary(ni.immerse(ni.sample_conjugate(X, y), X, progressbar=False))


def ours(X, y, folder, rules):
    """For each rule: our warm and cold times, the share of non-zeros, and the saved problem."""
    dense = ni.sample_conjugate(X, y)
    for rule in rules:
        lam = float(ni.immerse(dense, X, lam=rule, progressbar=False).immersion["lam"])
        project = partial(ni.immerse, dense, X, lam=lam, progressbar=False)
        cold, warm = cold_seconds(project), seconds(project, 7)
        path = Path(folder, f"{X.shape[1]}{rule}.npz")
        theta = dense.posterior["beta"].values.reshape(-1, X.shape[1]) * X.std(axis=0)
        np.savez(path, X=(X - X.mean(axis=0)) / X.std(axis=0), theta=theta, threshold=lam / 2)
        yield rule, warm, cold, float(project().selection["beta"].mean()), path


def theirs(peer, paths):
    name, _, python = peer.partition("=")
    command = [python or sys.executable, Path(__file__).with_name("peers.py"), name, *paths]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return [tuple(map(float, line.split())) for line in output.splitlines()]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="the smallest problem only")
    parser.add_argument(
        "--peers",
        nargs="*",
        default=[],
        help="any of numba, skglm, celer, adelie, glmnet; NAME=PYTHON runs one in another Python",
    )
    arguments = parser.parse_args()
    peers = ["scikit_learn", *arguments.peers]
    problems = dict(list(PROBLEMS.items())[: 1 if arguments.quick else None])
    with tempfile.TemporaryDirectory() as folder:
        cases = [
            (name, *case)
            for name, make in problems.items()
            for case in ours(*make(), folder, ["cp", "universal"])
        ]
        results = [theirs(peer, [case[-1] for case in cases]) for peer in peers]

    names = [peer.partition("=")[0].replace("_", "-") for peer in peers]
    header("design", "lam", "non-zero", "`immerse`", "cold", *names)
    for (name, rule, warm, cold, share, _), *timings in zip(cases, *results):
        ratios = [
            f"{t / warm:,.{0 if t > 20 * warm else 1}f}x" + "*" * (reached > 1e-5)
            for t, reached in timings
        ]
        row(name, rule, f"{share:.0%}", duration(warm), duration(cold), *ratios)
    print("\n*: the peer stopped at a residual above 1e-5.")

    header("design", "sample, tune, project, summarise", "scikit-learn's projection at Cp", "ratio")
    for (name, make), (peer, _) in zip(problems.items(), results[0][::2]):
        whole = seconds(partial(pipeline, *make()))
        row(name, duration(whole), duration(peer), f"{peer / whole:.2g}x")


if __name__ == "__main__":
    main()
