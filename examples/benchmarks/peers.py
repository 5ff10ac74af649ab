"""Other lasso solvers, timed on saved draws at the loosest tolerance that matches ours.

`python peers.py PEER PROBLEM.npz ...` prints the seconds for all draws and the worst residual. It
needs only NumPy and the peer, so a peer that pins old dependencies can live in its own Python.
"""

import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np

RESIDUAL = 1e-6
TOLERANCES = 10.0 ** -np.arange(4, 21)
TRIAL_DRAWS, SECONDS = 20, 1.5


def residual(gram, theta, u, threshold):
    pull = (theta - u) @ gram / threshold
    return np.where(u == 0, abs(pull) - 1, abs(pull - np.sign(u))).max()


def timed(solve):
    def run(*arguments):
        start = time.perf_counter()
        return solve(*arguments), time.perf_counter() - start

    return run


def root_of(X):
    """The shortest design with X's Gram matrix, which favours the peer."""
    return np.asfortranarray(np.linalg.qr(X, mode="r") * np.sqrt(min(X.shape) / len(X)))


def scikit_learn(X, threshold):
    from sklearn.linear_model import Lasso

    def solve(theta, tolerance):
        Y = X @ theta.T
        lasso = Lasso(
            threshold, fit_intercept=False, precompute=True, tol=tolerance, max_iter=20000
        )
        return timed(lambda: lasso.fit(X, Y).coef_)()

    return solve


def one_by_one(estimator):
    def peer(X, threshold):
        root = root_of(X)

        @timed
        def solve(theta, tolerance):
            model = estimator(threshold, tol=tolerance, fit_intercept=False, warm_start=True)
            return np.array([model.fit(root, root @ draw).coef_.copy() for draw in theta])

        return solve

    return peer


def skglm(X, threshold):
    from skglm import Lasso

    return one_by_one(Lasso)(X, threshold)


def celer(X, threshold):
    from celer import Lasso

    return one_by_one(Lasso)(X, threshold)


def adelie(X, threshold):
    import adelie

    gram = adelie.matrix.dense(np.asfortranarray(X.T @ X / len(X)), method="cov")
    options = {"lmda_path": np.array([threshold]), "progress_bar": False, "early_exit": False}

    @timed
    def solve(theta, tolerance):
        fits = [
            adelie.solver.gaussian_cov(gram, v, tol=tolerance, **options).betas
            for v in (theta @ X.T) @ X / len(X)
        ]
        return np.array([f[-1].toarray()[0] if f.shape[0] else np.zeros(X.shape[1]) for f in fits])

    return solve


GLMNET = """
suppressMessages(library(glmnet)); a <- commandArgs(TRUE); setwd(a[1]); p <- as.integer(a[2])
read <- function(name) readBin(name, "double", file.size(name) / 8)
X <- matrix(read("X"), ncol = p, byrow = TRUE); Y <- X %*% matrix(read("theta"), p)
fit <- function(y) as.numeric(glmnet(X, y, lambda = as.numeric(a[3]), standardize = FALSE,
                                     intercept = FALSE, thresh = as.numeric(a[4]))$beta)
invisible(fit(Y[, 1])); took <- system.time(u <- apply(Y, 2, fit))[["elapsed"]]
writeBin(c(took, u), "u")
"""


def glmnet(X, threshold):
    def solve(theta, tolerance):
        with tempfile.TemporaryDirectory() as folder:
            root_of(X).tofile(Path(folder, "X"))
            theta.tofile(Path(folder, "theta"))
            script = Path(folder, "fit.R")
            script.write_text(GLMNET)
            arguments = map(str, (script, folder, X.shape[1], threshold, tolerance))
            subprocess.run(["Rscript", *arguments], check=True, capture_output=True)
            output = np.fromfile(Path(folder, "u"))
        return output[1:].reshape(theta.shape), output[0]

    return solve


def numba(X, threshold):
    """Plain coordinate descent, a draw at a time, each started from the draws' mean solution."""
    from numba import njit

    @njit(fastmath=True)
    def descend(gram, pulls, start, threshold):
        solutions = np.empty_like(pulls)
        for draw in range(len(pulls)):
            u, pull, worst = start.copy(), pulls[draw].copy(), np.inf
            while worst >= RESIDUAL * threshold:
                for j in range(len(u)):
                    z = u[j] + pull[j]
                    change = np.sign(z) * max(abs(z) - threshold, 0.0) - u[j]
                    if change:
                        u[j] += change
                        for k in range(len(u)):
                            pull[k] -= change * gram[j, k]
                worst = 0.0
                for j in range(len(u)):
                    inactive = abs(pull[j]) - threshold
                    worst = max(
                        worst, abs(pull[j] - threshold * np.sign(u[j])) if u[j] else inactive
                    )
            solutions[draw] = u
        return solutions

    gram = X.T @ X / len(X)

    @timed
    def solve(theta, _):
        start = descend(gram, theta.mean(axis=0)[None] @ gram, np.zeros(len(gram)), threshold)[0]
        return descend(gram, (theta - start) @ gram, start, threshold)

    return solve


def measure(peer, X, theta, threshold):
    """Seconds for all the draws, scaled up from as many as fit in a few seconds."""
    solve, gram, trial = peer(X, threshold), X.T @ X / len(X), theta[:TRIAL_DRAWS]
    solve(trial[:2], 1e-2)
    reached, place = np.inf, 0
    while True:
        u, took = solve(trial, TOLERANCES[place])
        reached = residual(gram, trial, u, threshold)
        if reached < RESIDUAL or took > SECONDS or place == len(TOLERANCES) - 1:
            break
        # No peer's residual falls faster than its tolerance.
        place = min(place + max(int(np.log10(reached / RESIDUAL)), 1), len(TOLERANCES) - 1)
    count = int(np.clip(SECONDS / max(took, 1e-3) * TRIAL_DRAWS, TRIAL_DRAWS, len(theta)))
    if count > 2 * TRIAL_DRAWS:
        trial = theta[:count]
        u, took = solve(trial, TOLERANCES[place])
    return took * len(theta) / len(trial), residual(gram, trial, u, threshold)


PEERS = {peer.__name__: peer for peer in (scikit_learn, numba, skglm, celer, adelie, glmnet)}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for path in sys.argv[2:]:
        saved = np.load(path)
        print(*measure(PEERS[sys.argv[1]], saved["X"], saved["theta"], float(saved["threshold"])))
