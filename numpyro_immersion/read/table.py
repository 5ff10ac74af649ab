"""A model that is only a table of predictors, an intercept and a family."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..design.labels import aligned, is_numbering, match_names, positions, row_labels
from ..design.tables import (
    Table,
    TableLike,
    as_floats,
    as_frame,
    read_labels,
    read_table,
    read_vector,
    read_weights,
    require_finite,
)
from ..errors import listing
from ..families import Law
from ..regression import Parameter, Rows
from ..traces.containers import SAMPLE_DIMS, Groups
from ..traces.layout import as_variables, by_draw, coordinate, draw_count, in_order_of, spread_draws
from ..traces.specification import Specification
from .base import CHECKED_DRAWS, Request, scalar_parameter


@dataclass(frozen=True)
class TableModel:
    """With several outcomes, each row stands once for each outcome."""

    specification: Specification
    X: Any  # as the user gave it, before any shift
    y: np.ndarray | None = None
    block: np.ndarray | None = None  # each row's coefficient vector
    offset: np.ndarray | None = None  # (rows,) or (draws, rows)
    trials: np.ndarray | None = None
    weights: np.ndarray | None = None
    clusters: np.ndarray | None = None
    derived: tuple[str, ...] = ()

    @classmethod
    def read(
        cls, specification: Specification, posterior: xr.Dataset, request: Request
    ) -> TableModel:
        table = read_table(request.X, specification.coding, keep_sparse=True)
        block_dim, n = specification.layout.block_dim, table.values.shape[0]
        by_row = {"weights": read_weights(request.weights, table)}
        if request.offset is not None:
            by_row["offset"] = _read_offset(request.offset, table, posterior)
        if request.trials is not None:
            by_row["trials"] = _each_row(request.trials, "trials", table)
        if request.cluster is not None:
            by_row["clusters"] = read_labels(request.cluster, "cluster", table.index, n)
        X, y, block = table.values, request.y, None
        if block_dim and specification.per_outcome:
            outcomes = coordinate(posterior, block_dim)
            y = None if y is None else _read_outcomes(y, table, block_dim, outcomes).ravel()
            X, block = X[np.arange(n).repeat(len(outcomes))], np.tile(np.arange(len(outcomes)), n)
            by_row = {
                k: None if a is None else a.repeat(len(outcomes), -1) for k, a in by_row.items()
            }
        elif y is not None:
            y = read_vector(y, "y", table)
        if block_dim and block is None:
            block, as_labels = _read_index(request, table, posterior, specification)
            specification = replace(specification, index_holds_labels=as_labels)
        elif request.index is not None:
            raise ValueError(
                "index= is for one coefficient vector per group, but the trace has one."
            )
        return cls(specification, X, y, block, **by_row)  # type: ignore[arg-type]

    @property
    def is_complete(self) -> bool:
        """Whether each of the family's parameters is known."""
        family = self.specification.family
        return family is not None and set(family.parameters) <= set(self.specification.parameters)

    @property
    def _weights_are_precisions(self) -> bool:
        return bool(self.specification.family and self.specification.family.quadratic)

    def parameters(self, posterior: xr.Dataset) -> dict[str, Parameter]:
        family = self.specification.family
        assert family is not None
        sources = self.specification.parameters
        found = {
            role: scalar_parameter(link, posterior, sources[role], self.block)
            for role, link in family.parameters.items()
            if role in sources
        }
        if self.weights is not None and self._weights_are_precisions:
            sigma = found.get("sigma") or scalar_parameter("log", posterior, 1.0)
            pattern = -np.log(np.where(self.weights > 0, self.weights, 1)) / 2
            found["sigma"] = sigma._replace(offset=sigma.offset + pattern)
        return found

    def rows(self) -> Rows:
        n, shift, offset = self.X.shape[0], self.specification.shift, self.offset
        return Rows(
            self.X if shift is None else self.X - np.array(shift),
            np.ones((n, int(self.specification.layout.intercept is not None))),
            n,
            self.y,
            0.0 if offset is None else np.atleast_2d(offset).mean(axis=0),
            self._counts,
            {} if self.trials is None else {"trials": self.trials},
            has_unknown_terms=offset is not None and offset.ndim == 2,
            clusters=self.clusters,
        )

    @property
    def _counts(self) -> np.ndarray | None:
        if self.weights is None or not self._weights_are_precisions:
            return self.weights
        return None if self.weights.all() else (self.weights > 0) * 1.0

    def linear_predictor(self, posterior: xr.Dataset, draws: Any = slice(None)) -> np.ndarray:
        layout, shift = self.specification.layout, self.specification.shift
        beta = by_draw(posterior, layout.coefficients, draws)[:, layout.entries(posterior)[0]]
        level = by_draw(posterior, layout.free, draws) if layout.free else np.zeros((1, 1))
        level = np.broadcast_to(level, beta.shape[:2]) - (0 if shift is None else beta @ shift)
        if self.block is None:
            eta = beta[:, 0] @ self.X.T + level
        else:
            eta = level[:, self.block]
            for block in np.unique(self.block):
                eta[:, self.block == block] += beta[:, block] @ self.X[self.block == block].T
        if self.offset is not None:
            eta += self.offset[draws] if self.offset.ndim == 2 else self.offset
        return eta

    def law(self, posterior: xr.Dataset, draws: Any = slice(None)) -> Law:
        family = self.specification.family
        assert family is not None
        if "trials" in family.data and self.trials is None:
            raise ValueError(f"The {family.name} family needs trials=, the number for each row.")
        for role in family.parameters.keys() - self.specification.parameters.keys():
            raise ValueError(
                f"The {family.name} family's {role} was not found in the trace. Give immerse its "
                f"variable or its value, as family_parameters={{{role!r}: ...}}."
            )
        given = {role: a.at(a.draws[draws]) for role, a in self.parameters(posterior).items()}
        given |= {} if self.trials is None else {"trials": self.trials}
        return Law(
            family, self.linear_predictor(posterior, draws)[None], given, self.y, self._counts
        )

    def recompute(self, dense: xr.Dataset, projected: xr.Dataset) -> dict[str, xr.Variable]:
        """Those of the derived variables that prove to be the linear predictor or its inverse."""
        family, draws = self.specification.family, spread_draws(dense, CHECKED_DRAWS)
        assert family is not None
        restored: dict[str, xr.Variable] = {}
        for name in self.derived:
            stored, eta = by_draw(dense, [name], draws), self.linear_predictor(dense, draws)
            for link in (lambda values, _: values, family.location):
                expected = link(eta, {})
                slack = 1e-4 * abs(expected).max()
                if stored.shape == eta.shape and np.allclose(stored, expected, rtol=0, atol=slack):
                    restored |= as_variables(
                        link(self.linear_predictor(projected), {}), dense, [name]
                    )
                    break
        return restored

    def reads(self, variable: str | None) -> bool:
        return variable is not None


