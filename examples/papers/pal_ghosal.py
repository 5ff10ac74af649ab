"""Reproduce Tables 1 and 2 and Figures 1 to 5 of Pal & Ghosal (arXiv 2406.13938).

    python examples/papers/pal_ghosal.py [--quick] [--replications N] [--checkpoint DIR]
                                         [--output FOLDER]

docs/pal-ghosal.md says which set-up values are the paper's and which are ours.
"""

import argparse
import warnings
from collections import Counter
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from time import process_time

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import numpyro_immersion as ni
from numpyro_immersion.reports.limits import h
from numpyro_immersion.studies import RandomDesign, Setting

LEVELS = (0.9, 0.95, 0.99)
DESIGNS = {"independent": 0.0, "AR(0.7)": 0.7}
TABLE_1 = Path(__file__).parents[2] / "tests" / "data" / "credibility_table.csv"
# The coverage of five signals and five noise variables in thousandths, and the range of lengths.
TABLE_2 = {
    ("independent", 500): ([943, 938, 942, 935, 937, 948, 944, 952, 943, 947], "0.108 to 0.119"),
    ("independent", 1000): ([949, 945, 947, 951, 948, 955, 953, 954, 950, 957], "0.113 to 0.117"),
    ("independent", 5000): ([955, 951, 949, 951, 952, 958, 957, 962, 960, 961], "0.110 to 0.119"),
    ("AR(0.7)", 500): ([933, 937, 931, 933, 932, 945, 944, 944, 941, 942], "0.115 to 0.121"),
    ("AR(0.7)", 1000): ([943, 948, 939, 942, 942, 956, 954, 953, 950, 953], "0.112 to 0.122"),
    ("AR(0.7)", 5000): ([951, 952, 947, 949, 950, 957, 958, 958, 957, 960], "0.115 to 0.130"),
}
NOISE = [6, 9, 12, 15, 18]
# The paper's lasso under its own calibration and under ours, and the library's default analysis.
OURS = ("orthogonal", "general", "default")
# The paper's number of draws, and that of every other method.
PAPERS_DRAWS, DRAWS = 5000, 999
RIVALS = ("horseshoe", "bayesian_lasso", "bootstrap_lasso")


def bounds(trace, level, calibration="auto"):
    ends = ni.intervals(trace, level, calibration)["beta"]
    return pd.DataFrame(ends.values, columns=["lower", "upper"])


@dataclass(frozen=True)
class AtEachLevel:
    """One fit, scored at several levels."""

    name: str
    levels: tuple = LEVELS

    def __call__(self, data):
        if self.name == "lasso":
            return self.papers_method(data)
        if self.name == "default":
            trace = ni.immerse(data.dense(DRAWS), data.X)
        else:
            sample = getattr(ni.baselines, self.name)
            trace = sample(data.X, data.y, draws=DRAWS, chains=1, seed=data.seed)
        return {level: bounds(trace, level) for level in self.levels}

    def papers_method(self, data):
        dense, found = data.dense(PAPERS_DRAWS), {}
        result = ni.immerse(dense, data.X, penalty="lasso", lam="cv", seed=data.seed)
        for calibration, level in product(OURS[:2], self.levels):
            try:
                found[f"{calibration}/{level}"] = bounds(result, level, calibration)
            except ValueError as error:
                if "cannot resolve" not in str(error):
                    raise
                # At a large lam, Table 1 asks for a quantile beyond the last draw.
                message = f"No {calibration} interval at {level} exists with so few draws."
                warnings.warn(message, ni.ImmersionWarning, stacklevel=1)
        return found


def procedure(name, level):
    return f"lasso/{name}/{level}" if name in OURS[:2] else f"{name}/{level}"


def show(title, header, rows):
    print(f"\n{title}\n")
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(f"{v:.3f}" if isinstance(v, float) else str(v) for v in row) + " |")


def cell(part, variable):
    return f"{float(part[variable]):.3f} ({float(part[f'{variable}_mcse']):.3f})"


def table_1():
    published = pd.read_csv(TABLE_1, comment="#", index_col=0)
    lams, levels = published.index.to_numpy(float), published.columns.to_numpy(float)
    ours = ni.credibility_level(levels, lams[:, None])
    gap = abs(ours - published.to_numpy()).max()
    rows = [
        [f"{lam:g}", *(f"{a:.4f} ({b:.4f})" for a, b in zip(own, theirs))]
        for lam, own, theirs in zip(lams, ours, published.to_numpy())
        if lam in (0.5, 1, 2, 3, 4)
    ]
    title = f"Table 1, ours (published); the largest gap in all {ours.size} entries is {gap:.1e}"
    show(title, ["lambda", *(f"{level:g}" for level in levels)], rows)


