"""The design of a NumPyro model, from the derivatives of its linear predictor."""

from collections.abc import Sequence
from typing import NoReturn

import numpy as np
import xarray as xr

from ..design.families import as_family
from ..design.limits import check_entries, check_predictors
from ..errors import listing
from .consistency import checked_draws
from .layout import Layout, own_dims
from .matching import COEFFICIENT_NAMES, INTERCEPT_NAMES, scalar_names
from .numpyro_program import BATCH, ETA, SLOPE, Arrays, Program, site_values


def is_close(first: np.ndarray, second: np.ndarray | float, tolerance: float = 1e-6) -> bool:
    return bool(np.all(abs(first - second) <= tolerance * np.max(abs(first))))


class Probe:
    """Asks how the linear predictor depends on each site."""

    def __init__(self, program: Program, posterior: xr.Dataset) -> None:
        self.program, self.posterior = program, posterior
        self.values = site_values(posterior, checked_draws(posterior))
        self.outputs = program(self.values)
        self.sites = [name for name in program.sites if self.values[name].dtype == float]
        self.rng = np.random.default_rng(0)

    def slopes(self, tangents: Arrays, draw: int = 0) -> np.ndarray:
        """The derivative along each tangent at one draw, as (tangents, rows)."""
        at = {name: values[[draw]] for name, values in self.values.items()}
        return self.program(at, [SLOPE], tangents.keys(), tangents)[SLOPE]

    def _along(self, name: str, entries: np.ndarray | float, draw: int = 0) -> np.ndarray:
        shape = self.values[name].shape[1:]
        return self.slopes(
            {name: (entries * np.ones(np.prod(shape, dtype=int))).reshape(1, *shape)}, draw
        )[0]

    def is_level(self, name: str) -> bool:
        """Whether adding one to all of it adds one to every row."""
        return all(is_close(self._along(name, 1.0, draw), 1.0) for draw in (0, -1))

    def is_linear(self, name: str) -> bool:
        direction = self.rng.uniform(1, 2, self.values[name][0].size)
        first, last = (self._along(name, direction, draw) for draw in (0, -1))
        return bool(first.any()) and is_close(first, last)

    def find_coefficients(self) -> list[str]:
        usual = [name for name in self.sites if name.lower() in COEFFICIENT_NAMES]
        vectors = [name for name in usual if self.values[name].ndim > 1]
        slopes = [name for name in self.sites if self.is_linear(name) and not self.is_level(name)]
        if len(named := [name for name in vectors if name in slopes] or vectors) == 1:
            return named
        if not slopes:
            self.refuse_nonlinear(usual or self.sites)
        # A site that only passes another one on, as in b = deterministic(10 * raw), is the same.
        upstream = {n for n in slopes if not self._survives_holding(n, slopes)}
        slopes = [name for name in slopes if name not in upstream]
        if len(slopes) > 1 and any(self.values[name].ndim > 1 for name in slopes):
            raise ValueError(
                f"The model is linear in each of {listing(slopes)}. Name those to be projected "
                "with coefficients=."
            )
        return slopes

    def _survives_holding(self, name: str, others: list[str]) -> bool:
        at = {site: values[:1] for site, values in self.values.items()}
        tangent = {name: self.rng.uniform(1, 2, at[name].shape)}
        return bool(self.program(at, [SLOPE], others, tangent)[SLOPE].any())

    def find_blocks(self, names: Sequence[str]) -> tuple[str | None, np.ndarray | None]:
        """The dimension along which each row has a vector of its own, and each row's place on it.

        The place is -1 for a row of zeros.
        """
        dims = own_dims(self.posterior, names[0])
        long = [dim for dim in dims if self.posterior.sizes[dim] > 1]
        if len(names) > 1 or len(long) < 2:
            return None, None
        shape = self.values[names[0]].shape[1:]
        for dim in long if len(long) == 2 else []:
            check_entries(self.posterior.sizes[dim], self.outputs[ETA].shape[1], "rows")
            tangents = self._slices(shape, dims.index(dim)) * self.rng.uniform(1, 2, shape)
            touched = self.slopes({names[0]: tangents}) != 0
            if touched.sum(axis=0).max() == 1:
                return dim, np.where(touched.any(axis=0), touched.argmax(axis=0), -1)
        raise ValueError(
            f"{names[0]!r} has the dimensions {listing(dims)}. Only a vector is supported, or one "
            "vector for each group or outcome, with each observation using one of them."
        )

    @staticmethod
    def _slices(shape: tuple[int, ...], axis: int) -> np.ndarray:
        """For each place along the axis, ones there and zeros elsewhere."""
        place = np.indices(shape)[axis]
        return np.equal.outer(np.arange(shape[axis]), place).astype(float)

    def design(self, layout: Layout) -> np.ndarray:
        """X: the Jacobian in the coefficients."""
        like = self.posterior[list(layout.coefficients)].isel(chain=[0], draw=[0])
        _, blocks, p = layout.read_coefficients(like).shape
        check_predictors(p, self.outputs[ETA].shape[1])
        columns = []
        for first in range(0, p, BATCH):
            units = np.eye(min(BATCH, p - first), p, first)[:, None].repeat(blocks, axis=1)
            written = layout.write(like.isel(draw=[0] * len(units)), units)
            columns.append(self.slopes({name: v.values[0] for name, v in written.items()}))
        return np.vstack(columns).T

    def find_intercept(
        self, layout: Layout, block: np.ndarray | None, given: str | bool | None
    ) -> tuple[str | None, np.ndarray | None]:
        """The intercept, and the blocks again: it may place the rows of zeros."""
        names = [n for n in scalar_names(self.posterior, layout.block_dim) if n in self.sites]
        names = [n for n in names if n not in layout.coefficients and given in (None, True, n)]
        # One for each block can take up more; a sampled one leaves nothing stale above it.
        names.sort(
            key=lambda name: (
                -self.values[name][0].size,
                self.program.sites[name] == "deterministic",
                name.lower() not in INTERCEPT_NAMES,
            )
        )
        for name in filter(self.is_level, names):
            if block is None or self.values[name][0].size == 1:
                return name, block
            own = self._along(name, np.arange(self.values[name][0].size))
            if np.allclose(own[block >= 0], block[block >= 0]):
                return name, own.round().astype(int)
        if given:
            raise ValueError(
                f"The model has no intercept{'' if given is True else f' {given!r}'}: a scalar, or "
                "one for each coefficient vector, that is added to every row. Leave intercept= out."
            )
        return None, block

    def refuse_nonlinear(self, names: Sequence[str]) -> NoReturn:
        family = as_family(self.program.family)
        raise ValueError(
            f"The model is not linear in {listing(names)}, which is not supported. The mean of a "
            f"{family.name} response must be a fixed X times the coefficients, plus other terms, "
            f"under the {family.link} link."
        )
