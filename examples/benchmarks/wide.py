"""More predictors than rows: time and coverage beside hidimstat, and memory at p = 10,000."""

import subprocess
import sys
import time
import warnings
from pathlib import Path

import numpy as np
from hidimstat import DesparsifiedLasso
from problems import SIGNALS, duration, header, row, simulated

import numpyro_immersion as ni


def immersion(X, y, draws=1000):
    dense = ni.sample_conjugate(X, y, draws=draws)
    return ni.summary(ni.immerse(dense, X, progressbar=False))[["lower", "upper"]].to_numpy().T


def desparsified(X, y):
    fit = DesparsifiedLasso(confidence=0.95, n_jobs=1, random_state=0).fit(X, y)
    fit.importance()
    return np.array([fit.confidence_bound_min_, fit.confidence_bound_max_])


def main():
    warnings.simplefilter("ignore")
    quick = "--quick" in sys.argv
    methods = {
        "hidimstat": desparsified,
        "ours": immersion,
    }
    header(
        "n x p, AR(0.7)", "method", "time", "speed-up", "signals", "zeros", "length", "data sets"
    )
    for n, p, count in [(50, 80, 2)] if quick else [(100, 200, 12), (200, 1000, 3)]:
        truth, times = np.r_[SIGNALS, np.zeros(p - 5)], {}
        immersion(*simulated(n, p, seed=count), 100)
        for name, method in methods.items():
            # A new X each time, so that nothing is reused.
            data = [simulated(n, p, 0.7, seed=seed) for seed in range(count)]
            start = time.perf_counter()
            lower, upper = np.stack([method(X, y) for X, y in data], axis=1)
            times[name] = (time.perf_counter() - start) / count
            covered = (lower <= truth) & (truth <= upper)
            figures = covered[:, :5].mean(), covered[:, 5:].mean(), (upper - lower).mean()
            ratio = f"{times['hidimstat'] / times[name]:.2g}x"
            row(
                f"{n} x {p}",
                name,
                duration(times[name]),
                ratio,
                *(f"{f:.2f}" for f in figures),
                count,
            )
    if not quick:
        subprocess.run([sys.executable, __file__, "--huge"], check=True)


def huge():
    """Run in a process of its own, whose peak memory is then ours alone."""
    start = time.perf_counter()
    immersion(*simulated(200, 10_000, 0.7))
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    peak = int(status["VmHWM"].split()[0]) * 1024 / 1e9
    print(f"\n200 x 10,000, 4,000 draws: {time.perf_counter() - start:.0f} s, {peak:.2f} GB")


if __name__ == "__main__":
    huge() if "--huge" in sys.argv else main()
