"""Cross-validation folds, which depend on a row's number and not on how the rows arrive."""

from dataclasses import dataclass, replace
from functools import reduce
from operator import add

import numpy as np
import pandas as pd

from .labels import aligned
from .moments import SufficientStats
from .products import summarise_rows
from .tables import Table, TableLike

# A stream's length is unknown, but a count this far past the rows seen is a mistake.
MOST_UNSEEN = 100_000


@dataclass(frozen=True)
class Folds:
    """A number of random folds, or the user's own label for each row."""

    count: int
    seed: np.random.SeedSequence
    given: np.ndarray | None = None

    @classmethod
    def read(cls, folds: int | TableLike, seed: int | None) -> Folds:
        if np.ndim(folds) == 0:
            if not isinstance(folds, int | np.integer) or folds < 2:
                raise ValueError(f"folds must be a whole number of at least 2; got {folds!r}.")
            return cls(int(folds), np.random.SeedSequence(seed))
        if np.ndim(folds) > 1 or pd.isna(np.asarray(folds)).any():
            raise ValueError("folds must give one label to each row, with none missing.")
        distinct, labels = np.unique(np.asarray(folds), return_inverse=True)
        if len(distinct) < 2:
            raise ValueError("folds must hold at least two different labels.")
        return cls(len(distinct), np.random.SeedSequence(seed), labels)

    def check_rows(self, n: int) -> None:
        if self.given is not None and len(self.given) != n:
            raise ValueError(
                f"folds must give a label to each of the {n} rows; it has {len(self.given)}."
            )
        if self.count > n:
            raise ValueError(
                f"folds must be a whole number from 2 to the {n} rows; got {self.count}."
            )

    def labels(self, first: int, n: int) -> np.ndarray:
        """The folds of n rows from row `first` on."""
        if self.given is not None:
            if first + n > len(self.given):
                raise ValueError(f"folds has only {len(self.given)} labels. Give one to each row.")
            return self.given[first : first + n]
        if self.count > first + n + MOST_UNSEEN:
            self.check_rows(first + n)
        # Each run of `count` rows is dealt out at random, so fold sizes differ by one at most.
        skipped = first % self.count
        rng = np.random.Generator(np.random.PCG64(self.seed).advance(int(first - skipped)))
        runs = rng.random((-(-(skipped + n) // self.count), self.count))
        return runs.argsort(axis=1).ravel()[skipped : skipped + n]


def fold_labels(
    folds: int | TableLike, n: int, seed: int | None, index: pd.Index | None = None
) -> np.ndarray:
    """Each row's fold, numbered from 0: random for a count, or as the user labelled them."""
    plan = Folds.read(aligned(folds, index, "folds"), seed)
    plan.check_rows(n)
    return plan.labels(0, n)


def summarise_by_label(
    table: Table, y: np.ndarray, weights: np.ndarray | None, labels: np.ndarray
) -> dict[int, SufficientStats]:
    counted = labels if weights is None else np.where(weights > 0, labels, -1)
    return {
        int(label): summarise_rows(table, y, weights, np.flatnonzero(counted == label))
        for label in np.flatnonzero(np.bincount(counted + 1)[1:])
    }


def pool_folds(folds: dict[int, SufficientStats]) -> SufficientStats:
    """The statistics of all rows, with those of each fold attached."""
    ordered = tuple(folds[label] for label in sorted(folds))
    return replace(reduce(add, ordered), folds=ordered)


def summarise_folds(
    table: Table, y: np.ndarray, weights: np.ndarray | None, labels: np.ndarray
) -> SufficientStats:
    """The statistics of all rows, with those of each labelled fold attached."""
    return pool_folds(summarise_by_label(table, y, weights, labels))
