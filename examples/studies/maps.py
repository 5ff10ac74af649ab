"""Each map under each rule for lam: the Brier score of inclusion, and the risk of prediction.

    python examples/studies/maps.py [--quick] [--replications N] [--only TEXT ...]

The figures are means over the designs. Risk is that of the posterior mean, over least squares.
"""

from collections import defaultdict
from itertools import product

import numpy as np
from _command import MarkdownTable, chosen_designs
from inclusion import DESIGNS, projected

import numpyro_immersion as ni

DRAWS, RULES = 100, ("universal", "bic", "cp")
NAMES = ["crime, 47 x 15", "diabetes, 442 x 10", "independent, 500 x 20"]
NAMES += ["independent, 200 x 15, weak", "AR(0.7), 200 x 15"]


def scores(design, count):
    """For each map and rule, the Brier score and the risk."""
    totals, centred = defaultdict(float), np.asarray(design.X - design.X.mean())
    least_squares = 0.0
    for seed in range(count):
        y = design.response(np.random.default_rng(seed))
        arguments = design.arguments(y, DRAWS, seed)
        least_squares += np.sum((centred @ (np.linalg.lstsq(centred, y)[0] - design.beta)) ** 2)
        for name, rule in product(ni.penalties.BY_NAME, RULES):
            draws = projected(arguments, penalty=name, lam=rule)
            brier = np.mean(((draws != 0).mean(axis=0) - (design.beta != 0)) ** 2)
            risk = np.sum((centred @ (draws.mean(axis=0) - design.beta)) ** 2)
            totals[name, rule] += np.array([brier, risk])
    return {key: total / [count, least_squares] for key, total in totals.items()}


def main():
    designs = {name: (DESIGNS[name][0], 40) for name in NAMES}
    found = [scores(*chosen[1:]) for chosen in chosen_designs(__doc__, designs, ["diabetes"])]
    table = MarkdownTable("map", *(f"{what}: {r}" for what in ("Brier", "risk") for r in RULES))
    for name in ni.penalties.BY_NAME:
        means = np.mean([[design[name, rule] for rule in RULES] for design in found], axis=0)
        table.row(name, *means.T.ravel())


if __name__ == "__main__":
    main()
