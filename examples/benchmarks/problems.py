"""The regression problems that the benchmarks share."""

import time
from itertools import combinations_with_replacement

import jax
import numpy as np

import numpyro_immersion as ni

SIGNALS = (-2, -1.5, 0.5, 1, 2)


def simulated(n, p, correlation=0.0, shared=0.0, seed=0):
    """Five signals on AR(`correlation`) predictors, with a `shared` factor if asked."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    for j in range(1, p):
        X[:, j] = correlation * X[:, j - 1] + np.sqrt(1 - correlation**2) * X[:, j]
    X = np.sqrt(1 - shared) * X + np.sqrt(shared) * rng.normal(size=(n, 1))
    return X, X[:, :5] @ SIGNALS + rng.normal(size=n)


def diabetes():
    X, y = ni.datasets.diabetes()
    return X.to_numpy(), y.to_numpy()


def quadratic_diabetes():
    """With squares and interactions: 64 columns whose Gram matrix has condition number 3e7."""
    X, y = diabetes()
    Z = (X - X.mean(axis=0)) / X.std(axis=0)
    pairs = [pair for pair in combinations_with_replacement(range(10), 2) if pair != (1, 1)]
    return np.column_stack([Z, *(Z[:, j] * Z[:, k] for j, k in pairs)]), y


def seconds(function, repeats=3):
    """The least time of a few calls, or of one if it is slow."""
    times = []
    while len(times) < repeats and sum(times) < 2:
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def in_turns(functions, rounds=5):
    """The least time of each. They take turns, so that a drift in speed affects all alike."""
    times = [[seconds(function, 1) for function in functions.values()] for _ in range(rounds + 1)]
    return dict(zip(functions, np.min(times[1:], axis=0)))


def cold_seconds(function):
    """The time of a call that finds nothing compiled."""
    jax.clear_caches()
    ni.compilation.compiled.cache_clear()
    return seconds(function, 1)


def header(*columns):
    print(f"\n| {' | '.join(columns)} |\n|{' --- |' * len(columns)}", flush=True)


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def duration(value):
    return f"{1000 * value:.3g} ms" if value < 1 else f"{value:.3g} s"
