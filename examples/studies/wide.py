"""Coverage and selection with more predictors than rows.

    python examples/studies/wide.py [--quick] [--replications N] [--checkpoint DIR]

X is fixed within a setting, so its nodewise lassos are solved once.
"""

import warnings

from _shared import SELECTION, SIGNALS, cell, run, selection, show, worst

from numpyro_immersion.studies import Pipeline, RandomDesign, Setting

DRAWS = 119


def main():
    settings = {
        f"n = {n}, p = {p}, {name}": Setting(RandomDesign(n, p, correlation)(0), SIGNALS)
        for n, p in ((100, 200), (200, 1000))
        for name, correlation in (("independent", 0.0), ("AR(0.7)", 0.7))
    }
    settings["n = 100, p = 200, AR(0.99)"] = Setting(RandomDesign(100, 200, 0.99)(0), SIGNALS)
    # That design is warned about, and the table shows why.
    warnings.filterwarnings("ignore", ".* distinct columns are almost combinations")
    study = run("wide", __doc__, settings, {"lasso": Pipeline(draws=DRAWS)}, 500, 2)
    study = study.sel(procedure="lasso")
    signals, subsets = study.isel(coefficient=slice(len(SIGNALS))), ("signals", "zeros")
    show(
        f"Mean coverage and length, with {DRAWS} draws",
        ["setting", *subsets, "worst signal", *(f"length: {subset}" for subset in subsets)],
        [
            [
                name,
                *(cell(study, "mean_coverage", setting=name, subset=s) for s in subsets),
                worst(signals, setting=name),
                *(cell(study, "mean_length", setting=name, subset=s) for s in subsets),
            ]
            for name in settings
        ],
    )
    show(
        "Selection",
        ["setting", *SELECTION],
        [[name, *selection(study, setting=name)] for name in settings],
    )


if __name__ == "__main__":
    main()
