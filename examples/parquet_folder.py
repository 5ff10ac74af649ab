"""Select predictors from a folder of Parquet files, holding only a few files in memory at once.

    python examples/parquet_folder.py [FOLDER] [--response y]

Without a folder it writes a small simulated one. It needs the `dask` extra.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import dask.dataframe as dd
import numpy as np
import pandas as pd

import numpyro_immersion as ni


def write_simulated(folder, response):
    """One file for each region. Only x0, x1 and the region matter."""
    rng = np.random.default_rng(0)
    for effect, region in enumerate(["east", "north", "south", "west"]):
        table = pd.DataFrame(rng.normal(size=(5000, 8))).add_prefix("x").assign(region=region)
        table[response] = 2 * table["x0"] - table["x1"] + effect + rng.normal(size=len(table))
        table.to_parquet(Path(folder) / f"{region}.parquet")


def analyse(folder, response):
    table = dd.read_parquet(folder)
    stats = ni.sufficient_stats(table.drop(columns=response), table[response])
    sparse = ni.immerse(ni.sample_conjugate(stats))
    print(f"{stats.n:,} rows in {table.npartitions} partitions")
    print(ni.summary(sparse))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?")
    parser.add_argument("--response", default="y")
    arguments = parser.parse_args()
    with TemporaryDirectory() as simulated:
        if arguments.folder is None:
            write_simulated(simulated, arguments.response)
        analyse(arguments.folder or simulated, arguments.response)
