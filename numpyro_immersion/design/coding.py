"""Which numeric columns a table becomes, so that new data is coded the same way."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..errors import RowError, listing
from .labels import folded, match_names
from .limits import check_predictors, check_table

# A number as people type it, perhaps with a currency, a per cent sign or another kind of minus.
NUMBER = (
    r"\s*[-+\u2212\u2013(]?\s*[$\u20ac\u00a3\u00a5]?\s*-?"
    r"[\d.,' ]*\d\.?([eE][-+]?\d+)?\s*[%$\u20ac)]?\s*"
)
# What people type for a missing value. It says nothing of whether a column holds numbers.
MISSING = r"\s*([-?.*_\u2013\u2014]*|#?n/?a|nan|null|none|missing|unknown)\s*"
INTERCEPT_COLUMNS = ("intercept", "(intercept)", "const", "constant", "ones", "1")


class Column(NamedTuple):
    name: str
    source: str  # the table's column that it comes from
    level: str | None = None  # for a dummy, the level that it marks


@dataclass(frozen=True)
class Coding:
    """The columns of a design matrix. `named` is false when the user gave no names."""

    columns: tuple[Column, ...]
    levels: dict[str, list[str]]
    named: bool = True

    @classmethod
    def numeric(cls, names: Iterable[object], named: bool = True) -> Coding:
        return cls(tuple(Column(str(name), str(name)) for name in names), {}, named)

    @classmethod
    def infer(cls, frame: pd.DataFrame, *, first_level: bool = False) -> Coding:
        """Code as `pandas.get_dummies(frame, drop_first=True)` does: numbers, then dummies.

        Unless `first_level`, a rare first level of a text column does not serve as the reference.
        """
        levels = {
            name: found
            for name, dtype in frame.dtypes.items()
            if dtype.kind not in "fiub" and (found := _levels(frame[name])) is not None
        }
        dummies = sum(max(len(found) - 1, 1) for found in levels.values())
        check_predictors(frame.shape[1] - len(levels) + dummies, len(frame))
        for name, found in levels.items():
            if not first_level and not isinstance(frame[name].dtype, pd.CategoricalDtype):
                counts = frame[name].value_counts().rename(_label).groupby(level=0).sum()
                levels[name] = with_filled_reference(found, counts[found].to_numpy())
        columns = [Column(name, name) for name in frame.columns if name not in levels]
        for name, found in levels.items():
            columns += [Column(f"{name}_{level}", name, level) for level in found[1:] or found]
        require_unique([column.name for column in columns])
        return cls(tuple(columns), levels)

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def sources(self) -> list[str]:
        return [column.source for column in self.columns]

    @property
    def reference_levels(self) -> dict[str, str]:
        """Each factor's level that has no column."""
        coded = {column[1:] for column in self.columns}
        return {
            source: lacking[0]
            for source, levels in self.levels.items()
            if len(lacking := [level for level in levels if (source, level) not in coded]) == 1
            and len(levels) > 1
        }

    def select(self, names: Sequence[str]) -> Coding | None:
        """The coding whose columns are `names`, or None if the table cannot supply them all.

        Any level of a factor can be asked for, as `race_white`, `race[white]` or `race[T.white]`.
        """
        known = {column.name: column for column in self.columns}
        for source, levels in self.levels.items():
            for level in levels:
                for name in f"{source}_{level}", f"{source}[{level}]", f"{source}[T.{level}]":
                    known.setdefault(name, Column(name, source, level))
        found = match_names(names, known)
        if None in found:
            return None
        columns = [known[key]._replace(name=name) for name, key in zip(names, found) if key]
        return Coding(tuple(columns), self.levels)

    def encode(self, frame: pd.DataFrame) -> np.ndarray:
        """The design matrix of `frame`, whose columns are found by name."""
        sources = list(dict.fromkeys(self.sources))
        found = dict(zip(sources, match_names(sources, frame.columns)))
        if missing := [source for source, name in found.items() if name is None]:
            raise ValueError(
                f"X lacks the columns {listing(missing)}; it has {listing(frame.columns)}. "
                "Add or rename them. One row goes in as a frame, such as X.iloc[[0]]; and the raw "
                "data of a formula go with its model=."
            )
        text = {name for name, dtype in frame.dtypes.items() if dtype.kind not in "fiub"}
        check_table(len(frame), len(self.columns))
        if not self.levels and not text:
            return frame[list(found.values())].to_numpy(float, na_value=np.nan)
        factors = {source: frame[found[source]] for source in sources if source in self.levels}
        if any(column.hasnans for column in factors.values()):
            raise _missing_values(frame[list(found.values())])
        codes = {source: self._codes(source, column) for source, column in factors.items()}
        code_of = {s: {level: k for k, level in enumerate(self.levels[s])} for s in factors}
        values = np.empty((len(frame), len(self.columns)), order="F")
        for j, (_, source, level) in enumerate(self.columns):
            if level is None:
                values[:, j] = _numbers(frame[found[source]])
            else:
                values[:, j] = codes[source] == code_of[source][level]
        return values

    def _codes(self, source: str, column: pd.Series) -> np.ndarray:
        """Each row's place among the factor's levels."""
        codes, seen = pd.factorize(column)
        labels = match_names([_label(level) for level in seen], self.levels[source])
        if new := [level for level, label in zip(seen, labels) if label is None]:
            raise ValueError(
                f"Column {source!r} of X has the new levels {listing(new)}; the known ones are "
                f"{listing(self.levels[source])}. Recode or drop those rows."
            )
        return pd.Index(self.levels[source]).get_indexer(pd.Index(labels))[codes]

    def to_json(self) -> dict[str, Any]:
        columns = [[column.name, column.source, column.level] for column in self.columns]
        return {"columns": columns, "levels": self.levels, "named": self.named}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Coding:
        return cls(tuple(Column(*c) for c in saved["columns"]), saved["levels"], saved["named"])