def figure_1():
    figure = Figure((8, 6), layout="constrained")
    axes, zeta, level = figure.subplots(2, 2), np.linspace(-5, 5, 401), np.linspace(0.01, 0.99, 99)
    for column, (sign, name) in enumerate({1: "signal", 0: "zero"}.items()):
        top, bottom = axes[:, column]
        for lam in (0.5, 1, 2, 3, 4):
            (line,) = top.plot(zeta, h(lam, zeta, sign), label=rf"$\lambda_0$ = {lam:g}")
            limit = ni.limiting_coverage(level, lam, sign, lower_bound=True)
            bottom.plot(level, limit, color=line.get_color())
            if not sign:
                bottom.plot(level, ni.limiting_coverage(level, lam, 0), ":", color=line.get_color())
        bottom.plot([0, 1], [0, 1], "k", linewidth=0.8)
        top.set(title=name, xlabel=r"$\zeta$", ylabel="$h_+$" if sign else "$h_0$")
        bottom.set(xlabel="credibility", ylabel=r"$\psi$" if sign else r"$\psi_0$; dotted: limit")
    axes[0, 0].legend(fontsize="small")
    return figure


def figure_2():
    figure, lam = Figure((7, 4), layout="constrained"), np.linspace(0, 4, 161)
    ax = figure.subplots()
    for k, level in enumerate(LEVELS):
        bound = ni.limiting_coverage(level, lam, 0, lower_bound=True)
        ax.plot(lam, bound, f"C{k}", label=f"credibility {level}")
        ax.plot(lam, ni.limiting_coverage(level, lam, 1), f"C{k}--")
        ax.plot(lam, ni.limiting_coverage(level, lam, 0), f"C{k}:")
    title = r"dashed: signal, $\psi$; solid: zero, $\psi_0$; dotted: zero, true limit"
    ax.set(title=title, xlabel=r"$\lambda_0$", ylabel="limiting coverage")
    ax.legend()
    return figure


def table_2(run, sizes):
    cases = {f"{design}, n = {n}": (design, n) for design, n in product(DESIGNS, sizes)}
    settings = {
        name: Setting(RandomDesign(n, 20, DESIGNS[design]), (-2, -1.5, 0.5, 1, 2))
        for name, (design, n) in cases.items()
    }
    methods = {name: AtEachLevel(name, (0.95,)) for name in ("lasso", "default")}
    study = run("table-2", settings, methods | {"least squares": "least_squares"})
    shown, procedures = [*range(5), *NOISE], [procedure(name, 0.95) for name in OURS]
    coverage, lengths = [], []
    for name, case in cases.items():
        part, (published, published_lengths) = study.sel(setting=name), TABLE_2[case]
        coverage.append([name, "published", *np.divide(published, 1000)])
        for calibration in OURS:
            found = part["coverage"].sel(procedure=procedure(calibration, 0.95))
            coverage.append(["", calibration, *found.values[shown]])
        means = part["mean_length"].sel(
            subset=["signals", "zeros"], procedure=[*procedures, "least squares"]
        )
        pairs = [" and ".join(f"{value:.3f}" for value in pair) for pair in means.values]
        lengths.append([name, published_lengths, *pairs])
    error = np.sqrt(0.95 * 0.05 / study.attrs["replications"])
    columns = [f"{kind}{k}" for kind in "SN" for k in range(1, 6)]
    title = f"Table 2: coverage at a target of 0.95, with a Monte Carlo error of {error:.3f}"
    show(title, ["design", "intervals", *columns], coverage)
    header = ["design", "published", *OURS, "least squares"]
    show("Table 2: mean length of signals and zeros", header, lengths)


