"""The time of `compare` with its default methods, on more predictors than rows.

    python examples/benchmarks/compare.py [--quick] [--against FOLDER]

FOLDER is a checkout of another version. Each version runs in a new process, so its time includes
all that it compiles.
"""

import argparse
import json
import os
import subprocess
import sys
import warnings
from pathlib import Path
from time import perf_counter, process_time

import numpy as np


def measure(n, p, draws):
    import numpyro_immersion as ni

    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, p))
    y = X[:, :5] @ [2, -1.5, 1, 1, -2] + rng.normal(size=n)
    wall, cpu = perf_counter(), process_time()
    with warnings.catch_warnings(action="ignore", category=ni.ImmersionWarning):
        methods = ni.compare(X, y, draws=draws).methods
    times = {"seconds": perf_counter() - wall, "CPU seconds": process_time() - cpu}
    return times | {f"{name}: log score": score for name, score in methods["log_score"].items()}


def in_new_process(folder, quick):
    command = [sys.executable, __file__, "--measure", *["--quick"] * quick]
    environment = os.environ | {"PYTHONPATH": str(folder)}
    return json.loads(subprocess.check_output(command, env=environment))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="a small case, to check the command")
    parser.add_argument("--against", type=Path, metavar="FOLDER", help="another version")
    parser.add_argument("--measure", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    n, p, draws = (40, 60, 200) if arguments.quick else (100, 500, 4000)
    if arguments.measure:
        print(json.dumps(measure(n, p, draws)))
        return
    folders = [Path(__file__).parents[2], *[arguments.against] * bool(arguments.against)]
    ours, *others = (in_new_process(folder, arguments.quick) for folder in folders)
    print(f"compare at n = {n}, p = {p}, with 5 folds and {draws} draws; {os.cpu_count()} cores\n")
    print("| | this version |" + " the other | ratio |" * len(others))
    print("| --- | --- |" + " --- | --- |" * len(others))
    for name, value in ours.items():
        cells = [f"{value:.2f}"]
        for other in others:
            cells += [f"{other[name]:.2f}", f"{other[name] / value:.1f}" * ("seconds" in name)]
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
