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
    duration,
    header,
    quadratic_diabetes,
    row,
    seconds,
    simulated,
)

import numpyro_immersion as ni

PROBLEMS = {
    "500 x 24, independent": partial(simulated, 500, 24),
    "500 x 96, AR(0.65)": partial(simulated, 500, 96, 0.65),
    "2000 x 480, AR(0.65)": partial(simulated, 2000, 480, 0.65),
    "diabetes squared, 442 x 64": quadratic_diabetes,
    "913 x 237, equicorrelated 0.5": partial(simulated, 913, 237, shared=0.5, seed=1),
}


def ours(X, y, folder, rules):
    """For each rule: the times of `immerse` and of the solver, the non-zeros, and the problem."""
    dense, Z = ni.sample_conjugate(X, y), (X - X.mean(axis=0)) / X.std(axis=0)
    theta = dense.posterior["beta"].values.reshape(-1, X.shape[1]) * X.std(axis=0)
    for rule in rules:
        lam = float(ni.immerse(dense, X, lam=rule, progressbar=False).immersion["lam"])
        immerse = partial(ni.immerse, dense, X, lam=lam, progressbar=False)
        project = partial(ni.project, theta, Z.T @ Z / len(Z), lam)
        cold, warm, bare = cold_seconds(immerse), seconds(immerse, 7), seconds(project, 7)
        path = Path(folder, f"{X.shape[1]}{rule}.npz")
        np.savez(path, X=Z, theta=theta, threshold=lam / 2)
        yield rule, warm, cold, bare, float((project() != 0).mean()), path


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
    header("design", "lam", "non-zero", "`immerse`", "cold", *names, "scikit-learn over `project`")
    for (name, rule, warm, cold, bare, share, _), *timings in zip(cases, *results):
        ratios = [
            f"{t / warm:,.{0 if t > 20 * warm else 1}f}x" + "*" * (reached > 1e-5)
            for t, reached in timings
        ]
        cells = f"{share:.0%}", duration(warm), duration(cold)
        row(name, rule, *cells, *ratios, f"{timings[0][0] / bare:.1f}x")
    print("\n*: the peer stopped at a residual above 1e-5.")


if __name__ == "__main__":
    main()
