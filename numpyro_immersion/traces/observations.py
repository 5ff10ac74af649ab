"""Check the draws, and turn X and what goes with it into rows that a specification predicts."""

import numpy as np
import pandas as pd
import xarray as xr

from ..design.coding import match_names
from ..design.limits import check_entries
from ..design.tables import (
    Table,
    TableLike,
    as_floats,
    as_frame,
    read_table,
    read_vector,
    read_weights,
    require_finite,
)
from ..errors import listing
from .containers import SAMPLE_DIMS
from .layout import coordinate, flatten, labels
from .specification import Rows, Specification


def check_draws(posterior: xr.Dataset, names: list[str]) -> None:
    draws = posterior.sizes["chain"] * posterior.sizes["draw"]
    if not draws:
        raise ValueError("The posterior has no draws.")
    check_entries(draws, sum(posterior.variables[name].size for name in names) // draws)
    for name in names:
        values = flatten(posterior, [name])
        if not np.isfinite([values.min(), values.max()]).all():
            bad = np.argwhere(~np.isfinite(values))
            chain, draw, entry = bad[0]
            raise ValueError(
                f"The draws of {name!r} have {len(bad)} missing or infinite values, first "
                f"{labels(posterior, [name])[entry]} in chain {chain}, draw {draw}. Drop those "
                "draws, or sample again."
            )


def read_rows(
    specification: Specification,
    posterior: xr.Dataset,
    X: TableLike,
    *,
    y: TableLike = None,
    index: TableLike = None,
    offset: TableLike = None,
    trials: TableLike = None,
    weights: TableLike = None,
) -> Rows:
    table = read_table(X, specification.coding)
    block_dim, n = specification.layout.block_dim, len(table.values)
    if trials is not None:
        trials = read_vector(
            np.full(n, trials) if np.ndim(trials) == 0 else trials, "trials", table
        )
    rows = Rows(
        table.values if specification.shift is None else table.values - specification.shift,
        offset=None if offset is None else _read_offset(offset, table, posterior),
        trials=trials,
        weights=read_weights(weights, table),
    )
    if block_dim and specification.per_outcome:
        outcomes = coordinate(posterior, block_dim)
        return Rows(
            np.repeat(rows.X, len(outcomes), axis=0),
            None if y is None else _read_outcomes(y, table, block_dim, outcomes).ravel(),
            np.tile(np.arange(len(outcomes)), n),
            *(None if a is None else np.repeat(a, len(outcomes), axis=-1) for a in rows[3:]),
        )
    if block_dim:
        rows = rows._replace(block=_read_index(X, index, table, posterior, block_dim))
    return rows._replace(y=None if y is None else read_vector(y, "y", table))


def _read_offset(offset: TableLike, table: Table, posterior: xr.Dataset) -> np.ndarray:
    n, shape = len(table.values), tuple(posterior.sizes[dim] for dim in SAMPLE_DIMS)
    if isinstance(offset, xr.DataArray) and set(SAMPLE_DIMS) <= set(offset.dims):
        offset = offset.transpose(*SAMPLE_DIMS, ...)
    if np.shape(offset) in ((*shape, n), (shape[0] * shape[1], n)) and n > 1:
        values = as_floats(offset, "offset").reshape(-1, n)
        require_finite(values, "offset")
        return values
    return read_vector(np.full(n, offset) if np.ndim(offset) == 0 else offset, "offset", table)


def _read_outcomes(y: TableLike, table: Table, dim: str, outcomes: list[str]) -> np.ndarray:
    if isinstance(y, xr.DataArray):
        y = (
            (y.transpose(..., dim) if dim in y.dims else y)
            .to_pandas()
            .set_axis(range(len(table.values)) if table.index is None else table.index)
        )
    frame = pd.DataFrame(y if isinstance(y, pd.DataFrame) else np.asarray(y), index=None)
    named = match_names(outcomes, map(str, frame.columns))
    if None not in named:
        frame = frame.rename(columns=str)[named]
    elif frame.shape[1] != len(outcomes) or list(frame.columns) != list(range(len(outcomes))):
        raise ValueError(f"y needs a column for each of {listing(outcomes)}.")
    columns = [frame[name] if isinstance(y, pd.DataFrame) else frame[name].values for name in frame]
    return np.column_stack([read_vector(column, "y", table) for column in columns])


def _read_index(
    X: TableLike, index: TableLike, table: Table, posterior: xr.Dataset, dim: str
) -> np.ndarray:
    """Each row's position along `dim`, from labels or from positions."""
    frame, levels = as_frame(X), coordinate(posterior, dim)
    if index is None and frame is not None and dim in frame:
        index = frame[dim]
    if index is None:
        raise ValueError(
            f"There is a coefficient vector for each {dim!r}. Say which one each row uses, with "
            f"index= or a column {dim!r} in X."
        )
    column = index if isinstance(index, pd.Series) else pd.Series(np.asarray(index))
    codes, seen = pd.factorize(column, use_na_sentinel=False)
    found = match_names(map(str, seen), levels)
    if None not in found:
        positions = np.array([levels.index(level) for level in found if level])
    elif pd.api.types.is_numeric_dtype(seen) and np.isin(seen, range(len(levels))).all():
        positions = np.asarray(seen, int)
    else:
        unknown = [value for value, level in zip(seen, found) if level is None]
        raise ValueError(f"index has {listing(unknown)}, but {dim!r} has only {listing(levels)}.")
    by_row = pd.Series(positions[codes], column.index) if column is index else positions[codes]
    return read_vector(by_row, "index", table).astype(int)