def with_filled_reference(levels: list[str], counts: np.ndarray) -> list[str]:
    """The commonest level first, if the first has one row or under a fifth of an equal share."""
    if counts[0] >= max(counts.mean() / 5, 2):
        return levels
    commonest = levels[int(counts.argmax())]
    return [commonest, *(level for level in levels if level != commonest)]


def require_unique(names: Sequence[str]) -> None:
    index = pd.Index(names)
    if index.has_duplicates:
        repeated = index[index.duplicated()].unique()
        raise ValueError(f"X has several columns named {listing(repeated)}. Rename them.")


def _missing_values(frame: pd.DataFrame) -> RowError:
    gaps = frame.isna().to_numpy()
    return RowError(
        f"X has {gaps.sum()} missing values in {listing(frame.columns[gaps.any(axis=0)])}, first "
        "in row ",
        gaps.any(axis=1).argmax(),
        ". Drop those rows or fill them in; fillna can give a factor a level for them. (pandas "
        "reads the texts 'None' and 'NA' in a file as missing.)",
    )


def _label(level: object) -> str:
    return str(int(level) if isinstance(level, float) and level.is_integer() else level)


def _numbers(column: pd.Series) -> np.ndarray:
    numbers = pd.to_numeric(column, errors="coerce")
    stray = (numbers.isna() & column.notna()).to_numpy()
    if stray.any():
        raise RowError(
            f"Column {column.name!r} of X should hold numbers, but {stray.sum()} of its values are "
            f"text, first {column.iloc[stray.argmax()]!r} in row ",
            stray.argmax(),
            ". Convert them (check the decimal and thousands separators, symbols and marks for "
            "missing values), or make the column categorical.",
        )
    return numbers.to_numpy(float, na_value=np.nan)


def _is_mostly_numbers(column: pd.Series) -> bool:
    """By its different values or by its rows."""
    counts = column.value_counts()
    text = pd.Series(list(map(str, counts.index)), dtype=object).str
    numeric, known = text.fullmatch(NUMBER).values, ~text.fullmatch(MISSING, case=False).values
    rows = counts.to_numpy()
    return bool(2 * numeric.sum() > known.sum() or 2 * rows[numeric].sum() > rows[known].sum())


def _levels(column: pd.Series) -> list[str] | None:
    """The levels of a factor, or None for numbers that were stored as text or objects."""
    if column.dtype.kind in "mMc":
        raise ValueError(f"Column {column.name!r} of X is {column.dtype}. Convert it to numbers.")
    if isinstance(column.dtype, pd.CategoricalDtype):
        return [_label(level) for level in column.cat.remove_unused_categories().cat.categories]
    distinct = pd.Series(column.dropna().unique(), dtype=object)
    if distinct.empty or distinct.map(lambda value: isinstance(value, bool | np.bool_)).all():
        return None
    if _is_mostly_numbers(column):
        return None
    levels = sorted({_label(level) for level in distinct})
    plain = pd.Series([folded(level) for level in levels])
    if plain.duplicated().any():
        alike = np.array(levels)[plain.duplicated(keep=False)]
        raise ValueError(
            f"Column {column.name!r} of X has levels that differ only in case or spaces: "
            f"{listing(alike)}. Spell them alike, or keep them apart as a categorical column."
        )
    if len(levels) > max(20, len(column) / 2):
        raise ValueError(
            f"Column {column.name!r} of X has {len(levels)} different texts in {len(column)} rows, "
            "like an identifier. Drop it, or make it categorical if it is a factor."
        )
    return levels
