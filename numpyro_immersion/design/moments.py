"""`SufficientStats`: means and centred cross-products that can be pooled, recoded and saved."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import add
from os import PathLike

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from ..errors import caution, listing
from .coding import Coding
from .labels import match_names
from .limits import check_predictors

FORMAT_KEY, FORMAT_VERSION = "sufficient_stats_format", 1


@dataclass(frozen=True, eq=False, repr=False)
class SufficientStats:
    """All that a linear regression needs from its rows. `a + b` pools two sets of rows.

    Attributes
    ----------
    n
        The number of rows.
    weight
        The sum of their weights; n without weights.
    mean
        The means of the p predictors and, last, of the response.
    matrix
        Their centred cross-products; or, if `factored`, a root R of them (R'R), which is what is
        kept when there are no more rows than columns.
    coding
        The predictors' names, and how factors were coded.
    folds
        The statistics of each cross-validation fold, if they were asked for.
    """

    n: int
    weight: float
    mean: np.ndarray
    matrix: np.ndarray
    coding: Coding
    factored: bool = False
    folds: tuple[SufficientStats, ...] = ()

    @property
    def names(self) -> list[str]:
        return self.coding.names

    @cached_property
    def cross_products(self) -> np.ndarray:
        """The centred cross-products of the predictors and, last, the response."""
        return self.matrix.T @ self.matrix if self.factored else self.matrix

    def select(self, coding: Coding) -> SufficientStats:
        """The statistics of the columns of `coding`, in its order, with any level as reference."""
        mixing, constant = _recoding(self.coding, coding)
        matrix = self.matrix @ mixing
        matrix = np.ascontiguousarray(matrix if self.factored else mixing.T @ matrix)
        mean = self.mean @ mixing + constant
        folds = tuple(fold.select(coding) for fold in self.folds)
        return replace(self, mean=mean, matrix=matrix, coding=coding, folds=folds)

    def squared_error(self, beta: np.ndarray, intercept: np.ndarray) -> np.ndarray:
        """The weighted residual sum of squares for each row of `beta`."""
        full = np.hstack([-beta, np.ones((len(beta), 1))])
        if self.factored:
            spread = ((full @ self.matrix.T) ** 2).sum(axis=1)
        else:
            spread = ((full @ self.matrix) * full).sum(axis=1)
        return spread + self.weight * (full @ self.mean - intercept) ** 2

    def __add__(self, other: SufficientStats) -> SufficientStats:
        if not isinstance(other, SufficientStats):
            return NotImplemented
        if other.coding != self.coding:
            coding = shared_coding(self.coding, other.coding)
            return self.select(coding) + other.select(coding)
        # The pairwise update of Chan, Golub and LeVeque: no uncentred product is ever formed.
        weight, gap = self.weight + other.weight, other.mean - self.mean
        between = gap * np.sqrt(self.weight * other.weight / weight)
        n = self.n + other.n
        check_predictors(len(gap) - 1, n)
        factored = self.factored and other.factored and n <= len(gap)
        if factored:
            matrix = np.vstack([self.matrix, other.matrix, between])
        else:
            matrix = np.outer(between, between)
            for part in self, other:
                matrix += part.matrix.T @ part.matrix if part.factored else part.matrix
        same_folds = len(self.folds) == len(other.folds)
        folds = tuple(map(add, self.folds, other.folds)) if same_folds else ()
        mean = self.mean + gap * (other.weight / weight)
        return SufficientStats(n, weight, mean, matrix, self.coding, factored, folds)

    def __radd__(self, other: int) -> SufficientStats:
        """Lets `sum` pool a list."""
        return self if isinstance(other, int) and other == 0 else NotImplemented

    def __repr__(self) -> str:
        return f"SufficientStats(n={self.n}, predictors=[{listing(self.names)}])"

    def to_dataset(self) -> xr.Dataset:
        """The statistics as a dataset. Part 0 is the whole, and the other parts are its folds."""
        parts = [
            replace(part, matrix=_rotated(part.matrix)) if part.factored else part
            for part in (self, *self.folds)
        ]
        return stack_statistics(parts).assign_attrs({FORMAT_KEY: FORMAT_VERSION})

    @classmethod
    def from_dataset(cls, dataset: xr.Dataset) -> SufficientStats:
        """The inverse of `to_dataset`."""
        version = dataset.attrs.get(FORMAT_KEY)
        if version is None:
            raise ValueError("These are not sufficient statistics, as SufficientStats.save writes.")
        if version != FORMAT_VERSION:
            raise ValueError(
                f"These statistics have format {version}, and this release reads format "
                f"{FORMAT_VERSION}. Upgrade numpyro-immersion."
            )
        whole, *folds = unstack_statistics(dataset)
        return replace(whole, folds=tuple(folds))

    def save(self, path: str | PathLike[str]) -> None:
        """Write a netCDF file. It holds no rows, but warns if it sums up too few to hide them."""
        if few := [part.n for part in (self, *self.folds) if part.factored]:
            caution(
                f"These statistics, or a fold of them, sum up only {min(few)} rows of "
                f"{len(self.mean)} columns, from which rows may be reconstructed. Treat the file "
                "as you would the data."
            )
        self.to_dataset().to_netcdf(path, engine="h5netcdf")

    @classmethod
    def load(cls, path: str | PathLike[str]) -> SufficientStats:
        """Read a file that `save` wrote."""
        return cls.from_dataset(xr.load_dataset(path, engine="h5netcdf"))


def stack_statistics(parts: Sequence[SufficientStats]) -> xr.Dataset:
    """Statistics of the same columns, along the dimension `part`. Their folds are left out."""
    variables = {
        "n": ("part", [part.n for part in parts]),
        "weight": ("part", [float(part.weight) for part in parts]),
        "factored": ("part", [int(part.factored) for part in parts]),
        "height": ("part", [len(part.matrix) for part in parts]),
        "means": (("part", "column"), np.array([part.mean for part in parts])),
        "matrices": (("row", "column"), np.vstack([part.matrix for part in parts])),
    }
    return xr.Dataset(variables, attrs={"coding": json.dumps(parts[0].coding.to_json())})


def unstack_statistics(dataset: xr.Dataset) -> list[SufficientStats]:
    coding, stored = Coding.from_json(json.loads(dataset.attrs["coding"])), dataset.variables
    matrices = np.split(stored["matrices"].values, stored["height"].values.cumsum()[:-1])
    fields = (stored[name].values for name in ("n", "weight", "means", "factored"))
    return [
        SufficientStats(int(n), float(weight), mean, matrix, coding, bool(factored))
        for matrix, n, weight, mean, factored in zip(matrices, *fields)
    ]


def with_levels(coding: Coding, levels: dict[str, list[str]]) -> Coding:
    """The coding of the same table when its factors have these levels."""
    rows = np.arange(max(map(len, levels.values()), default=1))
    columns = {
        source: pd.Categorical.from_codes(rows % len(levels[source]), levels[source])
        if source in levels
        else rows
        for source in dict.fromkeys(coding.sources)
    }
    return Coding.infer(pd.DataFrame(columns))


def shared_coding(first: Coding, second: Coding) -> Coding:
    """A coding for two tables with the same columns, whose factors may differ in their levels."""
    kinds = [{(source, source in c.levels) for source in c.sources} for c in (first, second)]
    if odd := sorted({source for source, _ in kinds[0] ^ kinds[1]}):
        raise ValueError(
            f"These statistics have different columns: {listing(odd)} are in only one, or are "
            "numbers in one and a factor in the other. Compute both from the same columns."
        )
    levels = {}
    for source in first.levels.keys() & first.sources:
        own, other = first.levels[source], second.levels[source]
        if alike := [a for a, b in zip(other, match_names(other, own)) if b not in (a, None)]:
            raise ValueError(
                f"Column {source!r} has levels that differ only in case or spaces from those of "
                f"other rows: {listing(alike)}. Spell them alike."
            )
        union = list(dict.fromkeys(own + other))
        levels[source] = sorted(union) if own == sorted(own) and other == sorted(other) else union
    unchanged = all(found == first.levels[source] for source, found in levels.items())
    return first if unchanged else with_levels(first, levels)


def _recoding(old: Coding, new: Coding) -> tuple[sparse.csr_array, np.ndarray]:
    """The matrix and the constant that take a row, with its response, to the new coding."""
    own = {column[1:]: j for j, column in enumerate(old.columns)}
    entries, missing = [(1.0, len(old.columns), len(new.columns))], []
    constant = np.zeros(len(new.columns) + 1)
    for j, (name, source, level) in enumerate(new.columns):
        if (source, level) in own:
            entries.append((1.0, own[source, level], j))
        elif level is None or source not in old.levels:
            missing.append(name)
        # A level that never occurred is all zeros; the reference is one minus the other levels.
        elif level in old.levels[source]:
            others = [(source, other) for other in old.levels[source] if other != level]
            if any(other not in own for other in others):
                missing.append(name)
            entries += [(-1.0, own[other], j) for other in others if other in own]
            constant[j] = 1
    if missing:
        raise ValueError(f"The statistics lack the columns {listing(missing)}.")
    signs, *positions = zip(*entries)
    return sparse.csr_array((signs, positions), (len(old.columns) + 1, len(constant))), constant


def _rotated(root: np.ndarray) -> np.ndarray:
    """A root on its principal axes, which tells no more of the rows than the cross-products do."""
    norms = np.linalg.norm(root, axis=0)
    scaled = root / np.where(norms > 0, norms, 1)
    rotated = np.linalg.eigh(scaled @ scaled.T)[1].T @ root
    return rotated * np.copysign(1, rotated[np.arange(len(root)), abs(rotated).argmax(1)])[:, None]
