"""Time and peak memory of `sufficient_stats` on 20 million rows by 100 columns, in chunks.

    python examples/benchmarks/streaming.py [--quick]

The peer is the bare product X'X on the same chunks. The generator cycles through a few chunks that
together exceed the processor's cache, so that no time goes to random numbers.
"""

import argparse
import resource
import sys
from time import perf_counter

import numpy as np

import numpyro_immersion as ni

COLUMNS, DISTINCT_CHUNKS = 100, 4


def peak_gigabytes():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def main(rows, length, repeats):
    rng = np.random.default_rng(0)
    stock = [(rng.random((length, COLUMNS)), rng.random(length)) for _ in range(DISTINCT_CHUNKS)]

    def chunks():
        return (stock[k % DISTINCT_CHUNKS] for k in range(rows // length))

    calls = {
        "bare X'X": lambda: sum(X.T @ X for X, _ in chunks()),
        "`sufficient_stats`": lambda: ni.sufficient_stats(chunks()),
        "`sufficient_stats`, `folds=10`": lambda: ni.sufficient_stats(chunks(), folds=10),
    }
    seconds, results = dict.fromkeys(calls, np.inf), {}
    for _ in range(repeats):
        for name, call in calls.items():
            start = perf_counter()
            results[name] = call()
            seconds[name] = min(seconds[name], perf_counter() - start)
    product, *statistics = results.values()
    for stats in statistics:
        uncentred = stats.cross_products + stats.n * np.outer(stats.mean, stats.mean)
        np.testing.assert_allclose(uncentred[:-1, :-1], product, rtol=1e-10)

    print(f"{rows:,} rows by {COLUMNS} columns, in chunks of {length:,}; best of {repeats}.\n")
    print("| call | seconds | over bare X'X |\n| --- | --- | --- |")
    bare = seconds["bare X'X"]
    for name, taken in seconds.items():
        print(f"| {name} | {taken:.2f} | {taken / bare:.2f} |")
    stocked = sum(X.nbytes + y.nbytes for X, y in stock) / 1e9
    print(
        f"\nPeak memory of the process: {peak_gigabytes():.2f} GB, {stocked:.2f} GB of it chunks."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="a million rows, once")
    quick = parser.parse_args().quick
    main(rows=1_000_000 if quick else 20_000_000, length=100_000, repeats=1 if quick else 2)
