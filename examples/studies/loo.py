"""Estimates of a sparse model's leave-one-out score, against refits without each row.

    python examples/studies/loo.py [--quick]

Each entry is the estimate less the exact score, summed over rows: its mean over the data sets,
and in brackets its root mean square. Above zero is too optimistic.
"""

import argparse
import warnings

import arviz as az
import numpy as np

import numpyro_immersion as ni

ROWS = 40
# Predictors, then the arguments of immerse. Three coefficients are 1, -0.5 and 0.25; sigma is 1.
SETTINGS = [
    (5, {}),
    (20, {}),
    (20, {"penalty": "lasso", "lam": "cp"}),
    (20, {"penalty": "lasso", "lam": "universal"}),
]


def total(score):
    return score.elpd if hasattr(score, "elpd") else score.elpd_loo


def errors(p, options, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(ROWS, p))
    y = X[:, :3] @ [1, -0.5, 0.25] + rng.normal(size=ROWS)

    def fit(X, y):
        return ni.immerse(ni.sample_conjugate(X, y, draws=2000, chains=1, seed=rng), X, **options)

    dense = ni.sample_conjugate(X, y, seed=rng, log_likelihood=True)
    sparse = ni.immerse(dense, X, **options)
    with warnings.catch_warnings(action="ignore"):
        plain, weighted = az.loo(sparse, pointwise=True), ni.loo(sparse, dense)
    estimates = [plain, weighted, ni.kfold(fit, X, y, seed=seed)]
    exact = total(ni.kfold(fit, X, y, folds=ROWS))
    return [total(score) - exact for score in estimates], [plain.warning, weighted.warning]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="two data sets in one setting")
    quick = parser.parse_args().quick
    repeats = 2 if quick else 8
    print(f"{ROWS} rows, {repeats} data sets\n")
    print("| p | map, lam | `az.loo` | it warned | `ni.loo` | it warned | `ni.kfold` |")
    print("| --- " * 7 + "|")
    for p, options in SETTINGS[:1] if quick else SETTINGS:
        gaps, warned = map(np.array, zip(*(errors(p, options, seed) for seed in range(repeats))))
        cells = [f"{gap.mean():+.1f} ({np.sqrt(np.mean(gap**2)):.1f})" for gap in gaps.T]
        counts = [f"{count} of {repeats}" for count in warned.sum(axis=0)]
        label = ", ".join(options.values()) or "the default"
        row = [p, label, cells[0], counts[0], cells[1], counts[1], cells[2]]
        print(f"| {' | '.join(map(str, row))} |", flush=True)


if __name__ == "__main__":
    main()
