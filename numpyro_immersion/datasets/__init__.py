"""Example data."""

from importlib.resources import files

import pandas as pd


def diabetes() -> tuple[pd.DataFrame, pd.Series]:
    """Ten baseline measurements of 442 patients, and their disease's progression a year later.

    From Efron, Hastie, Johnstone & Tibshirani (2004), "Least Angle Regression", Annals of
    Statistics 32, 407-499, in raw units as scikit-learn distributes them, with the paper's names.
    """
    with files(__name__).joinpath("diabetes.csv").open() as file:
        table = pd.read_csv(file)
    return table.drop(columns="y"), table["y"]
