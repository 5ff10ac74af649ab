"""Where the coefficients sit in a trace, and their passage to and from plain arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any

import numpy as np
import xarray as xr

from ..design.labels import is_numbering, positions
from .containers import SAMPLE_DIMS


def own_dims(dataset: xr.Dataset, name: str) -> list[str]:
    return [str(dim) for dim in dataset.variables[name].dims if dim not in SAMPLE_DIMS]


def coordinate(dataset: xr.Dataset, dim: str) -> list[str]:
    values = (
        dataset.variables[dim].values if dim in dataset.variables else range(dataset.sizes[dim])
    )
    return [str(value) for value in values]


def is_labelled(dataset: xr.Dataset, dim: str) -> bool:
    return not is_numbering(coordinate(dataset, dim))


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
    """The variables that a projection changes.

    With a `block_dim` there is one coefficient vector, projected on its own, for each group or
    outcome along it.
    """

    coefficients: tuple[str, ...]
    intercept: str | None = None
    block_dim: str | None = None
    others: tuple[str, ...] = ()  # unpenalised too, as cutpoints are
    followers: tuple[str, ...] = ()  # random effects, which move with the coefficients

    @property
    def free(self) -> list[str]:
        return [*filter(None, [self.intercept]), *self.others]

    @property
    def names(self) -> list[str]:
        return [*self.coefficients, *self.free]

    def blocks(self, dataset: xr.Dataset) -> int:
        return dataset.sizes[self.block_dim] if self.block_dim else 1

    def entries(self, dataset: xr.Dataset) -> tuple[np.ndarray, np.ndarray]:
        """Each block's coefficients and free parameters, as positions in `flatten` of `names`.

        An intercept that several blocks share belongs to none of them.
        """
        blocks, p, r = (
            self.blocks(dataset),
            *(size(dataset, n) for n in (self.coefficients, self.free)),
        )
        block_is_last = own_dims(dataset, self.coefficients[0])[-1:] == [self.block_dim]
        own = np.arange(p).reshape(blocks, -1, order="F" if block_is_last else "C")
        return own, p + np.arange(r if blocks in (1, r) else 0).reshape(blocks, -1)


def size(dataset: xr.Dataset, names: Sequence[str]) -> int:
    return sum(prod(dataset.sizes[dim] for dim in own_dims(dataset, name)) for name in names)


def draw_count(dataset: xr.Dataset) -> int:
    return dataset.sizes["chain"] * dataset.sizes["draw"]


def spread_draws(dataset: xr.Dataset, most: int) -> np.ndarray:
    """The positions of at most this many draws, evenly spaced."""
    total = draw_count(dataset)
    return np.linspace(0, total - 1, min(total, most)).astype(int)


def by_draw(dataset: xr.Dataset, names: Sequence[str], draws: Any = slice(None)) -> np.ndarray:
    """The variables side by side in float64, as (draws, entries)."""
    if not names:
        return np.empty((draw_count(dataset), 0))[draws]
    parts = [flatten(dataset, [name]) for name in names]
    parts = [part.reshape(-1, part.shape[-1])[draws] for part in parts]
    return np.asarray(parts[0] if len(parts) == 1 else np.hstack(parts), float)


def as_variables(
    values: np.ndarray, like: xr.Dataset, names: Sequence[str]
) -> dict[str, xr.Variable]:
    """The inverse of `by_draw`."""
    return unflatten(values.reshape(like.sizes["chain"], like.sizes["draw"], -1), like, names)


def in_order_of(dataset: Any, like: xr.Dataset, what: str) -> Any:
    """A dataset or array with the draws of `like`, which are found by their labels."""
    for dim in SAMPLE_DIMS:
        order = positions(like.get_index(dim), dataset.get_index(dim), f"the draws of {what}")
        if (order < 0).any():
            raise ValueError(
                f"The posterior and {what} have different draws. Subset the whole trace, as in "
                "trace.sel(draw=...)."
            )
        if len(order) < dataset.sizes[dim] or (order != np.arange(len(order))).any():
            dataset = dataset.isel({dim: order})
    return dataset
