"""The settings, arguments and tables that the study commands share."""

import argparse
from pathlib import Path
from time import process_time

import numpy as np
import pandas as pd
from scipy import stats

import numpyro_immersion as ni
from numpyro_immersion.studies import RandomDesign, Setting

INDEPENDENT, CORRELATED = RandomDesign(500, 20), RandomDesign(500, 20, 0.7)
SIGNALS = (-2, -1.5, 0.5, 1, 2)


def six_settings():
    """The paper's two settings, and four in which shrinkage does more harm."""
    X, y = ni.datasets.diabetes()
    design = np.column_stack([X, np.ones(len(X))])
    fit, squares = np.linalg.lstsq(design, y)[:2]
    sigma = np.sqrt(squares[0] / (len(design) - len(fit)))
    weak = np.linspace(1, 4, 8)
    return {
        "independent": Setting(INDEPENDENT, SIGNALS),
        "AR(0.7)": Setting(CORRELATED, SIGNALS),
        "AR(0.7), alternating": Setting(CORRELATED, (1, -1) * 3),
        "independent, weak": Setting(INDEPENDENT, weak, in_standard_errors=True),
        "AR(0.7), weak": Setting(CORRELATED, weak, in_standard_errors=True),
        # Rounded, so that the checkpoint does not depend on the last bits of a fit.
        "diabetes": Setting(
            design[:, :-1], fit[:-1].round(6), sigma=sigma.round(6), intercept=fit[-1].round(6)
        ),
    }


def least_squares(data):
    """The textbook t intervals, computed apart from the library, as the yardstick."""
    design = np.column_stack([data.X, np.ones(len(data.y))])
    inverse, df = np.linalg.inv(design.T @ design), len(design) - design.shape[1]
    fit = inverse @ (data.y @ design)
    errors = np.linalg.norm(data.y - design @ fit) * np.sqrt(inverse.diagonal() / df)
    half = stats.t.ppf((1 + data.coverage) / 2, df) * errors
    return pd.DataFrame({"lower": (fit - half)[:-1], "upper": (fit + half)[:-1]})


def run(name, description, settings, methods, full, quick, **options):
    """Read the command line and run the study."""
    parser = argparse.ArgumentParser(description=description.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="few data sets, to check the command")
    parser.add_argument("--replications", type=int, help=f"data sets in each setting ({full})")
    parser.add_argument("--checkpoint", type=Path, metavar="DIR", help="keep progress, and resume")
    arguments = parser.parse_args()
    replications = arguments.replications
    if replications is None:
        replications = quick if arguments.quick else full
    checkpoint = arguments.checkpoint and arguments.checkpoint / f"{name}.jsonl"
    start = process_time()
    study = ni.studies.run(
        settings, methods, replications, checkpoint=checkpoint, count_failures=True, **options
    )
    print(
        f"Target {study.attrs['coverage']:g}; {replications:,} data sets in each setting, of which "
        f"a method failed on at most {int(study['failures'].max())}. Monte Carlo errors are in "
        f"brackets. This call took {process_time() - start:.0f} CPU seconds."
    )
    return study


def show(title, header, rows):
    print(f"\n{title}\n")
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(map(str, row)) + " |")


def cell(study, variable, digits=3, **where):
    value, error = (float(study[name].sel(where)) for name in (variable, f"{variable}_mcse"))
    return "" if np.isnan(value) else f"{value:.{digits}f} ({error:.{digits}f})"


def worst(study, **where):
    """The coverage of the coefficient that is covered least often."""
    coverage = study["coverage"].sel(where)
    if coverage.isnull().all():
        return ""
    return cell(study, "coverage", coefficient=coverage.idxmin().item(), **where)


def luck(study, *widths):
    """How low the worst coverage is for a method that is exact."""
    count, level = study.attrs["replications"], study.attrs["coverage"]
    medians = [stats.binom.ppf(1 - 0.5 ** (1 / p), count, level) / count for p in widths]
    figures = " and ".join(f"{median:.3f} of {p}" for median, p in zip(medians, widths))
    print(f"\nBy chance alone, the worst of independent exact intervals is about {figures}.")


SELECTION = ["signals selected", "mean inclusion of zeros", "false share"]


def selection(study, **where):
    return [
        cell(study, "mean_selected", subset="signals", **where),
        cell(study, "mean_inclusion", subset="zeros", **where),
        cell(study, "false_share", **where),
    ]
