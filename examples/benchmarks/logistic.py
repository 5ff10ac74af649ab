"""The exact lasso map of 4,000 logistic draws, beside warm-started loops over glum and glmnet.

Each peer fits a draw's probabilities as its response, at the loosest tolerance that reaches our
optimality residual. glmnet runs if Rscript is on the path; it cannot start from an earlier fit.
"""

import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from glum import GeneralizedLinearRegressor
from peers import RESIDUAL, TOLERANCES
from problems import SIGNALS, cold_seconds, duration, header, row, seconds, simulated
from scipy.special import expit

import numpyro_immersion as ni

PEER_DRAWS = 100
GLMNET = """
suppressMessages(library(glmnet)); a <- commandArgs(TRUE); setwd(a[1])
read <- function(name) as.matrix(read.table(name)); X <- read("X"); P <- read("P")
fit <- function(p) as.numeric(coef(glmnet(X, cbind(1 - p, p), "binomial", lambda = as.numeric(a[2]),
                                          standardize = FALSE, thresh = as.numeric(a[3]))))
invisible(fit(P[1, ])); took <- system.time(u <- apply(P, 1, fit))[["elapsed"]]
writeBin(c(took, u), "u")
"""


def residual(X, targets, fits, threshold):
    pull, u = (
        (targets - expit(fits[:, :1] + fits[:, 1:] @ X.T)) @ X / len(X) / threshold,
        fits[:, 1:],
    )
    return np.where(u == 0, abs(pull) - 1, abs(pull - np.sign(u))).max()


def glum(X, targets, threshold, tolerance):
    options = {"alpha": threshold, "l1_ratio": 1, "gradient_tol": tolerance, "warm_start": True}
    model = GeneralizedLinearRegressor(family="binomial", **options).fit(X, targets[-1])
    start = time.perf_counter()
    fits = [np.r_[model.fit(X, target).intercept_, model.coef_] for target in targets]
    return np.array(fits), time.perf_counter() - start


def glmnet(X, targets, threshold, tolerance):
    with tempfile.TemporaryDirectory() as folder:
        np.savetxt(Path(folder, "X"), X)
        np.savetxt(Path(folder, "P"), targets)
        Path(folder, "fit.R").write_text(GLMNET)
        arguments = map(str, (Path(folder, "fit.R"), folder, threshold, tolerance))
        subprocess.run(["Rscript", *arguments], check=True, capture_output=True)
        output = np.fromfile(Path(folder, "u"))
    return output[1:].reshape(len(targets), -1), output[0]


def seconds_per_draw(peer, X, targets, threshold):
    for tolerance in TOLERANCES[2:]:
        fits, took = peer(X, targets, threshold, tolerance)
        if residual(X, targets, fits, threshold) < RESIDUAL:
            break
    return took / len(targets)


def main():
    warnings.simplefilter("ignore")
    X = simulated(1000, 50, 0.5)[0]
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    y = np.random.default_rng(1).binomial(1, expit(X[:, :5] @ SIGNALS / 2))
    dense, peers = (
        ni.sample_glm(X, y, "bernoulli"),
        [glum, glmnet][: 1 + bool(shutil.which("Rscript"))],
    )
    some = dense.posterior.isel(chain=0, draw=slice(5 if "--quick" in sys.argv else PEER_DRAWS))
    targets = expit(some["intercept"].values[:, None] + some["beta"].values @ X.T)
    header("lam", "`immerse`", "cold", *(peer.__name__ for peer in peers))
    for rule in "cp", "universal":
        lam = float(ni.immerse(dense, X, lam=rule, progressbar=False).immersion["lam"])
        immerse = partial(ni.immerse, dense, X, lam=lam, progressbar=False)
        cold, warm = cold_seconds(immerse), seconds(immerse)
        times = [4000 * seconds_per_draw(peer, X, targets, lam / 2) for peer in peers]
        row(rule, duration(warm), duration(cold), *(f"{t / warm:.0f}x" for t in times))


if __name__ == "__main__":
    main()
