"""Speed of the intervals after the lasso, or with --coverage their coverage and length.

    python examples/benchmarks/selective.py [--quick] [--coverage]

The peer is PyPI's parametric-si. It asks for the retired `sklearn` package, so install it with
`pip install --no-deps parametric-si` and `pip install portion scikit-learn`.
"""

import argparse
from importlib.util import find_spec
from time import perf_counter

import numpy as np
from scipy.special import ndtri
from sklearn.linear_model import lars_path

import numpyro_immersion as ni

VARIANTS = [
    {"condition": "signs"},
    {"condition": "model"},
    {"method": "umau"},
    {"method": "randomized"},
    {"method": "fission"},
    {"method": "split"},
    {"method": "posi"},
]


def spell(options):
    return ", ".join(f'`{key}="{value}"`' for key, value in options.items())


def least_time(call, repeats):
    """The fastest of several calls, after one that compiles."""
    call()
    times = []
    for _ in range(repeats):
        start = perf_counter()
        call()
        times.append(perf_counter() - start)
    return min(times)


def run_peer(X, y, lam):
    """Its time and its intervals."""
    np.Inf = np.inf  # noqa: NPY201, since the peer predates NumPy 2
    from parametric_si import parametric_lasso_si

    start = perf_counter()
    result = parametric_lasso_si(X, y, lam / 2, sigma=1, alpha=0.05)
    return perf_counter() - start, np.array([(ci.lower, ci.upper) for ci in result.CIs])


def speed(quick):
    n, p, size, repeats = (100, 20, 5, 1) if quick else (500, 100, 30, 5)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, p))
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    # Signals of 4 standard errors: the peer searches only 10 of them to either side of zero.
    y = X[:, :size].sum(axis=1) * 4 / np.sqrt(n) + rng.normal(size=n)
    y -= y.mean()
    # For timing alone, lam is set from y to select the stated number of predictors.
    knots, _, fits = lars_path(X, y, method="lasso")
    last = np.argmax(np.count_nonzero(fits, axis=0) == size)
    lam = knots[last - 1] + knots[last]

    def ours(**options):
        return ni.selective.intervals(X, y, lam, sigma=1, **options)

    seconds = {
        spell(options): least_time(lambda o=options: ours(**o), repeats) for options in VARIANTS
    }
    dense = ni.sample_conjugate(X, y, draws=1000, chains=4, seed=0)
    immerse = least_time(lambda: ni.immerse(dense, X), repeats)
    peer, ends = run_peer(X, y, lam) if find_spec("parametric_si") else (None, None)

    table = ours()
    print(f"n = {n}, p = {p}, {len(table)} selected\n")
    print("| call | seconds | time over `immerse` | speed over parametric-si |")
    print("| --- | --- | --- | --- |")
    for name, time in (seconds | {"`immerse`, 4,000 draws": immerse}).items():
        ratio = f"{peer / time:.1f}" if peer and "model" in name else ""
        print(f"| {name} | {time:.3f} | {time / immerse:.2f} | {ratio} |")
    if peer is None:
        print("\nparametric-si is not installed.")
        return
    print(f"| parametric-si | {peer:.3f} | {peer / immerse:.2f} | 1.0 |")
    own, sd = table[["lower", "upper"]].to_numpy(), table[["sd"]].to_numpy()
    gaps = abs(ends - own) / sd
    # The peer subtracts normal distribution functions, which round to 1 beyond about 8 sd.
    remote = (table[["estimate"]].to_numpy() - own) / sd > 7
    print(
        f"\n{np.sum(gaps < 1e-3)} of the peer's {gaps.size} ends are within 0.001 sd of ours. Of "
        f"the others, {np.sum(remote & (gaps >= 1e-3))} lie more than 7 sd below the estimate."
    )


def coverage(quick):
    n, p, lam, runs = 100, 10, 0.25, 5 if quick else 400
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, p)) + 0.5 * rng.normal(size=(n, 1))
    mean = X[:, :3] @ [0.4, -0.2, 0.1]
    responses = mean + rng.normal(size=(runs, n))
    print(f"n = {n}, p = {p}, lam = {lam}, sigma estimated, {runs} responses, 95% intervals\n")
    print("| interval | coverage (s.e.) | median `length_ratio` | 99th percentile | flagged |")
    print("| --- | --- | --- | --- | --- |")
    for options in VARIANTS:
        tables = [
            ni.selective.intervals(X, y, lam, seed=seed, **options)
            for seed, y in enumerate(responses)
        ]
        truths = [ni.selective.true_values(table, X, mean) for table in tables]
        if options is VARIANTS[0]:
            errors = [abs(t["estimate"] - truth) / t["sd"] for t, truth in zip(tables, truths)]
            usual = share([error < ndtri(0.975) for error in errors])
            print(f"| least squares, unadjusted | {usual} | 1 | 1 | |")
        hits = [truth.between(t["lower"], t["upper"]) for t, truth in zip(tables, truths)]
        median, tail = np.quantile(np.concatenate([t["length_ratio"] for t in tables]), [0.5, 0.99])
        flagged = np.concatenate([t["infinite_expected_length"] for t in tables]).mean()
        print(f"| {spell(options)} | {share(hits)} | {median:.2f} | {tail:.1f} | {flagged:.0%} |")


def share(hits):
    """The share of all intervals that cover, with a standard error that counts each run once."""
    covered, counts = np.array([(run.sum(), len(run)) for run in hits]).T
    value = covered.sum() / counts.sum()
    return f"{value:.3f} ({np.linalg.norm(covered - value * counts) / counts.sum():.3f})"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="a small run, to check the command")
    parser.add_argument("--coverage", action="store_true", help="simulate instead of timing")
    arguments = parser.parse_args()
    (coverage if arguments.coverage else speed)(arguments.quick)
