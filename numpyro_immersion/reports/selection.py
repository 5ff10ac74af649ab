"""How probable each coefficient, and each model, is."""

from collections.abc import Sequence
from itertools import compress

import numpy as np
import pandas as pd
import xarray as xr

from ..result import Result
from ..traces.containers import Trace
from .captions import check_chains, is_exact
from .table import Table


def read_by(by: str) -> bool:
    """Whether a report is by term."""
    if by not in ("coefficient", "term"):
        raise ValueError(f"by must be 'coefficient' or 'term'; got {by!r}.")
    return by == "term"


def open_result(
    result: Trace, var_names: str | Sequence[str] | None, filter_vars: str | None
) -> tuple[Result, list[str], list[str]]:
    """The result, the chosen variables, and a line for chains that disagree, with a warning."""
    reader = Result(result)
    names = reader.names(var_names, filter_vars)
    notes = [] if is_exact(reader) else check_chains(reader.dense(names), reader.labels(names))
    return reader, names, notes


def selected_terms(
    reader: Result, names: Sequence[str], *, by_term: bool = True, labelled: bool = False
) -> tuple[list[str], list[np.ndarray], np.ndarray]:
    """The terms, each one's entries, and whether it is in each draw's model, as (draws, terms)."""
    present = np.flatnonzero(reader.present(names))
    labels = reader.terms(names, labelled=labelled) if by_term else reader.labels(names)
    codes, terms = pd.factorize(np.array(labels, object)[present])
    order, ends = present[np.argsort(codes, kind="stable")], np.bincount(codes).cumsum()
    selected = reader.selected(names).reshape(-1, len(labels))[:, order]
    if len(terms) < len(order):
        selected = np.logical_or.reduceat(selected, np.r_[0, ends[:-1]], axis=1)
    return list(terms), np.split(order, ends[:-1]), selected


def inclusion_probabilities(
    result: Trace,
    *,
    by: str = "coefficient",
    var_names: str | Sequence[str] | None = None,
    filter_vars: str | None = None,
) -> xr.Dataset:
    """The share of draws in which each coefficient is not zero, with the trace's dimensions.

    With `by="term"` the dataset has one variable, `inclusion`, along `term`.

    Examples
    --------
    >>> X, y = ni.datasets.diabetes()
    >>> result = ni.immerse(ni.sample_conjugate(X, y), X)
    >>> float(ni.inclusion_probabilities(result)["beta"].sel(feature="bmi"))
    1.0
    """
    reader, names, _ = open_result(result, var_names, filter_vars)
    if not read_by(by):
        return reader.labelled(reader.selected(names).mean(axis=(0, 1)), names)
    terms, _, selected = selected_terms(reader, names)
    return xr.Dataset({"inclusion": ("term", selected.mean(axis=0))}, {"term": terms})


def model_probabilities(
    result: Trace,
    *,
    top: int | None = None,
    by: str = "term",
    var_names: str | Sequence[str] | None = None,
    filter_vars: str | None = None,
) -> pd.DataFrame:
    """The models that the draws visit, most probable first.

    A factor or a spline counts as one term, unless `by="coefficient"`.

    Returns
    -------
    DataFrame
        A data frame of the `top` models (by default all), with the columns `model` (a tuple of the
        labels of its terms), `size`, `probability` and `cumulative`.

    Examples
    --------
    >>> X, y = ni.datasets.diabetes()
    >>> models = ni.model_probabilities(ni.immerse(ni.sample_conjugate(X, y), X), top=3)
    >>> "beta[bmi]" in models["model"][0]
    True
    """
    if top is not None and top < 1:
        raise ValueError(f"top must be at least 1; got {top}.")
    reader, names, notes = open_result(result, var_names, filter_vars)
    table = visited_models(reader, names, read_by(by), top)
    table.attrs["caption"] = "\n".join(notes)
    return table


def visited_models(
    reader: Result, names: Sequence[str], by_term: bool, top: int | None = None
) -> pd.DataFrame:
    labels, _, selected = selected_terms(reader, names, by_term=by_term, labelled=True)
    packed = np.ascontiguousarray(np.packbits(selected, axis=1))
    keys = packed.view(f"V{packed.shape[1]}").ravel()
    _, first, counts = np.unique(keys, return_index=True, return_counts=True)
    sizes = selected[first].sum(axis=1)
    order = np.lexsort((first, sizes, -counts))[:top]
    return Table(
        {
            "model": [tuple(compress(labels, row)) for row in selected[first[order]].tolist()],
            "size": sizes[order],
            "probability": counts[order] / len(selected),
            "cumulative": counts[order].cumsum() / len(selected),
        }
    )
