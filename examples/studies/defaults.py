"""Coverage, length and selection under the defaults, for each calibration and region.

python examples/studies/defaults.py [--quick] [--replications N] [--checkpoint DIR]
"""

import warnings

from _shared import (
    INDEPENDENT,
    SELECTION,
    SIGNALS,
    cell,
    least_squares,
    luck,
    run,
    selection,
    show,
    six_settings,
    worst,
)

from numpyro_immersion.studies import Pipeline, RandomDesign, Setting

CALIBRATIONS = ("general", "orthogonal", "none", "debiased")
NORMS = ("max", "l1", "l2", "ellipsoid")
DRAWS = 999


def lasso(data):
    norms = NORMS if len(data.beta) <= 20 else ()
    return Pipeline(calibration=CALIBRATIONS, regions=norms, draws=DRAWS)(data)


def main():
    # Where "orthogonal" needs more draws than it has, the table shows what that costs.
    warnings.filterwarnings("ignore", "At this lam the 'orthogonal' calibration")
    six = six_settings()
    settings = six | {
        "n = 200, p = 100": Setting(RandomDesign(200, 100), SIGNALS),
        "independent, sigma = 0.01": Setting(INDEPENDENT, SIGNALS, sigma=0.01),
        "independent, sigma = 100": Setting(INDEPENDENT, SIGNALS, sigma=100),
    }
    methods = {
        "lasso": lasso,
        "least squares": least_squares,
    }
    study = run("defaults", __doc__, settings, methods, 2000, 5, reference="least squares")
    labels = [f"lasso/{name}" for name in CALIBRATIONS]
    show(
        f"Coverage of the worst coefficient, with {DRAWS} draws",
        ["setting", *CALIBRATIONS, "least squares"],
        [
            [name, *(worst(study, setting=name, procedure=m) for m in [*labels, "least squares"])]
            for name in settings
        ],
    )
    luck(study, 20, 100)
    for subset in ("signals", "zeros"):
        lengths = study.sel(subset=subset)
        show(
            f"Length over least squares: {subset}",
            ["setting", *CALIBRATIONS],
            [
                [
                    name,
                    *(cell(lengths, "relative_length", setting=name, procedure=m) for m in labels),
                ]
                for name in settings
            ],
        )
    show(
        "Selection",
        ["setting", *SELECTION],
        [[name, *selection(study, setting=name, procedure=labels[0])] for name in settings],
    )
    regions = [f"lasso/{norm} region" for norm in NORMS]
    show(
        "Coverage of the joint region over all coefficients",
        ["setting", *NORMS],
        [
            [name, *(cell(study, "joint_coverage", setting=name, procedure=m) for m in regions)]
            for name in six
        ],
    )


if __name__ == "__main__":
    main()
