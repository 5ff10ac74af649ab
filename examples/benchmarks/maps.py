"""Each map on 4,000 draws at p = 100, beside the lasso and a loop over skglm."""

import sys
from functools import partial

import numpy as np
from peers import root_of
from problems import duration, header, in_turns, row, seconds, simulated
from skglm.datafits import Quadratic
from skglm.penalties import SCAD, MCPenalty, WeightedL1
from skglm.solvers import AndersonCD

import numpyro_immersion as ni

SKGLM_DRAWS = 200


def skglm_seconds(name, root, theta, threshold):
    """skglm's solver with no estimator around it; its tolerance is on the same residual as ours."""
    penalties = {
        "mcp": lambda draw: MCPenalty(threshold, 3.0),
        "scad": lambda draw: SCAD(threshold, 3.7),
        "adaptive_lasso": lambda draw: WeightedL1(threshold, threshold / abs(draw)),
    }
    solver = AndersonCD(tol=1e-6 * threshold, fit_intercept=False)

    def loop():
        for draw in theta[:SKGLM_DRAWS]:
            solver.solve(root, root @ draw, Quadratic(), penalties[name](draw))

    if name not in penalties:
        return None
    loop()
    return seconds(loop) * len(theta) / SKGLM_DRAWS


def main():
    X, y = simulated(500, 20 if "--quick" in sys.argv else 100, 0.7)
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    dense = ni.sample_conjugate(X, y)
    theta = np.reshape(dense.posterior["beta"].values, (-1, X.shape[1]))
    header("map", "lam", "`immerse`", "over the lasso", "skglm over ours")
    for rule in "cp", "universal":
        lam = float(ni.immerse(dense, X, lam=rule).immersion["lam"])
        run = partial(ni.immerse, dense, X, lam=lam, progressbar=False)
        times = in_turns({name: partial(run, penalty=name) for name in ni.penalties.BY_NAME})
        for name in times:
            peer = skglm_seconds(name, root_of(X), theta, lam / 2)
            ratio = f"{peer / times[name]:.0f}x" if peer else ""
            row(name, rule, duration(times[name]), f"{times[name] / times['lasso']:.2g}x", ratio)


if __name__ == "__main__":
    main()
