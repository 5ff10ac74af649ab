"""Reproduce Figures 1 to 4 of Kivaranovic & Leeb (arXiv 1803.01665).

    python examples/papers/kivaranovic_leeb.py [--quick] [--output FOLDER]

docs/kivaranovic-leeb.md says which set-up values are the paper's and which are ours. Penalties here
are on the paper's scale, |y - Xb|^2 / 2 + penalty |b|_1. The simulations call the steps behind
`selective.intervals` on many responses at once, and check one run of each batch against it.
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy import stats

from numpyro_immersion.penalties import Lasso
from numpyro_immersion.selective import TruncatedNormal, intervals
from numpyro_immersion.selective.length import has_infinite_mean
from numpyro_immersion.selective.path import same_model
from numpyro_immersion.selective.pieces import stack
from numpyro_immersion.selective.pivots import Tails, infer
from numpyro_immersion.selective.selection import exact_lasso
from numpyro_immersion.solver import Geometry, Problem

N, CORRELATION, TAILS = 100, 0.2, Tails(0.95)
PENALTIES = (0.1, 1, 10, 100, 300)


def show(title, header, rows):
    print(f"\n{title}\n")
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(f"{v:.4g}" if isinstance(v, float) else str(v) for v in row) + " |")


def length(law, w):
    lower, upper = law.interval(w)
    return upper - lower


def quantile_axes(ax):
    """Against 1 / (1 - kappa) on logarithmic axes, the paper's rate is a line of slope 1."""
    kappas = np.array([0.5, 0.9, 0.99, 0.999])
    ax.set(xscale="log", yscale="log", xlabel=r"$\kappa$, spaced as $\log\,1/(1-\kappa)$")
    ax.set_xticks(1 / (1 - kappas), [f"{kappa:g}" for kappa in kappas])
    ax.set_xticks([], minor=True)
    ax.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))


def figure_1():
    figure, rows = Figure((8, 3.2), layout="constrained"), []
    for ax, name, end in zip(figure.subplots(1, 2), ("Bounded", "Unbounded"), (3, np.inf)):
        law = TruncatedNormal([(-end, -2), (-1, 1), (2, end)])
        longest = 0.0
        for first, last in law.pieces.clip(-7, 7):
            w = np.linspace(first, last, 302)[1:-1]
            (curve,) = ax.plot(w, length(law, w), color="C0")
            ax.axvspan(first, last, color="0.93", linewidth=0)
            longest = max(longest, curve.get_ydata().max())
        ax.axhline(TAILS.usual_length, color="k", linestyle="--", label="without truncation")
        bounds = law.length_bounds()
        if np.isinf(end):
            ax.axhline(bounds[0], color="C3", linestyle=":", label="Proposition 1")
            ax.legend(frameon=False, loc="lower center", ncols=2)
        ax.set(title=f"{name} set (shaded)", xlabel="w", ylabel="length")
        ax.set(xlim=(-7, 7) if np.isinf(end) else (-3.3, 3.3), ylim=(0, 6 if np.isinf(end) else 30))
        rows.append([name, *length(law, [0, 2.5, 2.99]), longest if end > 3 else np.inf, *bounds])
    header = ["set", "w = 0", "w = 2.5", "w = 2.99", "longest", "sharper bound", "simpler bound"]
    show("Figure 1: length", header, rows)
    return figure


def figure_2():
    figure, law, rows = Figure((7, 3.8), layout="constrained"), TruncatedNormal((-np.inf, 0)), []
    ax, kappas = figure.subplots(), 1 - np.geomspace(0.5, 0.001, 60)
    marked = np.array([0.5, 0.9, 0.99, 0.999])
    for theta in (2, 1, 0, -1, -2):
        # On a half-line the length rises with w, so its quantiles are those of w.
        exact = length(law, stats.truncnorm.ppf(marked, -np.inf, -theta, loc=theta))
        bound = law.length_quantile_bound(kappas, theta)
        (line,) = ax.plot(1 / (1 - kappas), bound, label=rf"$\theta$ = {theta}")
        ax.plot(1 / (1 - marked), exact, "o", color=line.get_color())
        rows.append([theta, *law.length_quantile_bound(marked, theta) / exact])
    ax.set(title="Proposition 5's bound (lines) and the exact quantile (dots)", ylabel="length")
    quantile_axes(ax)
    show("Figure 2: bound over exact quantile", ["theta", *(f"kappa = {k}" for k in marked)], rows)
    return figure


def design(p, rng):
    shared = np.sqrt(CORRELATION) * rng.normal(size=(N, 1))
    return shared + np.sqrt(1 - CORRELATION) * rng.normal(size=(N, p))


