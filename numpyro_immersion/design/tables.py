"""Users' arrays and frames as checked float64 matrices and vectors."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from ..errors import RowError, listing
from .coding import Coding, require_unique
from .labels import aligned, folded, row_labels
from .limits import check_densified, check_predictors, check_table

# A NumPy, JAX or SciPy sparse array, a pandas or polars frame, or a DataArray.
type TableLike = Any

ANSWERS = {"yes": 1.0, "no": 0.0, "true": 1.0, "false": 0.0}
REMEDIES = {
    "X": " Text goes in a data frame, and a model in model=.",
    "y": " For two outcomes, say which is the event, as in y == 'died'.",
}


@dataclass(frozen=True)
class Table:
    values: Any  # (n, p), dense or CSR; may be the user's own memory, so never written to
    coding: Coding
    index: pd.Index | None  # row labels, where the user gave some


def as_frame(X: TableLike) -> pd.DataFrame | None:
    """X as a pandas frame with text column names, or None if its columns have no names."""
    if isinstance(X, pd.Series):
        X = X.to_frame()
    elif isinstance(X, xr.DataArray) and X.ndim == 2:
        X = X.to_pandas()
    elif type(X).__module__.startswith("polars") and hasattr(X, "lazy"):
        columns = X.lazy().collect().get_columns()
        X = pd.DataFrame({column.name: _from_polars(column) for column in columns})
    elif isinstance(X, dict):
        X = pd.DataFrame([X] if all(map(np.isscalar, X.values())) else X)
    elif isinstance(X, list) and X and isinstance(X[0], dict):
        X = pd.DataFrame(X)
    if not isinstance(X, pd.DataFrame):
        return None
    if X.columns.equals(pd.RangeIndex(X.shape[1])) and all(t.kind in "fiub" for t in X.dtypes):
        return None
    names = [str(name) for name in X.columns]
    require_unique(names)
    return X.set_axis(names, axis=1)


def infer_coding(X: TableLike, *, first_level: bool = False) -> Coding:
    frame = as_frame(X)
    if frame is not None:
        return Coding.infer(frame, first_level=first_level)
    return Coding.numeric(range(np.shape(X)[1] if np.ndim(X) > 1 else 1), named=False)


def read_table(X: TableLike, coding: Coding | None = None, *, keep_sparse: bool = False) -> Table:
    """The design matrix of X. With a `coding`, named columns are found by name."""
    frame = as_frame(X)
    if frame is None and coding and isinstance(X, pd.DataFrame | xr.DataArray) and X.ndim == 2:
        # Columns that are labelled 0, 1, 2 are names too, where the coding has those.
        numbered = pd.DataFrame(np.asarray(X), copy=False).rename(columns=str)
        frame = numbered if set(numbered) == set(coding.sources) else None
    if frame is not None:
        check_predictors(frame.shape[1], len(frame))
        if not coding or not (coding.named or set(frame) == set(coding.sources)):
            coding = _same_width(Coding.infer(frame, first_level=bool(coding)), coding)
        values = coding.encode(frame)
    else:
        values = read_sparse(X) if keep_sparse and sparse.issparse(X) else _matrix(X)
        coding = coding or Coding.numeric(range(values.shape[1]), named=False)
        _same_width(Coding.numeric(range(values.shape[1])), coding)
    if 0 in values.shape:
        raise ValueError(f"X has shape {values.shape}; it needs at least one row and one column.")
    if not sparse.issparse(values):
        require_finite(values, "X", coding.names)
    return Table(values, coding, row_labels(X))


def read_sparse(X: Any) -> Any:
    check_predictors(X.shape[1], X.shape[0])
    # A copy, since SciPy tidies a matrix in place.
    X = sparse.csr_array(X, dtype=float, copy=True)
    if (bad := np.flatnonzero(~np.isfinite(X.data))).size:
        row = X.indptr.searchsorted(bad[0], "right") - 1
        raise RowError(
            f"X has {len(bad)} missing or infinite values in {listing(np.unique(X.indices[bad]))}, "
            "first in row ",
            row,
            ". Drop those rows or fill them in.",
        )
    return X


def read_vector(vector: TableLike, name: str, table: Table) -> np.ndarray:
    """One number for each row of the table, aligned by label where both have labels."""
    if isinstance(vector, pd.DataFrame) and vector.shape[1] == 1:
        vector = vector.iloc[:, 0]
    if np.ndim(vector) == 0 and isinstance(vector, str):
        raise ValueError(f"{name} must be the values themselves, as in data[{vector!r}].")
    rows = table.values.shape[0]
    values = as_floats(aligned(vector, table.index, name), name)
    if values.shape not in ((rows,), (rows, 1)):
        raise ValueError(
            f"{name} has shape {values.shape}, but X has {rows} rows. Give one value for each row."
        )
    require_finite(values.ravel(), name)
    return values.ravel()


def read_labels(labels: TableLike, name: str, index: pd.Index | None, rows: int) -> np.ndarray:
    """Each row's label as a number from 0, in the labels' own order."""
    values = np.asarray(aligned(labels, index, name))
    if values.shape != (rows,) or pd.isna(values).any():
        raise ValueError(f"{name} must give a label to each of the {rows} rows, with none missing.")
    return pd.factorize(values, sort=True)[0]


def read_weights(weights: TableLike, table: Table) -> np.ndarray | None:
    if weights is None:
        return None
    values = read_vector(weights, "weights", table)
    if (values < 0).any() or not values.any():
        raise ValueError("weights must not be negative, and at least one must be positive.")
    return values


def with_seen_levels(
    new: pd.DataFrame, training: pd.DataFrame, factors: Iterable[str]
) -> pd.DataFrame:
    """Held-out rows, where a level that the training rows lack becomes their most common one."""
    for factor in set(factors) & set(training):
        seen = new[factor].isin(training[factor].unique())
        new = new.assign(**{factor: new[factor].where(seen, training[factor].mode().iloc[0])})
    return new


def as_floats(values: TableLike, name: str) -> np.ndarray:
    shape = getattr(values, "shape", ())
    if len(shape) == 2 and getattr(values, "dtype", None) != np.float64:
        check_table(*shape)
    try:
        if not isinstance(values, pd.Series | np.ma.MaskedArray):
            values = np.asarray(values)
        if values.dtype.kind in "mM":
            raise TypeError("they are times; divide durations by a unit, such as one day")
        if values.dtype.kind == "c":
            raise TypeError("they are complex")
        if name == "y" and values.dtype.kind in "OU":
            values = _read_answers(values)
        if isinstance(values, pd.Series):
            return values.to_numpy(float, na_value=np.nan)
        return np.ma.filled(values.astype(float, copy=False), np.nan)
    except (TypeError, ValueError) as error:
        remedy = REMEDIES.get(name, "") if name == "X" or isinstance(error, ValueError) else ""
        raise ValueError(f"{name} must hold real numbers ({error}).{remedy}") from error


def _read_answers(values: Any) -> Any:
    """A response of yes and no as ones and zeros; any other as it is."""
    codes, seen = pd.factorize(np.asarray(values, object).ravel())
    numbers = [ANSWERS.get(folded(answer)) if isinstance(answer, str) else None for answer in seen]
    if None in numbers:
        return values
    return np.array([*numbers, np.nan])[codes].reshape(values.shape)


def require_finite(values: np.ndarray, name: str, columns: list[str] | None = None) -> None:
    # Reductions, so that the usual case allocates nothing.
    if not values.size or np.isfinite([values.min(), values.max()]).all():
        return
    bad = ~np.isfinite(values).reshape(len(values), -1)
    where = f" in {listing(np.array(columns)[bad.any(axis=0)])}" if columns else ""
    raise RowError(
        f"{name} has {bad.sum()} missing or infinite values{where}, first in row ",
        bad.any(axis=1).argmax(),
        ". Drop those rows or fill them in.",
    )


def _matrix(X: TableLike) -> np.ndarray:
    shape: Any = getattr(X, "shape", ())
    if len(shape) == 2:
        check_predictors(shape[1], shape[0])
        if sparse.issparse(X):
            check_densified(*shape)
    values = as_floats(X.toarray() if sparse.issparse(X) else X, "X")
    if values.ndim not in (1, 2):
        raise ValueError(f"X must be a table of rows and columns; it has shape {values.shape}.")
    values = values[:, None] if values.ndim == 1 else values
    check_predictors(values.shape[1], len(values))
    return values


def _same_width(found: Coding, expected: Coding | None) -> Coding:
    if expected and len(found.columns) != len(expected.columns):
        raise ValueError(
            f"X has {len(found.columns)} columns, but {len(expected.columns)} are needed: "
            f"{listing(expected.names)}."
            + " One row goes in as a table, such as X.iloc[[0]] or X[:1]."
            * (len(found.columns) == 1)
        )
    return found


def _from_polars(column: Any) -> Any:
    # Column by column, since polars' own conversion needs pyarrow.
    if type(column.dtype).__name__ == "Enum":
        return pd.Categorical(column.to_numpy(), column.dtype.categories.to_list())
    if type(column.dtype).__name__ == "Categorical":
        return pd.Categorical(column.to_numpy())
    return column.to_numpy()
