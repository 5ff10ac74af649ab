"""Find the coefficients in a posterior, and pair them with the columns of X."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr

from ..design.coding import Coding
from ..design.labels import is_numbering
from ..design.statistics import SufficientStats
from ..design.tables import TableLike, as_floats, as_frame, infer_coding
from ..errors import listing
from ..traces.layout import Layout, coordinate, is_labelled, labels, own_dims

COEFFICIENT_NAMES = {"beta", "betas", "b", "coef", "coefs", "coefficients", "slopes", "theta", "w"}
INTERCEPT_NAMES = (
    "intercept",
    "const",
    "beta0",
    "beta_0",
    "b0",
    "b_0",
    "b_intercept",
    "alpha",
    "a",
)


class Match(NamedTuple):
    layout: Layout
    coding: Coding  # X's columns, in the order of the coefficients
    terms: list[str]  # for each column, the name of the term that it belongs to


def find_variable(
    posterior: xr.Dataset, usual_names: Sequence[str], taken: Sequence[str], block_dim: str | None
) -> str | None:
    """The first of the usual names that the posterior has as a scalar, or as one for each block."""
    free = {name.lower(): name for name in scalar_names(posterior, block_dim) if name not in taken}
    return next((free[name] for name in usual_names if name in free), None)


def scalar_names(posterior: xr.Dataset, block_dim: str | None = None) -> list[str]:
    blocks = posterior.sizes[block_dim] if block_dim else 1
    return [
        str(name)
        for name in posterior.data_vars
        if all(
            posterior.sizes[dim] == 1
            or dim == block_dim
            or (posterior.sizes[dim] == blocks and not is_labelled(posterior, dim))
            for dim in own_dims(posterior, str(name))
        )
    ]


def match_design(
    posterior: xr.Dataset,
    X: TableLike,
    coefficients: str | Sequence[str] | None,
    intercept: str | bool | None,
    stored: Coding | None = None,
) -> tuple[Match, TableLike, list[str]]:
    """Pair the coefficients with X, less a column of ones that a separate intercept stands for.

    Returns the match, that X, and the names of its columns in the user's order.
    """

    def attempt(coding: Coding, order: list[str]) -> tuple[Match, TableLike, list[str]]:
        return match_coefficients(posterior, coding, coefficients, intercept), X, order

    if isinstance(X, SufficientStats):
        return attempt(X.coding, X.coding.sources)
    frame = as_frame(X)
    if frame is not None:
        X = X if hasattr(X, "iloc") or hasattr(X, "dims") else frame
        if stored is not None and stored.named and set(stored.sources) <= set(frame):
            return attempt(stored, list(frame.columns))
        # A column that names each row's coefficient vector is not a predictor.
        indexes = [d for name in posterior for d in own_dims(posterior, str(name)) if d in frame]
        coding = infer_coding(frame.drop(columns=indexes), first_level=True)
    else:
        coding = infer_coding(X)
    try:
        return attempt(coding, coding.sources if frame is None else list(frame.columns))
    except ValueError:
        values = as_floats(X, "X") if frame is None else frame
        ones = np.asarray((values == 1).all(axis=0))
        if values.ndim != 2 or ones.sum() != 1:
            raise
    X = values[:, ~ones] if frame is None else frame.loc[:, ~ones]
    coding = infer_coding(X, first_level=True)
    return attempt(coding, coding.sources)


def match_labels(posterior: xr.Dataset, names: Sequence[str], intercept: str | None) -> Match:
    """Columns named after the coefficients themselves, where there is no X."""
    entries, dims = labels(posterior, names), own_dims(posterior, names[0])
    if len(names) == 1 and len(dims) == 1:
        entries = coordinate(posterior, dims[0])
    named = not is_numbering(entries)
    # Bambi gives a factor one variable, with a dimension of its own name.
    factors = [name for name in names if own_dims(posterior, name) == [f"{name}_dim"]]
    owners = [name for name in names for _ in labels(posterior, [name])]
    terms = [o if o in factors else e for o, e in zip(owners, entries)]
    terms = list(map(_without_level, terms)) if len(names) == 1 == len(dims) else terms
    return Match(Layout(tuple(names), intercept), Coding.numeric(entries, named), terms)


def require_variables(posterior: xr.Dataset, names: Sequence[str]) -> None:
    for name in names:
        if name not in posterior.data_vars:
            raise ValueError(f"The posterior has no {name!r}; it has {listing(posterior, 20)}.")
    if len(set(names)) < len(names):
        raise ValueError("coefficients= or intercept= names a variable twice. List each once.")


def _without_level(column: str) -> str:
    """Formula libraries write a factor's columns as race[white]."""
    return re.sub(r"\[[^\]]*[^\]\d][^\]]*\]", "", column)