def figure_3(run, sizes, counts):
    settings = {
        f"n = {n}, s = {s}": Setting(RandomDesign(n, 50), np.ones(s))
        for n, s in product(sizes, counts)
    }
    methods = {name: AtEachLevel(name) for name in ("lasso", "default")}
    study = run("figure-3", settings, methods).sel(subset="signals")
    figure, rows = Figure((11, 3.8), layout="constrained"), []
    for ax, calibration in zip(figure.subplots(1, 3, sharey=True), OURS):
        for (k, level), (n, style) in product(enumerate(LEVELS), zip(sizes, ("--", "-"))):
            names = [f"n = {n}, s = {s}" for s in counts]
            part = study.sel(setting=names, procedure=procedure(calibration, level))
            ax.plot(counts, part["mean_coverage"], f"C{k}o{style}", label=f"{level}, n = {n}")
            ax.axhline(level, color=f"C{k}", linewidth=0.5)
            cells = [cell(part.sel(setting=name), "mean_coverage") for name in names]
            rows.append([calibration, f"{level:g}", n, *cells])
        ax.set(title=calibration, xlabel="signals, s", ylabel="mean coverage of the signals")
        ax.invert_xaxis()
    figure.legend(*ax.get_legend_handles_labels(), loc="outside right center", fontsize="small")
    header = ["intervals", "target", "n", *(f"s = {s}" for s in counts)]
    show("Figure 3: mean coverage of the signals", header, rows)
    return figure


def comparison(number, run, p, sizes):
    settings = {f"n = {n}, p = {p}": Setting(RandomDesign(n, p), np.full(20, 1.5)) for n in sizes}
    methods = {name: AtEachLevel(name) for name in ("lasso", "default", *RIVALS)}
    study = run(f"figure-{number}", settings, methods)
    figure, subsets = Figure((10, 5.5), layout="constrained"), ("signals", "zeros")
    for row, subset in zip(figure.subplots(2, 4), subsets):
        panels = [("mean_coverage", level) for level in LEVELS] + [("mean_length", 0.95)]
        for ax, (variable, level) in zip(row, panels):
            for name in (*OURS, *RIVALS):
                part = study.sel(procedure=procedure(name, level), subset=subset)
                error, label = part[f"{variable}_mcse"], name.replace("_", " ")
                ax.errorbar(list(map(str, sizes)), part[variable], error, fmt="o-", label=label)
            if variable == "mean_coverage":
                ax.axhline(level, color="k", linewidth=0.8)
            ax.set(title=f"{subset}, {level}", xlabel="n", ylabel=variable.replace("_", " "))
    figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=6)
    rows = []
    for (n, setting), name in product(zip(sizes, settings), (*OURS, *RIVALS)):
        part = study.sel(setting=setting, procedure=procedure(name, 0.95))
        coverage = [cell(part.sel(subset=subset), "mean_coverage") for subset in subsets]
        lengths = part["mean_length"].sel(subset=list(subsets)).values
        rows.append([n, name.replace("_", " "), *coverage, *lengths])
    header = [f"{what}: {subset}" for what in ("coverage", "length") for subset in subsets]
    show(f"Figure {number}: p = {p}, at a target of 0.95", ["n", "intervals", *header], rows)
    return figure


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="a small run, to check the command")
    parser.add_argument("--replications", type=int, help="in each setting (200; 50 in the figures)")
    parser.add_argument("--checkpoint", type=Path, metavar="DIR", help="keep progress, and resume")
    parser.add_argument("--output", type=Path, default=Path("figures"), help="folder for pictures")
    arguments, start = parser.parse_args(), process_time()
    quick = arguments.quick
    few = 1 if quick else None

    def run(name, settings, methods):
        usual = 2 if quick else 200 if name == "table-2" else 50
        checkpoint = arguments.checkpoint and arguments.checkpoint / f"{name}{'-quick' * quick}"
        replications = arguments.replications or usual
        print(f"\n{name}: {replications} data sets in each setting", flush=True)
        return ni.studies.run(settings, methods, replications, checkpoint=checkpoint)

    print("Monte Carlo errors are in brackets.")
    table_1()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ni.ImmersionWarning)
        table_2(run, (500, 1000, 5000)[:few])
        figures = (
            figure_1(),
            figure_2(),
            figure_3(run, (500, 1000)[:few], (30, 5) if quick else (30, 25, 20, 15, 10, 5)),
            comparison(4, run, 50, (500, 1000, 2000)[:few]),
            comparison(5, run, 100, (500, 1000, 2000)[:few]),
        )
    arguments.output.mkdir(parents=True, exist_ok=True)
    for number, figure in enumerate(figures, 1):
        figure.savefig(arguments.output / f"pal-ghosal-{number}.png", dpi=110)
    print(f"\nThis call took {process_time() - start:.0f} CPU seconds.")
    kinds = Counter(" ".join(str(warning.message).split()[:6]) for warning in caught)
    for opening, count in kinds.most_common():
        print(f"It gave {count} warnings that begin: {opening}")


if __name__ == "__main__":
    main()
