"""Where the coefficients sit in a trace, and their passage to and from plain arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import xarray as xr

from .containers import SAMPLE_DIMS


def own_dims(dataset: xr.Dataset, name: str) -> list[str]:
    return [str(dim) for dim in dataset.variables[name].dims if dim not in SAMPLE_DIMS]


def coordinate(dataset: xr.Dataset, dim: str) -> list[str]:
    values = (
        dataset.variables[dim].values if dim in dataset.variables else range(dataset.sizes[dim])
    )
    return [str(value) for value in values]


def is_labelled(dataset: xr.Dataset, dim: str) -> bool:
    return coordinate(dataset, dim) != [str(k) for k in range(dataset.sizes[dim])]


def labels(dataset: xr.Dataset, names: Sequence[str]) -> list[str]:
    """A label for each entry of `flatten`, as `arviz.summary` writes it."""
    return [
        f"{name}[{', '.join(entry)}]" if entry else name
        for name in names
        for entry in product(*(coordinate(dataset, dim) for dim in own_dims(dataset, name)))
    ]


def _values(dataset: xr.Dataset, name: str, dims: Sequence[str]) -> tuple[np.ndarray, tuple]:
    """A variable with its sample dimensions first, and their shape."""
    variable = dataset.variables[name]
    leading = [dim for dim in SAMPLE_DIMS if dim in variable.dims]
    values = variable.values.transpose(variable.get_axis_num((*leading, *dims)))
    return values, values.shape[: len(leading)]


def flatten(dataset: xr.Dataset, names: Sequence[str]) -> np.ndarray:
    """The variables side by side: (chain, draw, entries), or (entries,) if they have no draws."""
    parts = [_values(dataset, name, own_dims(dataset, name)) for name in names]
    flat = [values.reshape(*leading, -1) for values, leading in parts]
    return flat[0] if len(flat) == 1 else np.concatenate(flat, axis=-1)


def unflatten(values: np.ndarray, like: xr.Dataset, names: Sequence[str]) -> dict[str, xr.Variable]:
    """The inverse of `flatten`; a one-dimensional array gives variables without draws."""
    variables, first = {}, 0
    for name in names:
        dims = own_dims(like, name)
        shape = [like.sizes[dim] for dim in dims]
        last = first + int(np.prod(shape))
        part = values[..., first:last].reshape((*values.shape[:-1], *shape))
        variables[name] = xr.Variable((*SAMPLE_DIMS[: values.ndim - 1], *dims), part)
        first = last
    return variables


def with_coords(variables: Mapping[str, xr.Variable], like: xr.Dataset) -> xr.Dataset:
    """A dataset of the variables, with those coordinates of `like` that apply to them."""
    dims = {dim for variable in variables.values() for dim in variable.dims}
    coords = {k: like.variables[k] for k in like.coords if dims.issuperset(like.variables[k].dims)}
    indexes = {name: index for name, index in like.xindexes.items() if name in coords}
    return xr.Dataset(variables, xr.Coordinates(coords, indexes))


@dataclass(frozen=True)
class Layout:
    """The variables that hold the coefficients and the intercept.

    With a `block_dim` there is one coefficient vector, projected on its own, for each group or
    outcome along it. Arrays of coefficients have the shape (draws, blocks, p).
    """

    coefficients: tuple[str, ...]
    intercept: str | None = None
    block_dim: str | None = None

    @property
    def names(self) -> list[str]:
        return [*self.coefficients, *filter(None, [self.intercept])]

    def blocks(self, dataset: xr.Dataset) -> int:
        return dataset.sizes[self.block_dim] if self.block_dim else 1

    def _block_is_last(self, dataset: xr.Dataset) -> bool:
        return own_dims(dataset, self.coefficients[0])[-1:] == [self.block_dim]

    def read_coefficients(self, dataset: xr.Dataset) -> np.ndarray:
        flat, blocks = flatten(dataset, self.coefficients), self.blocks(dataset)
        flat = flat.astype(float, copy=False).reshape(-1, flat.shape[-1])
        if self._block_is_last(dataset):
            return flat.reshape(len(flat), -1, blocks).swapaxes(1, 2)
        return flat.reshape(len(flat), blocks, -1)

    def read_intercept(self, dataset: xr.Dataset) -> np.ndarray | None:
        return None if self.intercept is None else per_block(dataset, self.intercept)

    def write(
        self, like: xr.Dataset, beta: np.ndarray, intercept: np.ndarray | None = None
    ) -> dict[str, xr.Variable]:
        """Variables from (draws, blocks, p), or from (blocks, p) for variables without draws."""
        leading = [like.sizes[dim] for dim in SAMPLE_DIMS] if beta.ndim == 3 else []
        beta = beta.swapaxes(-1, -2) if self._block_is_last(like) else beta
        variables = unflatten(beta.reshape(*leading, -1), like, self.coefficients)
        if self.intercept and intercept is not None:
            variables |= unflatten(intercept.reshape(*leading, -1), like, [self.intercept])
        return variables


def per_block(dataset: xr.Dataset, name: str) -> np.ndarray:
    """A variable as (draws, 1), or as (draws, blocks) if each block has its own."""
    flat = flatten(dataset, [name])
    return flat.astype(float, copy=False).reshape(-1, flat.shape[-1])
