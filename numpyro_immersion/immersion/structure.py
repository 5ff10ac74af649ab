"""Which columns are free, which move together, and which need others."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..design.labels import as_pandas, match_names
from ..design.tables import as_floats
from ..errors import listing
from ..read import Reading
from ..traces.layout import labels
from .heredity import find_heredity

type Name = str | int


class Structure(NamedTuple):
    factors: np.ndarray  # the penalty factor of each column
    groups: np.ndarray | None  # the group of each column
    # Pairs of columns: those of an interaction, and those of a term that it contains.
    heredity: list[tuple[list[int], list[int]]]


class _Columns:
    """Finds columns by any name that the user might know them by."""

    def __init__(self, reading: Reading) -> None:
        coding, layout = reading.specification.coding, reading.specification.layout
        self.names, self.sources = coding.names, coding.sources
        rank = {source: k for k, source in enumerate(reading.source_order)}
        # Positions follow the user's X, which may be in another order than the trace.
        self.order = sorted(range(len(self.names)), key=lambda j: rank.get(self.sources[j], j))
        aliases = [reading.specification.terms, self.sources, self.names]
        if not layout.block_dim:
            posterior = reading.posterior
            owners = [name for name in layout.coefficients for _ in labels(posterior, [name])]
            aliases = [owners, labels(posterior, layout.coefficients), *aliases]
        self.known: dict[str, list[int]] = {}
        for alias in aliases:
            self.known |= _positions(alias)

    def find(self, names: Name | Sequence[Name], argument: str) -> list[int]:
        found = []
        for name in [names] if isinstance(names, str | int | np.integer) else names:
            key = match_names([str(name)], self.known)[0]
            if key is None and " + " in str(name):
                # As `submodels` writes terms that enter together.
                found += self.find(str(name).split(" + "), argument)
                continue
            is_position = isinstance(name, int | np.integer) and not isinstance(name, bool)
            if key is None and not (is_position and 0 <= int(name) < len(self.order)):
                raise ValueError(
                    f"{argument} names {name!r}, which is not a predictor. The predictors are "
                    f"{listing(self.names, 20)}."
                )
            found += self.known[key] if key is not None else [self.order[int(name)]]
        return found

    def spread(self, values: Any, argument: str) -> np.ndarray:
        """One value for each column, from one for each column of X before or after coding."""
        values, sources = (
            np.asarray(values),
            list(dict.fromkeys(self.sources[j] for j in self.order)),
        )
        if values.shape == (len(sources),):
            return values[pd.Index(sources).get_indexer(self.sources)]
        if values.shape != (len(self.names),):
            raise ValueError(f"{argument} needs a value for each of the {len(sources)} predictors.")
        return values[np.argsort(self.order)]


def read_structure(
    reading: Reading,
    keep: Any,
    groups: Any,
    penalty_factor: Any,
    heredity: bool,
    chosen: Any = None,
) -> Structure:
    terms = _positions(reading.specification.terms)
    factors, group_labels = (
        np.ones(len(reading.specification.terms)),
        np.array(reading.specification.terms, object),
    )
    if any(argument is not None for argument in (keep, groups, penalty_factor, chosen)):
        columns = _Columns(reading)
        factors = _read_factors(columns, penalty_factor)
        if chosen is not None:
            factors = np.full(len(factors), np.inf)
            factors[
                columns.find(
                    chosen if isinstance(chosen, str) else [t for t in chosen if t is not None],
                    "terms",
                )
            ] = 0
        factors[columns.find([] if keep is None else keep, "keep")] = 0
        group_labels = _read_groups(columns, groups, group_labels)
    codes = pd.factorize(group_labels)[0]
    pairs = find_heredity(reading, terms) if heredity and chosen is None else []
    return Structure(factors, codes if codes.max() + 1 < len(codes) else None, pairs)


def _positions(names: Sequence[str]) -> dict[str, list[int]]:
    positions: dict[str, list[int]] = {}
    for j, name in enumerate(names):
        positions.setdefault(name, []).append(j)
    return positions


def _read_factors(columns: _Columns, given: Any) -> np.ndarray:
    given = as_pandas(given)
    factors = np.ones(len(columns.names))
    if isinstance(given, Mapping | pd.Series):
        for name, value in given.items():
            factors[columns.find(name, "penalty_factor")] = value
    elif given is not None:
        factors = columns.spread(as_floats(given, "penalty_factor"), "penalty_factor")
    if not (factors >= 0).all():
        raise ValueError("penalty_factor must be 0 (never penalised), positive, or inf (excluded).")
    return factors


def _read_groups(columns: _Columns, given: Any, terms: np.ndarray) -> np.ndarray:
    given = as_pandas(given)
    if given is None or given is True:
        return terms
    if given is False:
        return np.arange(len(terms))
    if isinstance(given, pd.Series):
        given = given.groupby(given).groups
    sets = list(given.values()) if isinstance(given, Mapping) else list(given)
    if not isinstance(given, Mapping) and not any(np.ndim(entry) for entry in sets):
        return columns.spread(sets, "groups").astype(str).astype(object)
    result = terms.copy()
    seen: set[int] = set()
    for number, members in enumerate(sets):
        found = columns.find(members, "groups")
        if twice := seen.intersection(found):
            raise ValueError(
                f"groups must not overlap: {listing(columns.names[j] for j in twice)}."
            )
        seen.update(found)
        result[found] = number
    return result
