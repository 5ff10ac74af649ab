"""Prepare the user's X for pairing with the coefficients."""

import numpy as np
import xarray as xr

from ..design.coding import Coding
from ..design.statistics import SufficientStats
from ..design.tables import TableLike, as_floats, as_frame, infer_coding
from .inputs import Inputs
from .layout import own_dims
from .matching import Match, match_coefficients


def match_design(
    posterior: xr.Dataset, X: TableLike, inputs: Inputs, stored: SufficientStats | None
) -> tuple[Match, TableLike, list[str]]:
    """Pair the coefficients with X, less a column of ones that a separate intercept stands for.

    Returns the match, that X, and the names of its columns in the user's order.
    """
    free = posterior.drop_vars(inputs.parameter_names, errors="ignore")

    def attempt(coding: Coding, order: list[str]) -> tuple[Match, TableLike, list[str]]:
        return match_coefficients(free, coding, inputs.coefficients, inputs.intercept), X, order

    if isinstance(X, SufficientStats):
        return attempt(X.coding, X.coding.sources)
    frame = as_frame(X)
    if frame is not None:
        X = frame if not hasattr(X, "iloc") else X
        if stored is not None and stored.coding.named and set(stored.coding.sources) <= set(frame):
            return attempt(stored.coding, list(frame.columns))
        # A column that names each row's coefficient vector is not a predictor.
        indexes = [d for name in posterior for d in own_dims(posterior, str(name)) if d in frame]
        coding = infer_coding(frame.drop(columns=indexes))
    else:
        coding = infer_coding(X)
    order = coding.sources if frame is None else list(frame.columns)
    try:
        return attempt(coding, order)
    except ValueError:
        values = as_floats(X, "X") if frame is None else frame
        ones = np.asarray((values == 1).all(axis=0))
        if values.ndim != 2 or ones.sum() != 1:
            raise
    X = values[:, ~ones] if frame is None else frame.loc[:, ~ones]
    coding = infer_coding(X)
    return attempt(coding, coding.sources)
