"""Coverage and length of the "sharp" calibration at every effect size.

python examples/studies/sharp.py [--quick] [--replications N] [--checkpoint DIR]
"""

import numpy as np
from _shared import CORRELATED, INDEPENDENT, SIGNALS, cell, least_squares, luck, run, show, worst

from numpyro_immersion.studies import Pipeline, Setting

EFFECTS = (0.5, 1, 1.5, 2, 3, 4, 5, 6, 7, 8)
DRAWS = 999


def main():
    signed = np.multiply(EFFECTS, (-1) ** np.arange(len(EFFECTS)))
    no_zeros = np.linspace(1, 8, 20) * (-1) ** np.arange(20)
    graded = {
        "independent, graded": Setting(INDEPENDENT, signed, in_standard_errors=True),
        "AR(0.7), graded": Setting(CORRELATED, signed, in_standard_errors=True),
    }
    settings = graded | {
        "the paper's design": Setting(INDEPENDENT, SIGNALS),
        "no zeros, 1 to 8 standard errors": Setting(INDEPENDENT, no_zeros, in_standard_errors=True),
    }
    methods = {
        # The sharp intervals do not depend on lam, so the cheapest one will do.
        "sharp": Pipeline(lam="universal", calibration="sharp", draws=DRAWS),
        "least squares": least_squares,
    }
    study = run("sharp", __doc__, settings, methods, 4000, 10, reference="least squares")
    sharp = study.sel(procedure="sharp")
    relative = sharp["length"] / study["length"].sel(procedure="least squares")

    def at_zero(setting):
        zeros = sharp.sel(setting=setting, subset="zeros")
        return [cell(zeros, "mean_coverage"), f"{float(zeros['relative_length']):.3f}"]

    def at(j, setting):
        where = {"setting": setting, "coefficient": str(j)}
        return [cell(sharp, "coverage", **where), f"{float(relative.sel(where)):.3f}"]

    rows = [[0, *(entry for name in graded for entry in at_zero(name))]]
    for j, effect in enumerate(EFFECTS):
        rows.append([effect, *(entry for name in graded for entry in at(j, name))])
    columns = [f"{name}: {what}" for name in graded for what in ("coverage", "length")]
    show(
        f"By effect size, with {DRAWS} draws; length over least squares; the ten zeros are pooled",
        ["standard errors", *columns],
        rows,
    )
    subsets = ("all", "signals", "zeros")
    show(
        "Over all coefficients; length over least squares",
        ["setting", "worst coverage", "mean coverage", *(f"length: {s}" for s in subsets)],
        [
            [
                name,
                worst(sharp, setting=name),
                cell(sharp, "mean_coverage", setting=name, subset="all"),
                *(cell(sharp, "relative_length", setting=name, subset=s) for s in subsets),
            ]
            for name in settings
        ],
    )
    luck(study, 20)


if __name__ == "__main__":
    main()
