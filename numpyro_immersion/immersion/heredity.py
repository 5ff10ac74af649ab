"""Which terms are built from which: names suggest it, and a formula or the values confirm it."""

import re
from collections import Counter
from functools import reduce

import numpy as np

from ..read import Reading
from ..regression import Regression

# The rows on which a product is checked.
CHECKED_ROWS = 2000


def find_heredity(
    reading: Reading, terms: dict[str, list[int]]
) -> list[tuple[list[int], list[int]]]:
    """Pairs of columns: those of an interaction or a power, and those of a term within it."""
    powers = {term: _powers(term, terms) for term in terms if re.search(r"[:*^ (]", term)}
    pairs, regression = [], reading.regressions[0]
    for child, own in powers.items():
        if own.total() > 1 and (reading.from_formula or _is_product(regression, terms, child, own)):
            simple = {name: Counter([name]) for name in own if name in terms}
            parents = [parent for parent, theirs in (simple | powers).items() if theirs < own]
            pairs += [(terms[child], terms[parent]) for parent in parents]
    return pairs


def _powers(term: str, known: dict[str, list[int]]) -> Counter[str]:
    """The factors of `a:b`, `a*b`, `I(a ** 2)`, `np.power(a, 2)` or scikit-learn's `a^2 b`."""
    found: Counter[str] = Counter()
    for part in re.split(r":(?![^()]*\))", term):
        inner = re.sub(r"^I\((.*)\)$", r"\1", part.strip())
        inner = re.sub(r"^(?:np\.)?power\((.*), *(\d+)\)$", r"\1^\2", inner)
        inner = re.sub(r" *(\*\*|\^) *(?=\d)", "^", inner)
        pieces = [piece.partition("^") for piece in re.split(r" *\* *| +", inner)]
        is_product = all(
            name in known and (not power or power.isdigit()) for name, _, power in pieces
        )
        if is_product and not (
            part != term and part in known and len(pieces) > 1 and "*" not in part
        ):
            for name, _, power in pieces:
                found[name] += int(power or 1)
        else:
            found[part] += 1
    return found


def _is_product(
    regression: Regression, terms: dict[str, list[int]], child: str, powers: Counter[str]
) -> bool:
    """Whether a term lies in the span of its factors' products, as it does even once standardised.

    Where the values are not at hand, the name stands.
    """
    rows, stats = regression.rows, regression.stats
    if not set(powers) <= set(terms) or (rows is None and stats is None):
        return True
    if rows is None:
        # Statistics show the mean of a product of two columns, and no more.
        assert stats is not None
        columns = [j for name in powers.elements() for j in terms[name]]
        if len(columns) != 2:
            return True
        mean = (
            stats.cross_products[columns[0], columns[1]] / stats.weight + stats.mean[columns].prod()
        )
        return bool(np.isclose(stats.mean[terms[child][0]], mean, 1e-6, 1e-9))
    X = rows.X[: rows.n : -(-rows.n // CHECKED_ROWS)]
    X = X.toarray() if hasattr(X, "toarray") else X
    X = (X - X.mean(axis=0)) / X.std(axis=0).clip(min=1e-300)
    factors = [np.column_stack([np.ones(len(X)), X[:, terms[name]]]) for name in powers.elements()]
    products = reduce(lambda a, b: (a[:, :, None] * b[:, None]).reshape(len(X), -1), factors)
    own = X[:, terms[child]]
    return bool(((own - products @ np.linalg.lstsq(products, own)[0]) ** 2).mean() < 1e-8)