def match_coefficients(
    posterior: xr.Dataset,
    coding: Coding,
    coefficients: str | Sequence[str] | None,
    intercept: str | bool | None,
) -> Match:
    names = [coefficients] if isinstance(coefficients, str) else list(coefficients or [])
    require_variables(posterior, [*names, *([intercept] if isinstance(intercept, str) else [])])
    likely_intercept = intercept if isinstance(intercept, str) else None
    if intercept in (None, True):
        predictors = [name for name in coding.names if name.lower() not in INTERCEPT_NAMES[:2]]
        likely_intercept = find_variable(posterior, INTERCEPT_NAMES, names + predictors, None)
    names = names or _search(posterior, coding, likely_intercept)
    if len(names) == 1 and own_dims(posterior, names[0]):
        match = _match_vector(posterior, names[0], coding)
    else:
        match = _match_by_name(posterior, names, coding) or _match_in_order(
            posterior, names, coding
        )
    block_dim = match.layout.block_dim
    if intercept in (None, True):
        intercept = find_variable(posterior, INTERCEPT_NAMES, names, block_dim)
    elif intercept and intercept not in scalar_names(posterior, block_dim):
        raise ValueError(
            f"The intercept {intercept!r} must be a scalar, or have one value for each coefficient "
            "vector. Other varying intercepts pass through untouched: leave intercept= out."
        )
    found = intercept if isinstance(intercept, str) else None
    return match._replace(layout=Layout(tuple(names), found, block_dim))


def _search(posterior: xr.Dataset, coding: Coding, intercept: str | None) -> list[str]:
    variables = [str(name) for name in posterior.data_vars if name != intercept]
    fitting = [name for name in variables if _feature_dims(posterior, name, coding)]
    usual = [name for name in fitting if name.lower() in COEFFICIENT_NAMES]
    if len(usual) == 1:
        return usual
    if coding.named and (named := _named_after_columns(posterior, variables, coding)):
        return named
    if len(fitting) == 1:
        return fitting
    if fitting:
        raise ValueError(
            f"Several variables could be the coefficients: {listing(fitting)}. Name the right one "
            "with coefficients=."
        )
    usual = [name for name in variables if name.lower() in COEFFICIENT_NAMES]
    if len(usual) == 1:
        return usual
    shapes = {name: [posterior.sizes[d] for d in own_dims(posterior, name)] for name in variables}
    raise ValueError(
        f"No variable of the posterior fits the {len(coding.columns)} columns of X; the shapes are "
        f"{shapes}. Pass the model's own X, or list the variables in the order of its columns "
        "with coefficients=."
    )


def _feature_dims(posterior: xr.Dataset, name: str, coding: Coding) -> list[str]:
    dims = own_dims(posterior, name)
    if coding.named:
        labelled = [dim for dim in dims if is_labelled(posterior, dim)]
        if named := [dim for dim in labelled if coding.select(coordinate(posterior, dim))]:
            return named
    return [dim for dim in dims if posterior.sizes[dim] == len(coding.columns)]