def simulate(X, beta, penalty, runs, rng):
    """Of the runs that select something: the size, and the first coefficient's union and sd."""
    y, lam, p = X @ beta + rng.normal(size=(runs, N)), 2 * penalty / N, len(beta)
    geometry = Geometry(X / np.sqrt(N), factored=True) if p > N else Geometry(X.T @ X / N)
    covariances = y @ X / N
    guesses = (
        Lasso().apply(Problem(geometry, y @ np.linalg.pinv(X).T, np.asarray(lam))).coefficients
    )
    fits = [exact_lasso(geometry, r, lam, u, np.arange(p)) for r, u in zip(covariances, guesses)]
    kept = np.any(fits, axis=1)
    signs = np.sign(fits)[kept]
    directions, norms = np.zeros_like(signs), np.zeros(len(signs))
    for run, model in enumerate(map(np.flatnonzero, signs)):
        column = np.linalg.solve(geometry.submatrices(model), np.eye(len(model))[0])
        norms[run] = np.sqrt(column[0])
        directions[run, model] = column / norms[run]
    pieces = np.sqrt(N) * stack(same_model(geometry, covariances[kept], lam, signs, directions))
    sd = norms / np.sqrt(N)
    if kept.any():
        table = intervals(X, y[kept][0], lam, sigma=1, intercept=False, standardize=False)
        expected = table["upper"].iloc[0] - table["lower"].iloc[0]
        np.testing.assert_allclose(lengths(pieces[:1], sd[:1]), expected, rtol=1e-6)
    return np.count_nonzero(signs, axis=1), pieces, sd


def lengths(pieces, sd):
    lower, upper, _ = infer(pieces, np.zeros(len(pieces)), TAILS)
    return sd * (upper - lower)


def figure_3(sizes, penalties, runs, rng):
    shares = np.full((len(sizes), len(penalties)), np.nan)
    notes, extremes = np.full(shares.shape, "", object), {"1": [], "p": []}
    for i, j in np.ndindex(shares.shape):
        p = sizes[i]
        beta = (np.arange(p) < p // 2) / np.sqrt(N)
        size, pieces, _ = simulate(design(p, rng), beta, penalties[j], runs, rng)
        certified, counted = has_infinite_mean(pieces, TAILS), size > 1
        extremes["1"] += list(certified[size == 1])
        extremes["p"] += list(certified[size == p])
        if not counted.any():
            notes[i, j] = "no run"
            continue
        shares[i, j], others = certified[counted].mean(), size[counted & ~certified]
        notes[i, j] = f"{100 * shares[i, j]:.4g}% of {counted.sum()}"
        notes[i, j] += f"\n({others.min()} to {others.max()})" if others.size else ""

    figure = Figure((7.5, 4), layout="constrained")
    ax = figure.subplots()
    ax.imshow(shares, cmap="Blues", vmin=0, vmax=1.15, aspect="auto")
    for (i, j), note in np.ndenumerate(notes):
        ax.text(j, i, note, ha="center", va="center", color="w" if shares[i, j] > 0.6 else "k")
    ax.set_xticks(range(len(penalties)), [f"{penalty:g}" for penalty in penalties])
    ax.set_yticks(range(len(sizes)), sizes)
    title = (
        "Runs certified to have infinite expected length\n(in brackets, the others' model sizes)"
    )
    ax.set(title=title, xlabel=r"$\lambda$", ylabel="p")
    rows = [[p, *(note.replace("\n", " ") for note in row)] for p, row in zip(sizes, notes)]
    show("Figure 3: certified runs", ["p", *(f"lambda = {value}" for value in penalties)], rows)
    rows = [[size, len(flags), sum(flags)] for size, flags in extremes.items()]
    show("Corollary 4, in the same runs", ["model size", "runs", "certified"], rows)
    return figure


def figure_4(runs, rng, p=14, penalty=10):
    figure, X, rows = Figure((7, 3.8), layout="constrained"), design(p, rng), []
    ax, kappas = figure.subplots(), 1 - np.geomspace(0.5, 0.001, 60)
    for entry in (0, 0.1, 1):
        beta = entry * (np.arange(p) % 2 == 0)
        size, pieces, sd = simulate(X, beta, penalty, runs, rng)
        found, norm = lengths(pieces, sd), np.linalg.norm(beta)
        ax.plot(1 / (1 - kappas), np.quantile(found, kappas), label=rf"$\|\beta\|$ = {norm:.2g}")
        quantiles = np.quantile(found, [0.5, 0.9, 0.99, 0.999])
        slope = np.log10(quantiles[3] / quantiles[2])
        certified = f"{has_infinite_mean(pieces, TAILS).mean():.0%}"
        rows.append([norm, len(found), size.mean(), certified, *quantiles, slope])
    ax.plot([20, 1000], [4, 200], "k--", label=r"rate $1/(1-\kappa)$")
    ax.set(title="Quantiles of the length, given the model only", ylabel="length")
    quantile_axes(ax)
    header = ["norm of beta", "runs", "mean size", "certified", "median", "0.9", "0.99", "0.999"]
    show("Figure 4: quantiles of the length", [*header, "slope from 0.99 to 0.999"], rows)
    return figure


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="few runs, to check the command")
    parser.add_argument("--output", type=Path, default=Path("figures"), help="folder for pictures")
    arguments = parser.parse_args()
    arguments.output.mkdir(parents=True, exist_ok=True)
    third, fourth = np.random.default_rng(0).spawn(2)
    grid = ((14,), PENALTIES[::2], 20) if arguments.quick else ((20, 50, 100, 200), PENALTIES, 500)
    figures = (
        figure_1(),
        figure_2(),
        figure_3(*grid, third),
        figure_4(200 if arguments.quick else 10_000, fourth),
    )
    for number, figure in enumerate(figures, 1):
        figure.savefig(arguments.output / f"kivaranovic-leeb-{number}.png", dpi=110)


if __name__ == "__main__":
    main()
