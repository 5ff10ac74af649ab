"""The command line and the tables of the studies that run over a list of designs."""

import argparse

import numpy as np


def chosen_designs(description, designs, quick):
    """Each design that was asked for: its name, itself, and its number of data sets.

    `designs` maps a name to a function that builds it, and to its usual number of data sets.
    """
    parser = argparse.ArgumentParser(description=description.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="check that the command runs")
    parser.add_argument("--replications", type=int, help="data sets for each design")
    parser.add_argument("--only", nargs="+", metavar="TEXT", help="designs whose names hold this")
    arguments = parser.parse_args()
    wanted = arguments.only or (quick if arguments.quick else [""])
    for name, (build, count) in designs.items():
        if any(text in name for text in wanted):
            yield name, build(), arguments.replications or (2 if arguments.quick else count)


def with_error(values, digits=3):
    """The mean over data sets, with its Monte Carlo error in brackets."""
    error = np.std(values, ddof=1) / np.sqrt(len(values))
    return f"{np.mean(values):.{digits}f} ({error:.{digits}f})"


class MarkdownTable:
    """Prints each row as it is ready."""

    def __init__(self, *header):
        self.row(*header)
        self.row(*["---"] * len(header))

    def row(self, *cells):
        texts = ("" if c != c else f"{c:.3f}" if isinstance(c, float) else str(c) for c in cells)
        print("| " + " | ".join(texts) + " |", flush=True)
