"""The whole default analysis of 4,000 draws: sample, project and summarise.

It runs on any version, so two can be compared by PYTHONPATH.
"""

import sys
from functools import partial

from problems import diabetes, duration, header, row, seconds, simulated

import numpyro_immersion as ni

PROBLEMS = {
    "diabetes, 442 x 10": diabetes,
    "500 x 20, independent": partial(simulated, 500, 20),
    "500 x 100, AR(0.7)": partial(simulated, 500, 100, 0.7),
    "2000 x 500, AR(0.7)": partial(simulated, 2000, 500, 0.7),
}


def analyse(X, y):
    return ni.summary(ni.immerse(ni.sample_conjugate(X, y), X, progressbar=False))


def main():
    header("design", "first call", "warm")
    for name, make in list(PROBLEMS.items())[: 1 if "--quick" in sys.argv else None]:
        run = partial(analyse, *make())
        row(name, duration(seconds(run, 1)), duration(seconds(run, 9)))


if __name__ == "__main__":
    main()