def _match_vector(posterior: xr.Dataset, name: str, coding: Coding) -> Match:
    dims = own_dims(posterior, name)
    candidates = _feature_dims(posterior, name, coding) or dims[-1:]
    others = [dim for dim in dims if dim != candidates[0] and posterior.sizes[dim] > 1]
    if len(others) > 1 or (others and len(candidates) > 1):
        raise ValueError(
            f"{name!r} has the dimensions {listing(dims)}. At most one may stand beside the "
            "predictors', and it must be clear which: label that one with X's column names."
        )
    features, selected = coordinate(posterior, candidates[0]), None
    if coding.named and (is_labelled(posterior, candidates[0]) or {*features} == {*coding.names}):
        selected = coding.select(features)
        if selected is None and not all(feature.isdigit() for feature in features):
            if by_name := _match_by_name(posterior, [name], coding):
                return by_name
            missing = [feature for feature in features if not coding.select([feature])]
            raise ValueError(
                f"{name!r} has coefficients for {listing(missing)}, but X has no such columns; it "
                f"has {listing(coding.names, 20)}. Rename them, or pass an array to go by position."
            )
    if selected is None:
        _require_width(len(features), [name], coding)
        labelled = not coding.named and is_labelled(posterior, candidates[0])
        selected = Coding.numeric(features) if labelled else coding
    terms = list(map(_without_level, selected.sources))
    return Match(Layout((name,), None, others[0] if others else None), selected, terms)


def _words(name: str) -> tuple[str, ...]:
    """What `race:smoke[white]`, `race[T.white]:smoke` and `race_white:smoke` have in common."""
    return tuple(sorted(filter(None, re.split(r"\[t\.|[\[\]:,_\s]", name.casefold()))))


def _column_lookup(coding: Coding) -> dict[tuple[str, ...], str]:
    names = {*coding.names}
    names |= {f"{source}_{level}" for source, levels in coding.levels.items() for level in levels}
    counts = Counter(map(_words, names))
    return {_words(name): name for name in names if counts[_words(name)] == 1}


def _affix_and_column(label: str, lookup: dict[tuple[str, ...], str]) -> tuple[str, str] | None:
    """Read `b_age` or `age_coef` as an affix and a column."""
    prefix, _, after = label.partition("_")
    before, _, suffix = label.rpartition("_")
    for affix, rest in ("", label), (f"{prefix}_", after), (f"_{suffix}", before):
        if _words(rest) in lookup:
            return affix, lookup[_words(rest)]
    return None


def _named_after_columns(posterior: xr.Dataset, variables: list[str], coding: Coding) -> list[str]:
    lookup = _column_lookup(coding)
    found = {name: _affix_and_column(labels(posterior, [name])[0], lookup) for name in variables}
    affixes = Counter(reading[0] for reading in found.values() if reading)
    if not affixes:
        return []
    affix = affixes.most_common(1)[0][0]
    # A variable that is named like the rest is a coefficient even if X lacks its column.
    alike = str.endswith if affix.startswith("_") else str.startswith
    names = [
        name
        for name, reading in found.items()
        if (reading and reading[0] == affix) or (affix and alike(name, affix))
    ]
    interactions = [n for n in variables if ":" in n and "|" not in n and n not in names]
    if missing := [name for name in names if not found[name]] + interactions:
        raise ValueError(
            f"X has no column for {listing(missing)}. Add the columns, pass the fitted model as "
            "model=, or list the variables that are coefficients with coefficients=."
        )
    return names


def _match_by_name(posterior: xr.Dataset, names: list[str], coding: Coding) -> Match | None:
    lookup = _column_lookup(coding) if coding.named else {}
    readings = [_affix_and_column(label, lookup) for label in labels(posterior, names)]
    columns = [reading[1] for reading in readings if reading]
    if len(set(columns)) < len(readings) or (selected := coding.select(columns)) is None:
        return None
    owners = [name for name in names for _ in labels(posterior, [name])]
    sizes = Counter(owners)
    terms = [o if sizes[o] > 1 else source for o, source in zip(owners, selected.sources)]
    terms = [re.sub(r"\[[^\]]*\]", "", term) for term in terms]
    return Match(Layout(tuple(names)), selected, terms)


def _match_in_order(posterior: xr.Dataset, names: list[str], coding: Coding) -> Match:
    entries = labels(posterior, names)
    _require_width(len(entries), names, coding)
    selected = coding if coding.named else Coding.numeric(entries, named=False)
    return Match(Layout(tuple(names)), selected, selected.sources)


def _require_width(width: int, names: list[str], coding: Coding) -> None:
    if width != len(coding.columns):
        raise ValueError(
            f"There are {width} coefficients in {listing(names)}, but X has {len(coding.columns)} "
            "columns. Pass the matrix that the model multiplied them by."
        )
