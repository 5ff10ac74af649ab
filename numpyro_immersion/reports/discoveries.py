"""Terms, or small sets of correlated ones, that hold a real effect, at a false discovery rate."""

import numpy as np
import pandas as pd
from scipy import linalg, special
from scipy.cluster.hierarchy import linkage

from ..design.scaling import Options, Scaling
from ..reference.wide import orthogonalise, sparse_pilot
from ..result import Result
from ..threads import batches
from ..traces.containers import Trace
from .table import Table

# Terms may be reported together when all their correlations pass this.
LEAST_CORRELATION = 0.5
MOST_TERMS = 20_000


def discoveries(result: Trace, fdr: float = 0.1) -> pd.DataFrame:
    """Which findings can be stated with an error rate?

    Each row is a term, or a set of correlated terms, of which at least one has an effect in the
    full model. On average, at most a share `fdr` of the rows are wrong. The tests use the result's
    reference, so they depend on neither the prior nor the map.

    Returns
    -------
    DataFrame
        The smallest sets that can be stated, surest first: `terms`, a tuple of names, and the
        `p_value` of their all being zero.

    References
    ----------
    Katsevich, Sabatti and Bogomolov (2023), JASA 118, 165-176.

    Examples
    --------
    >>> X, y = ni.datasets.diabetes()
    >>> found = ni.discoveries(ni.immerse(ni.sample_conjugate(X, y), X))
    >>> ("bmi",) in list(found["terms"])
    True
    """
    if not 0 < fdr < 1:
        raise ValueError(f"fdr must be between 0 and 1, as in 0.1; got {fdr}.")
    reader = Result(result)
    if not reader.references:
        raise ValueError(
            "An error rate needs a reference from the data and the likelihood, and this result has "
            "none. Call immerse with X and y, or with the fitted model as model=."
        )
    names = np.array(reader.terms(reader.layout.names), object)
    sets: list[tuple[str, ...]] = []
    parents: list[int] = []
    p_values = []
    for k, (stats, block) in enumerate(zip(reader.statistics(), reader.settings["blocks"])):
        # Each column stands alone here, whatever the map's groups were.
        scaling = Scaling(stats, Options(block["centre"], absorbed=block["absorbed"]))
        tested = np.flatnonzero(~scaling.constant)
        codes, terms = pd.factorize(names[reader.entries[k, tested]])
        clusters, above = _clusters(scaling, tested, codes)
        members = np.split(
            tested[np.argsort(codes, kind="stable")], np.bincount(codes).cumsum()[:-1]
        )
        columns = [np.concatenate([members[term] for term in cluster]) for cluster in clusters]
        own = reader.references[k].p_values(columns[: len(terms) if scaling.wide else None])
        p_values += [own, _wide_p_values(scaling, columns[len(own) :])]
        parents += [parent + len(sets) * (parent >= 0) for parent in above]
        sets += [tuple(terms[cluster]) for cluster in clusters]
    p = np.nan_to_num(np.concatenate(p_values), nan=1)
    found = _focused_rejections(p, 1 / np.array(list(map(len, sets))), parents, fdr)
    found = found[np.argsort(p[found], kind="stable")]
    table = Table({"terms": pd.Series([sets[j] for j in found], dtype=object), "p_value": p[found]})
    table.attrs = {
        "fdr": fdr,
        "caption": f"Each row holds at least one real effect, at a false discovery rate of {fdr:g}. The tests use {reader.references[0].kind}.",
    }
    return table


def _clusters(
    scaling: Scaling, columns: np.ndarray, codes: np.ndarray
) -> tuple[list[np.ndarray], list[int]]:
    """Each term, then the clusters of complete linkage; and the cluster above each, or -1."""
    count = codes.max() + 1
    if count > MOST_TERMS:
        raise ValueError(
            f"{count:,} terms is past the limit of {MOST_TERMS:,} for clustering. Screen them first."
        )
    clusters, parents = list(np.arange(count)[:, None]), [-1] * count
    if count == 1:
        return clusters, parents
    order, starts = columns[np.argsort(codes, kind="stable")], np.r_[0, np.bincount(codes).cumsum()]
    geometry, spread = scaling.unscaled()[0], scaling.spread[order]
    matrix = geometry.matrix[:, order] / spread
    distances, filled = np.empty(count * (count - 1) // 2), 0
    for part in batches(count, 2**21 // len(order)):
        rows = slice(starts[part.start], starts[part.stop])
        correlations = abs(
            matrix[:, rows].T @ matrix
            if geometry.factored
            else matrix[order[rows]] / spread[rows, None]
        )
        if count < len(order):
            # Two terms are as close as their closest columns.
            correlations = np.maximum.reduceat(correlations, starts[:-1], axis=1)
            correlations = np.maximum.reduceat(
                correlations, starts[part] - starts[part.start], axis=0
            )
        upper = correlations[np.arange(count) > np.arange(part.start, part.stop)[:, None]]
        distances[filled : filled + len(upper)], filled = (
            (1 - upper).clip(min=0),
            filled + len(upper),
        )
    for first, second, height, _ in linkage(distances, "complete"):
        if height >= 1 - LEAST_CORRELATION:
            break
        parents[int(first)] = parents[int(second)] = len(clusters)
        clusters.append(np.sort(np.r_[clusters[int(first)], clusters[int(second)]]))
        parents.append(-1)
    return clusters, parents


def _wide_p_values(scaling: Scaling, sets: list[np.ndarray]) -> np.ndarray:
    """A cluster's first principal component is tested, with its controls chosen outside it."""
    if not sets:
        return np.empty(0)
    root, pilot, p = scaling.geometry.matrix, sparse_pilot(scaling), len(scaling.constant)
    members = [
        np.flatnonzero(scaling.by_slot(np.bincount(columns, minlength=p))) for columns in sets
    ]
    targets = np.array([linalg.svd(root[:, own], full_matrices=False)[0][:, 0] for own in members])
    rest = orthogonalise(root, pilot, targets, members)
    lengths = np.linalg.norm(rest, axis=1) * pilot.sigma / np.sqrt(scaling.n)
    z = np.divide(rest @ scaling.response_root, lengths, out=np.zeros(len(sets)), where=lengths > 0)
    return 2 * special.stdtr(pilot.df, -abs(z))


def _focused_rejections(
    p_values: np.ndarray, weights: np.ndarray, parents: list[int], fdr: float
) -> np.ndarray:
    """The smallest rejected sets, at the largest threshold whose estimated false share is low enough.

    A set is rejected at the threshold t if its p-value is at most t times its weight.
    """
    own = p_values / weights
    # A set is reported from its own threshold on, until one of the sets within it is rejected.
    within = np.full(len(own), np.inf)
    for child, parent in enumerate(parents):
        if parent >= 0:
            within[parent] = min(within[parent], own[child], within[child])
    ever = own < within
    thresholds = np.sort(own)
    reported = np.searchsorted(np.sort(own[ever]), thresholds, "right") - np.searchsorted(
        np.sort(within[ever]), thresholds, "right"
    )
    threshold = thresholds[thresholds * weights.sum() <= fdr * reported].max(initial=-1)
    return np.flatnonzero((own <= threshold) & (within > threshold))
