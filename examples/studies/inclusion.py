"""How well inclusion probabilities, predictions and discoveries agree with a known truth.

    python examples/studies/inclusion.py [--quick] [--replications N] [--only TEXT ...]

The default is set beside the plain lasso, exact model averaging and the horseshoe.
"""

import warnings
from collections import defaultdict
from functools import partial
from itertools import product

import _designs as designs
import numpy as np
import pandas as pd
from _command import MarkdownTable, chosen_designs
from scipy import special

import numpyro_immersion as ni

DRAWS, FDR, PLANTED = 300, 0.1, 5
# The horseshoe is the slowest, and sees only this many of the data sets.
HORSESHOE_REPLICATIONS = 40
FACTORS = (0.2, 0.25, 0.3, 1)


def far_apart(n, p, signals):
    return designs.Design(designs.autoregressive(n, p, 0.7), designs.spread(signals, p))


DESIGNS = {
    "crime, 47 x 15": (designs.crime, 300),
    "diabetes, 442 x 10": (designs.diabetes, 300),
    "houses, 600 x 52, factors": (designs.houses, 200),
    "Pima, 532 x 7, logistic": (designs.pima, 200),
    "doctor visits, 800 x 8, overdispersed": (designs.doctor_visits, 200),
    "schools, 600 x 8, multilevel": (designs.schools, 60),
    "genes, 64 x 1000": (designs.genes, 100),
    "independent, 500 x 20": (partial(designs.simulated, 500, 20, 0, designs.SIGNALS), 300),
    "independent, 200 x 15, weak": (partial(designs.simulated, 200, 15, 0, FACTORS), 300),
    "AR(0.7), 200 x 15": (partial(designs.simulated, 200, 15, 0.7, (0.3, -0.3) * 3), 300),
    "AR(0.7), 200 x 100": (partial(far_apart, 200, 100, [0.5] * 5), 200),
    "AR(0.7), 100 x 200": (partial(far_apart, 100, 200, designs.SIGNALS), 200),
    "unequal noise, 200 x 15": (partial(designs.uneven_noise, 200, 15, (0, 1, -0.7, 0.5)), 300),
    "no zeros, 200 x 15": (partial(designs.simulated, 200, 15, 0, np.linspace(0.05, 0.5, 15)), 300),
}  # fmt: skip


class ModelAveraging:
    """Over all models, under Zellner's g = n and a uniform prior on their size."""

    def __init__(self, X):
        self.X = np.asarray(designs.standardised(X))
        self.models = np.array(list(product([False, True], repeat=X.shape[1])))
        both = self.models[:, :, None] & self.models[:, None]
        self.inverses = np.linalg.inv(np.where(both, self.X.T @ self.X, np.eye(X.shape[1]))) * both

    def inclusion(self, y):
        (n, p), sizes, products = self.X.shape, self.models.sum(axis=1), y @ self.X
        unexplained = 1 - self.inverses @ products @ products / (n * y.var())
        evidence = (n - 1 - sizes) * np.log1p(n) / 2 - (n - 1) * np.log1p(n * unexplained) / 2
        return special.softmax(evidence - np.log(special.comb(p, sizes))) @ self.models


def horseshoe_selection(design, y, seed):
    """Whether each 95% interval excludes zero."""
    with warnings.catch_warnings(action="ignore", category=ni.ImmersionWarning):
        options = {"family": design.family, "draws": DRAWS, "chains": 1, "seed": seed}
        return ni.summary(ni.baselines.horseshoe(design.X, y, **options))["selected"]


def projected(arguments, **options):
    return ni.immerse(**arguments, **options).posterior["beta"].values[0]


def false_share(design, result):
    """Of the reported sets, those in which no predictor has an effect."""
    names = result.posterior["beta"].coords[result.posterior["beta"].dims[-1]].values
    real = {text for name in names[design.beta != 0] for text in (str(name), f"beta[{name}]")}
    found = ni.discoveries(result, FDR)["terms"]
    return sum(real.isdisjoint(terms) for terms in found) / max(len(found), 1)


def replicate(design, count):
    """What each method says of each data set."""
    found, p = defaultdict(list), len(design.beta)
    averaging = ModelAveraging(design.X) if p <= 15 and design.family == "gaussian" else None
    for seed in range(count):
        y = design.response(np.random.default_rng(seed))
        arguments = design.arguments(y, DRAWS, seed)
        result = ni.immerse(**arguments)
        draws = result.posterior["beta"].values[0]
        found["default"].append((draws != 0).mean(axis=0))
        found["default mean"].append(draws.mean(axis=0))
        found["false share"].append(false_share(design, result))
        found["unselected"].append(result.reference["centre"].values[0, :p])
        found["lasso"].append((projected(arguments, lam="universal") != 0).mean(axis=0))
        found["lasso mean"].append(projected(arguments, lam="cp").mean(axis=0))
        if averaging:
            found["averaging"].append(averaging.inclusion(y))
        if design.family and seed < HORSESHOE_REPLICATIONS:
            found["horseshoe"].append(horseshoe_selection(design, y, seed).to_numpy(float))
    return {name: np.array(values) for name, values in found.items()}


def planted_effect_selected(design, errors, count):
    """Each zero in turn is given an effect of five standard errors, of alternating sign."""
    alone = np.ones(len(errors), bool)
    if design.terms is not None:
        alone = ~pd.Series(design.terms).duplicated(keep=False).to_numpy()
    columns = np.flatnonzero(alone & ((design.beta == 0) | design.beta.all()))
    selected = []
    for seed, column in enumerate(np.resize(columns, count)):
        planted = design.with_effect(
            column, (-1) ** (seed // len(columns)) * PLANTED * errors[column]
        )
        arguments = planted.arguments(
            planted.response(np.random.default_rng([1, seed])), DRAWS, seed
        )
        selected.append((projected(arguments)[:, column] != 0).mean() > 0.5)
    return np.mean(selected)


def scores(design, count):
    found, (n, p) = replicate(design, count), design.X.shape
    terms = np.arange(p) if design.terms is None else np.unique(design.terms, return_index=True)[1]
    is_real, centred = design.beta[terms] != 0, np.asarray(design.X - design.X.mean())
    zeros = found["default"][:, terms[~is_real]]

    def brier(method):
        return np.mean((found[method][:, terms] - is_real) ** 2) if method in found else np.nan

    def risk(method):
        return np.mean(((found[method] - design.beta) @ centred.T) ** 2)

    # With more predictors than rows there is no least squares, and no standard error to plant by.
    errors = found["unselected"].std(axis=0, ddof=1)
    return {
        **{f"Brier: {m}": brier(m) for m in ("default", "lasso", "averaging", "horseshoe")},
        "5 errors selected": planted_effect_selected(design, errors, count) if p < n else np.nan,
        "worst zero selected": (zeros > 0.5).mean(axis=0).max() if zeros.size else np.nan,
        "inclusion of zeros": zeros.mean() if zeros.size else np.nan,
        "risk over lasso": risk("default mean") / risk("lasso mean"),
        "risk over least squares": risk("default mean") / risk("unselected") if p < n else np.nan,
        "false discovery rate": found["false share"].mean(),
    }


def main():
    table, rows = None, []
    for name, design, count in chosen_designs(__doc__, DESIGNS, quick=["diabetes"]):
        rows.append(row := scores(design, count))
        table = table or MarkdownTable("design", "data sets", *row)
        table.row(name, count, *row.values())
    table.row("mean", "", *pd.DataFrame(rows).mean())


if __name__ == "__main__":
    main()
