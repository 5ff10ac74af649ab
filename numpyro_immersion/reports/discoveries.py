"""Terms, or small sets of correlated ones, that hold a real effect, at a false discovery rate."""

import numpy as np
import pandas as pd
from scipy import linalg, special
from scipy.cluster.hierarchy import linkage

from ..design.scaling import Options, Scaling
from ..reference import Reference
from ..reference.wide import orthogonalise, sparse_pilot
from ..result import Result
from ..threads import batches
from ..traces.containers import Trace
from .captions import why_no_reference
from .table import Table

# Terms may be reported together when all their correlations pass this.
LEAST_CORRELATION = 0.5
MOST_TERMS = 20_000


def discoveries(result: Trace, fdr: float = 0.1) -> pd.DataFrame:
    """Which findings can be stated with an error rate?

    Each row is a term, or a set of correlated terms, of which at least one has an effect in the
    full model. On average, at most a share `fdr` of the rows are wrong. The tests use the result's
    reference, so they depend on neither the prior nor the map.

    Parameters
    ----------
    result
        A result of `immerse`.
    fdr
        The false discovery rate.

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
            f"none, since {why_no_reference(reader)}. Use inclusion_probabilities or submodels, or "
            "give immerse what it lacked."
        )
    names = np.array(reader.terms(reader.layout.names), object)
    sets: list[tuple[str, ...]] = []
    parents: list[int] = []
    p_values: list[float] = []
    for k, (stats, block) in enumerate(zip(reader.statistics(), reader.settings["blocks"])):
        # Each column stands alone here, whatever the map's groups were.
        scaling = Scaling(stats, Options(block["centre"], absorbed=block["absorbed"]))
        tested = np.flatnonzero(~scaling.constant)
        codes, terms = pd.factorize(names[reader.entries[k, tested]])
        members = np.split(tested[codes.argsort(kind="stable")], np.bincount(codes).cumsum()[:-1])
        clusters, above = _clusters(scaling, members)
        columns = [np.concatenate([members[term] for term in cluster]) for cluster in clusters]
        reference = reader.references[k]
        p_values += [*reference.p_values(members)]
        test = _wide_p_values if scaling.wide else _p_values
        p_values += [*test(scaling, reference, columns[len(members) :])]
        parents += [parent + len(sets) if parent >= 0 else -1 for parent in above]
        sets += [tuple(terms[cluster]) for cluster in clusters]
    # What the data do not identify cannot be discovered.
    p = np.nan_to_num(p_values, nan=1)
    found = _focused_rejections(p, 1 / np.array(list(map(len, sets))), parents, fdr)
    found = found[p[found].argsort(kind="stable")]
    table = Table({"terms": pd.Series([sets[j] for j in found], dtype=object), "p_value": p[found]})
    claim = "Each row holds at least one real effect," if len(found) else "Nothing can be stated"
    caption = f"{claim} at a false discovery rate of {fdr:g}."
    table.attrs = {"fdr": fdr, "caption": f"{caption}\nThe tests use {reader.references[0].kind}."}
    return table


def _clusters(scaling: Scaling, members: list[np.ndarray]) -> tuple[list[np.ndarray], list[int]]:
    """Each term, then the clusters of complete linkage; and the cluster above each, or -1."""
    count = len(members)
    if count > MOST_TERMS:
        raise ValueError(
            f"{count:,} terms is past the limit of {MOST_TERMS:,} for clustering. Screen them "
            "first, without looking at y."
        )
    clusters, parents = list(np.arange(count)[:, None]), [-1] * count
    merges = linkage(_distances(scaling, members), "complete") if count > 1 else []
    for first, second, height, _ in merges:
        if height >= 1 - LEAST_CORRELATION:
            break
        parents[int(first)] = parents[int(second)] = len(clusters)
        clusters.append(np.sort(np.r_[clusters[int(first)], clusters[int(second)]]))
        parents.append(-1)
    return clusters, parents


def _distances(scaling: Scaling, members: list[np.ndarray]) -> np.ndarray:
    """For each pair of terms, one less the largest correlation between their columns."""
    count, order = len(members), np.concatenate(members)
    starts = np.cumsum([0, *map(len, members)])
    geometry, spread = scaling.unscaled()[0], scaling.spread[order]
    matrix = geometry.matrix[:, order] / spread
    distances, filled = np.empty(count * (count - 1) // 2), 0
    for part in batches(count, 2**21 // len(order)):
        rows = slice(starts[part.start], starts[part.stop])
        if geometry.factored:
            correlations = abs(matrix[:, rows].T @ matrix)
        else:
            correlations = abs(matrix[order[rows]] / spread[rows, None])
        if count < len(order):
            correlations = np.maximum.reduceat(correlations, starts[:-1], axis=1)
            correlations = np.maximum.reduceat(correlations, starts[part] - rows.start, axis=0)
        upper = correlations[np.arange(count) > np.arange(part.start, part.stop)[:, None]]
        distances[filled : filled + len(upper)] = (1 - upper).clip(min=0)
        filled += len(upper)
    return distances


def _p_values(scaling: Scaling, reference: Reference, sets: list[np.ndarray]) -> np.ndarray:
    """The better of two tests, with Bonferroni's factor: of all the columns, and of one direction.

    An effect of one of several near-copies shows almost wholly in their first principal component.
    """
    p_values, gram = reference.p_values(sets), scaling.unscaled()[0]
    for k, own in enumerate(sets):
        if (part := reference.take(own)).identified.all():
            spread = scaling.spread[own]
            component = np.linalg.eigh(gram.submatrices(own) / spread / spread[:, None])[1][:, -1]
            root = part.model_root * spread
            weights = np.linalg.lstsq(root.T @ root, component)[0] * spread
            (along,) = part.combine(weights[None]).p_values([np.arange(1)])
            p_values[k] = min(2 * np.fmin(p_values[k], along), 1)
    return p_values


def _wide_p_values(scaling: Scaling, reference: Reference, sets: list[np.ndarray]) -> np.ndarray:
    """A cluster's first principal component is tested, with its controls chosen outside it.

    The statistics know nothing of unequal noise or of clustered rows, so the variance grows as its
    members' do in the reference.
    """
    if not sets:
        return np.empty(0)
    root, pilot, p = scaling.geometry.matrix, sparse_pilot(scaling), len(scaling.constant)
    members = [np.flatnonzero(scaling.by_slot(np.bincount(own, minlength=p))) for own in sets]
    targets = np.array([linalg.svd(root[:, own], full_matrices=False)[0][:, 0] for own in members])
    rest, ratios = orthogonalise(root, pilot, targets, members), reference.variance_ratios()
    inflation = np.array([max(ratios[own].mean(), 1) for own in sets])
    errors = np.linalg.norm(rest, axis=1) * pilot.sigma * np.sqrt(inflation / scaling.n)
    z = np.divide(rest @ scaling.response_root, errors, out=np.zeros(len(sets)), where=errors > 0)
    return 2 * special.stdtr(pilot.df, -abs(z))


def _focused_rejections(
    p_values: np.ndarray, weights: np.ndarray, parents: list[int], fdr: float
) -> np.ndarray:
    """The smallest rejected sets, at the largest threshold whose false share looks low enough.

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
    entered, replaced = (np.sort(a[ever]).searchsorted(thresholds, "right") for a in (own, within))
    reported = entered - replaced
    threshold = thresholds[thresholds * weights.sum() <= fdr * reported].max(initial=-1)
    return np.flatnonzero((own <= threshold) & (within > threshold))