def _each_row(values: TableLike, name: str, table: Table) -> np.ndarray:
    rows = table.values.shape[0]
    return read_vector(np.full(rows, values) if np.ndim(values) == 0 else values, name, table)


def _read_offset(offset: TableLike, table: Table, posterior: xr.Dataset) -> np.ndarray:
    n, shape = table.values.shape[0], tuple(posterior.sizes[dim] for dim in SAMPLE_DIMS)
    if isinstance(offset, xr.DataArray) and set(SAMPLE_DIMS) <= set(offset.dims):
        offset = in_order_of(offset, posterior, "offset").transpose(..., *SAMPLE_DIMS)
        labelled = offset.ndim == 3 and is_own_label(offset)
        offset = aligned(offset, table.index if labelled else None, "offset").transpose(
            *SAMPLE_DIMS, ...
        )
    if np.shape(offset) in ((*shape, n), (draw_count(posterior), n)) and n > 1:
        values = as_floats(offset, "offset").reshape(-1, n)
        require_finite(values, "offset")
        return values
    return _each_row(offset, "offset", table)


def is_own_label(values: xr.DataArray) -> bool:
    """Whether an array from a trace has the user's labels for its rows, each once."""
    index = values.indexes.get(values.dims[0])
    return index is not None and index.is_unique and not is_numbering(index)


def in_order_of_rows(groups: Groups, response: str | None, X: TableLike) -> Groups:
    """The trace with its rows as X has them, where both have the same labels.

    The trace gives way, since the caller's other arrays go by the positions of X.
    """
    y, labels = groups.variables("observed_data").get(str(response)), row_labels(X)
    if y is None or not y.ndim or not is_own_label(y) or labels is None:
        return groups
    own = y.indexes[y.dims[0]]
    if len(labels) != len(own) or labels.equals(own) or not labels.is_unique:
        return groups
    order = positions(labels, own, "the rows")
    return groups if (order < 0).any() else with_rows(groups, str(y.dims[0]), order)


def with_rows(groups: Groups, dim: str, order: np.ndarray) -> Groups:
    datasets = {k: v.isel({dim: order}, missing_dims="ignore") for k, v in groups.datasets.items()}
    return replace(groups, datasets=datasets)


def _read_outcomes(y: TableLike, table: Table, dim: str, outcomes: list[str]) -> np.ndarray:
    if isinstance(y, xr.DataArray):
        y = y.transpose(..., dim) if dim in y.dims else y
        has_labels, y = y.dims[0] in y.indexes, y.to_pandas()
    else:
        has_labels, y = isinstance(y, pd.DataFrame), pd.DataFrame(y)
    named = match_names(outcomes, map(str, y.columns))
    if None not in named:
        y = y.rename(columns=str)[named]
    elif y.shape[1] != len(outcomes) or not is_numbering(y.columns):
        raise ValueError(f"y needs a column for each of {listing(outcomes)}.")
    return np.column_stack(
        [read_vector(y[k] if has_labels else y[k].values, "y", table) for k in y]
    )


def _read_index(
    request: Request, table: Table, posterior: xr.Dataset, specification: Specification
) -> tuple[np.ndarray, bool | None]:
    """Each row's position along the blocks, and whether whole numbers were taken for labels."""
    dim = str(specification.layout.block_dim)
    levels = coordinate(posterior, dim)
    index, frame = request.index, as_frame(request.X)
    if index is None and frame is not None and dim in frame:
        index = frame[dim].to_numpy()
    if index is None:
        raise ValueError(
            f"There is a coefficient vector for each {dim!r}. Say which one each row uses, with "
            f"index= or a column {dim!r} in X."
        )
    codes, seen = pd.factorize(
        np.asarray(aligned(index, table.index, "index")), use_na_sentinel=False
    )
    found = match_names(map(str, seen), levels)
    as_labels = specification.index_holds_labels
    are_numbers = pd.api.types.is_numeric_dtype(seen)
    if are_numbers and as_labels is None:
        # The fitted rows show every group, which settles it for all later calls.
        as_labels = None not in found
    if are_numbers and not as_labels and np.isin(seen, range(len(levels))).all():
        places = np.asarray(seen, int)
    elif None not in found and (as_labels or not are_numbers):
        places = np.array([levels.index(level) for level in found if level])
    else:
        unknown = [value for value, level in zip(seen, found) if level is None] or seen
        known = listing(
            range(len(levels)) if are_numbers and not as_labels and None not in found else levels
        )
        raise ValueError(f"index has {listing(unknown)}, but {dim!r} has only {known}.")
    return read_vector(places[codes], "index", table).astype(int), as_labels
