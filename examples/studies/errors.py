"""Coverage under errors that are not normal, with the default and the robust dense draws.

python examples/studies/errors.py [--quick] [--replications N] [--checkpoint DIR]
"""

from _shared import SIGNALS, cell, least_squares, luck, run, show, worst

from numpyro_immersion.studies import Pipeline, RandomDesign, Setting

LAWS = ("normal", "heavy_tailed", "skewed", "heteroscedastic")
DRAWS = 399


def main():
    settings = {
        f"{law}, n = {n}": Setting(RandomDesign(n, 20), SIGNALS, law)
        for n, laws in ((500, LAWS), (100, LAWS[::3]))
        for law in laws
    }
    pipelines = {"default": Pipeline(draws=DRAWS), "robust": Pipeline(draws=DRAWS, robust=True)}
    methods = pipelines | {"least squares": least_squares}
    study = run("errors", __doc__, settings, methods, 1000, 5, reference="least squares")
    lengths = study.sel(subset="all")
    show(
        f"The worst of 20 coefficients' coverage, and length over least squares; {DRAWS} draws",
        ["errors", *methods, *(f"length: {name}" for name in pipelines)],
        [
            [
                name,
                *(worst(study, setting=name, procedure=m) for m in methods),
                *(cell(lengths, "relative_length", setting=name, procedure=m) for m in pipelines),
            ]
            for name in settings
        ],
    )
    luck(study, 20)


if __name__ == "__main__":
    main()
