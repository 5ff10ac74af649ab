"""What the user says about a trace, completed from the trace itself."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..design.tables import TableLike
from ..errors import listing
from .containers import Groups
from .fitted import FIT


@dataclass(frozen=True)
class Inputs:
    """The arguments of `immerse` that describe the regression; None where they were left out."""

    X: TableLike = None
    y: TableLike = None
    coefficients: str | Sequence[str] | None = None
    intercept: str | bool | None = None
    family: str | None = None
    family_parameters: Mapping[str, str | float] | None = None
    weights: TableLike = None
    offset: TableLike = None
    trials: TableLike = None
    index: TableLike = None
    model: Any = None
    model_args: Sequence[Any] = ()
    model_kwargs: Mapping[str, Any] | None = None

    @property
    def parameter_roles(self) -> list[str]:
        return list(self.family_parameters or {})

    @property
    def parameter_names(self) -> list[str]:
        """The variables that the user named as the family's parameters."""
        return [name for name in (self.family_parameters or {}).values() if isinstance(name, str)]

    @property
    def outcomes(self) -> int:
        return np.shape(self.y)[1] if np.ndim(self.y) == 2 else 1


def observed_name(groups: Groups, y: TableLike = None) -> str | None:
    """The observed variable that is the response, if that is clear."""
    observed = groups.variables("observed_data")
    if isinstance(y, str):
        if y not in observed:
            raise ValueError(f"The trace has no observed {y!r}; it has {listing(observed)}.")
        return y
    # A `numpyro.factor` is stored as an observation of size zero.
    names = [name for name, values in observed.items() if values.size and values.ndim]
    if y is not None and len(names) > 1:
        names = [name for name in names if np.array_equal(observed[name], y)]
    elif len(names) > 1:
        raise ValueError(f"The trace observes {listing(names)}. Name the response, as y='...'.")
    return names[0] if len(names) == 1 else None


def complete(inputs: Inputs, groups: Groups) -> Inputs:
    """Fill in y from `observed_data`, and X and the weights from `constant_data`."""
    constants = groups.variables("constant_data")
    y, X = inputs.y, inputs.X
    if y is None or isinstance(y, str):
        name = observed_name(groups, y)
        y = groups["observed_data"][name] if name else None
    if X is None and FIT not in groups:
        X = _stored_design(constants)
    if isinstance(y, xr.DataArray) and y.ndim == 2:
        # Outcomes go last; they are the dimension that y shares with the coefficients.
        y = y.T if [dim in groups["posterior"].dims for dim in y.dims] == [True, False] else y
    if isinstance(X, xr.DataArray) and X.ndim == 2:
        posterior_dims = [dim in groups["posterior"].dims for dim in X.dims]
        rows_last = isinstance(y, xr.DataArray) and X.dims[1] in y.dims
        X = X.T if rows_last or posterior_dims == [True, False] else X
    weights = (
        constants.get("weights") if inputs.weights is None and FIT in groups else inputs.weights
    )
    return replace(inputs, X=X, y=y, weights=weights)


def stored_index(groups: Groups, dim: str) -> xr.DataArray | None:
    constants = groups.variables("constant_data")
    return next((constants[n] for n in (f"{dim}_idx", f"{dim}_index") if n in constants), None)


def _stored_design(constants: dict[str, xr.DataArray]) -> TableLike:
    matrices = [name for name, values in constants.items() if values.ndim == 2]
    if len(matrices) > 1:
        matrices = [name for name in matrices if name.lower() == "x"]
    if len(matrices) == 1:
        return constants[matrices[0]]
    vectors = {name: values.values for name, values in constants.items() if values.ndim == 1}
    if len({len(values) for values in vectors.values()}) == 1:
        return pd.DataFrame(vectors)
    raise ValueError(
        "The trace's constant_data does not hold one design matrix. Pass X, or the fitted model "
        "as model=."
    )
