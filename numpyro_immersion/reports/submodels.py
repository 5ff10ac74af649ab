"""How few terms will do: a forward search, validated by leaving rows out."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import logsumexp, softmax

from ..design.labels import row_labels
from ..design.limits import check_entries
from ..design.statistics import fold_labels
from ..design.tables import TableLike
from ..errors import caution, listing
from ..families import Law
from ..immersion.evidence import Evidence, gather_evidence
from ..immersion.forward import Searches
from ..immersion.loss import values
from ..immersion.projection import widening
from ..immersion.settings import Settings
from ..immersion.structure import read_structure
from ..models.refitting import own_sampler, with_draws
from ..penalties import PrunedLasso
from ..read import Reading, Request, read
from ..regression import Regression, Rows
from ..threads import batches, blas_for, map_on_cores
from ..traces.containers import Trace
from ..traces.elpd import largest_good_k, smoothed_weights
from ..traces.layout import by_draw, spread_draws
from .table import Table

# With more rows than this, several share a search, which then leaves them all out.
MOST_SEARCHES, MOST_EXACT_SEARCHES = 1000, 200
MOST_REFITS, USUAL_SIZE = 10, 20
SEARCH_ENTRIES, SCORE_ENTRIES = 2**23, 2**16


class _Path(NamedTuple):
    """The search on all of a fit's rows."""

    terms: list[int]
    widening: list[np.ndarray]  # of the dispersion, for each size and draw


def submodels(
    trace: Trace,
    X: TableLike = None,
    *,
    max_size: int | None = None,
    keep: str | Sequence[str | int] | None = None,
    groups: Any = None,
    heredity: bool = True,
    validate: bool = True,
    refit: Callable[[np.ndarray], Trace] | None = None,
    folds: int | TableLike = None,
    draws: int = 1000,
    seed: int | None = 0,
    **arguments: Any,
) -> pd.DataFrame:
    """How few predictors will do, and what is lost?

    A forward search over terms gives a submodel of each size. The draws are projected onto it, and
    scored by leave-one-out cross-validation. The search is repeated without each row, so that it
    cannot flatter itself. `immerse(trace, X, terms=...)` gives any of the submodels as a result.

    Parameters
    ----------
    trace, X, arguments
        The dense trace, with whatever `immerse` would need to read it, such as `model=`.
    max_size
        The most terms to add. By default 20, or twice as many as are clearly needed if that is more.
    keep, groups, heredity
        As in `immerse`. Size 0 has the terms in `keep`.
    validate
        Whether to repeat the search. Without that, the scores of small sizes are too high.
    refit
        A function from a mask of the rows to keep to a dense trace fitted to them. It serves the
        rows whose importance weights are unreliable, in at most ten calls. The library's own
        samplers need none. Without it, such rows are named and left out of the scores.
    folds, seed
        For K-fold cross-validation of all rows by `refit`: the number of folds, or each row's.
    draws
        The most draws that are scored.

    Returns
    -------
    DataFrame
        A row for each size from 0, with

        - `term`: the one added
        - `elpd`: the expected log predictive density, summed over the rows
        - `elpd_diff`, `se_diff`: its difference from the dense model's, and the standard error
        - `stability`: the share of the repeated searches that have this term by this size
        - `suggested`: true for the smallest size within one standard error of the dense model

    References
    ----------
    Piironen, Paasiniemi and Vehtari (2020), Electronic Journal of Statistics 14, 2155-2197.

    Examples
    --------
    >>> X, y = ni.datasets.diabetes()
    >>> table = ni.submodels(ni.sample_conjugate(X, y), X)
    >>> list(table["term"][1:3])
    ['bmi', 'ltg']
    """
    for name, value, least in (
        ("max_size", 0 if max_size is None else max_size, 0),
        ("draws", draws, 100),
    ):
        if not isinstance(value, int | np.integer) or value < least:
            raise ValueError(f"{name} must be a whole number of at least {least}; got {value!r}.")
    reading = read(trace, Request(X, **arguments))
    regression, rows, model = reading.regressions[0], reading.regressions[0].rows, reading.model
    if len(reading.regressions) > 1:
        raise ValueError("The trace has several coefficient vectors. Search one of them at a time.")
    if model is None or rows is None or not regression.has_response:
        raise ValueError(
            "Scoring needs y, the rows of X and the likelihood. Pass X, or the fitted model as model=."
        )
    settings = Settings(PrunedLasso(), read_structure(reading, keep, groups, None, heredity))
    refit, own = (
        refit or own_sampler(reading),
        np.arange(rows.n) if rows.positions is None else rows.positions[0],
    )
    if folds is not None and refit is None:
        raise ValueError("K-fold cross-validation fits the model again. Pass refit=.")
    total = rows.n if rows.positions is None else rows.positions[1]
    some = spread_draws(reading.posterior, draws)
    check_entries(len(some), rows.X.shape[0], "rows")

    with blas_for(regression.beta.shape[1]):
        evidence = _evidence(reading, regression, settings)
        path = _search(regression, evidence, some, max_size)
        law = _law(reading, some, own)
        log_likelihood = law.log_likelihood()
        is_flat = evidence.loss.coordinates.scaling.wide and own_sampler(reading) is not None
        if folds is None and not is_flat:
            log_weights, pareto_k = smoothed_weights(log_likelihood)
            refitted = np.flatnonzero(~(pareto_k <= largest_good_k(len(some))))
            labels = np.arange(len(refitted)) % MOST_REFITS
        else:
            log_weights, refitted = np.zeros(log_likelihood.shape), np.arange(rows.n)
            labels = fold_labels(
                MOST_REFITS if folds is None else folds, total, seed, row_labels(X)
            )[own]
        scores, dense = np.full((len(path.terms) + 1, rows.n), np.nan), np.full(rows.n, np.nan)
        orders = np.full((rows.n, len(path.terms)), -1)
        if (weighted := np.setdiff1d(np.arange(rows.n), refitted)).size:
            weights = softmax(log_weights[:, weighted], axis=0)
            dense[weighted] = logsumexp(log_likelihood[:, weighted], axis=0, b=weights)
            scores[:, weighted], orders[weighted] = _score(
                regression,
                evidence,
                path,
                some,
                rows.take(weighted),
                law.take(weighted),
                weights,
                validate,
            )
        for label in np.unique(labels) if refit else []:
            tested = refitted[labels == label]
            mask = ~np.isin(np.arange(total), own[tested])
            again = with_draws(reading, refit(mask))  # type: ignore[misc]
            training, kept = (
                again.regressions[0].take(np.flatnonzero(mask[own])),
                spread_draws(again.posterior, draws),
            )
            fitted, new = _evidence(again, training, settings), _law(again, kept, own[tested])
            weights = np.full((len(kept), len(tested)), 1 / len(kept))
            dense[tested] = logsumexp(new.log_likelihood(), axis=0, b=weights)
            other = _search(training, fitted, kept, len(path.terms))
            scores[:, tested] = _score(
                training, fitted, other, kept, rows.take(tested), new, weights, False
            )[0]
            orders[tested] = _translate(other.terms, fitted, evidence, len(path.terms))
    names = _term_names(reading, evidence)
    return _tabulate(
        [names[term] for term in path.terms],
        path,
        scores,
        dense,
        orders if validate else None,
        own,
        is_flat,
    )


def _evidence(reading: Reading, regression: Regression, settings: Settings) -> Evidence:
    followers = by_draw(reading.posterior, [])
    return gather_evidence(regression, settings, None, followers, calibrate=False)


def _law(reading: Reading, draws: np.ndarray, rows: np.ndarray) -> Law:
    assert reading.model is not None and reading.regressions[0].rows is not None
    law = reading.model.law(reading.posterior, draws).take(rows)
    own = reading.regressions[0].rows
    return (
        law
        if law.y is not None
        else law.with_response(
            own.y[rows if own.positions is None else np.searchsorted(own.positions[0], rows)]
        )
    )  # type: ignore[index]


def _points(regression: Regression, evidence: Evidence, draws: np.ndarray) -> np.ndarray:
    coordinates = evidence.loss.coordinates
    return coordinates.inward(regression.beta[draws], coordinates.regression.free[draws])


def _search(
    regression: Regression, evidence: Evidence, draws: np.ndarray, max_size: int | None
) -> _Path:
    loss, dense = evidence.loss, _points(regression, evidence, draws)
    search, size, scaling = (
        Searches(loss, loss.mean[None]),
        loss.coordinates.size,
        loss.coordinates.scaling,
    )
    most = min(
        search.open_terms,
        scaling.n // 2 if scaling.wide else size,
        size if max_size is None else max_size,
    )
    needs_noise = bool(regression.family and regression.family.dispersion)
    problem = loss.problem(dense, 0.0, draws) if needs_noise else None
    path, needed, before = _Path([], []), 0, np.inf
    while True:
        moved = (dense[:, :size] - loss.mean[:size]) @ search.images[0].T @ search.basis[0]
        points = search.points + np.hstack([moved, dense[:, size:] - loss.mean[size:]])
        factor = np.ones(len(draws))
        if problem is not None:
            beta, beside = scaling.outward(points[:, :size]), (points - dense)[:, size:]
            factor = widening(regression, evidence, draws, beta, beside, values(problem, points))
        path.widening.append(factor[:, None])
        lost = values(search.problem, search.points)[0] / (loss.noise or 1) ** 2
        needed, before = len(path.terms) if before - lost > 2 * np.log(size) else needed, lost
        if len(path.terms) >= min(most, max(USUAL_SIZE, 2 * needed) if max_size is None else most):
            return path
        path.terms.append(int(search.step()[0]))


def _score(
    regression: Regression,
    evidence: Evidence,
    path: _Path,
    draws: np.ndarray,
    rows: Rows,
    law: Law,
    weights: np.ndarray,
    validate: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's log predictive density at each size, and the terms of its own search."""
    loss, dense = evidence.loss, _points(regression, evidence, draws)
    size, coordinates = loss.coordinates.size, loss.coordinates
    assert evidence.follow is not None
    others = sparse.hstack(
        [sparse.csr_array(rows.free), *(effect.design for effect in rows.effects)], "csr"
    )
    # How the linear predictor changes with the coefficients, once all else has followed them.
    followed = rows.X + others[:, : evidence.follow.shape[1]] @ evidence.follow.T
    design = coordinates.scaling.columns_inward(np.asarray(followed)).reshape(
        rows.columns, rows.n, size
    )
    free = rows.free.reshape(rows.columns, rows.n, -1)
    count = min(rows.n, MOST_EXACT_SEARCHES if loss.is_exact else MOST_SEARCHES) if validate else 1
    owner, targets = np.arange(rows.n) % count, np.tile(loss.mean, (count, 1))
    if validate:
        np.add.at(targets, owner, weights.T @ dense - dense.mean(axis=0))
    scores, orders = (
        np.empty((len(path.widening), rows.n)),
        np.empty((rows.n, len(path.terms)), int),
    )
    deviations, log_weights = dense[:, :size] - loss.mean[:size], np.log(weights.clip(min=1e-300))
    for part in batches(count, SEARCH_ENTRIES // (size * max(len(path.terms), 16))):
        search, tested = (
            Searches(loss, targets[part]),
            np.flatnonzero((owner >= part.start) & (owner < part.stop)),
        )
        own, x, slopes, seen = owner[tested] - part.start, design[:, tested], -design[:, tested], 0
        runs = [
            (run, law.take(tested[run]), log_weights[:, tested[run]])
            for run in batches(len(tested), SCORE_ENTRIES // len(draws))
        ]
        for step, factor in enumerate(path.widening):
            if step:
                orders[tested, step - 1] = search.step()[own] if search.open_terms else -1
            for vector, image in zip(
                *(a[:, seen:].swapaxes(0, 1) for a in (search.basis, search.images))
            ):
                slopes += (x * vector[own]).sum(axis=-1, keepdims=True) * image[own]
            change, seen = (search.points - targets[part])[own], search.rank
            shift = (x * change[:, :size]).sum(axis=-1) - (
                slopes * (targets[part] - loss.mean)[own, :size]
            ).sum(axis=-1)
            if loss.is_exact:
                shift += (free[:, tested] * coordinates.free_change(change[:, size:])).sum(axis=-1)
            scores[step, tested] = np.concatenate(
                list(_densities(runs, deviations, slopes, shift, factor))
            )
    return scores, orders


def _densities(
    runs: list[tuple[slice, Law, np.ndarray]],
    deviations: np.ndarray,
    slopes: np.ndarray,
    shift: np.ndarray,
    factor: np.ndarray,
) -> Iterator[np.ndarray]:
    """A submodel's linear predictor is the dense one, plus a shift, plus slopes times the draw."""

    def density(item: tuple[slice, Law, np.ndarray]) -> np.ndarray:
        run, law, log_weights = item
        eta = deviations @ slopes[:, run].mT + shift[:, None, run] + law.eta
        terms = law._replace(eta=eta).widened(factor).log_likelihood() + log_weights
        top = terms.max(axis=0)
        return top + np.log(np.exp(terms - top).sum(axis=0))

    yield from map_on_cores(density, runs)


def _term_names(reading: Reading, evidence: Evidence) -> list[str]:
    """Terms that enter together are joined by a plus sign."""
    scaling, membership = evidence.loss.coordinates.scaling, evidence.loss.geometry.membership
    terms = np.array(reading.specification.terms, object)
    if (
        reading.specification.layout.block_dim is None
        and len(set(terms)) < len(terms)
        and evidence.loss.geometry.groups is None
    ):
        terms = np.array(reading.specification.coding.names, object)
    return [
        " + ".join(dict.fromkeys(terms[scaling.support(membership == term)]))
        for term in range(membership.max() + 1)
    ]


def _translate(terms: list[int], source: Evidence, target: Evidence, length: int) -> np.ndarray:
    """Terms of a fit to fewer rows, where some columns may be constant, as those of the whole."""
    first, second = (evidence.loss for evidence in (source, target))
    columns = [
        first.coordinates.scaling.support(first.geometry.membership == term) for term in terms
    ]
    found = [
        second.geometry.membership[second.coordinates.scaling.by_slot(own).argmax()]
        for own in columns
    ]
    return np.array(found + [-1] * (length - len(found)))


def _tabulate(
    names: list[str],
    path: _Path,
    scores: np.ndarray,
    dense: np.ndarray,
    orders: np.ndarray | None,
    rows: np.ndarray,
    is_flat: bool,
) -> pd.DataFrame:
    scored = ~np.isnan(dense)
    remedy = "Pass refit= to score them, with folds= for K-fold cross-validation."
    if scored.mean() < 0.5:
        raise ValueError(
            f"Importance sampling is unreliable for {(~scored).sum()} of the {len(rows)} rows. {remedy}"
        )
    scores, dense, baseline = scores[:, scored], dense[scored], "the dense model"
    if is_flat:
        # With more predictors than rows, dense draws predict new rows from their prior alone.
        dense, baseline = scores[scores.sum(axis=1).argmax()], "the best submodel"
    differences = scores - dense
    gaps, errors = (
        differences.sum(axis=1),
        np.sqrt(differences.shape[1] * differences.var(axis=1, ddof=1)),
    )
    # A submodel with every term is the dense model, but for rounding.
    close = gaps + errors >= -1e-6 * abs(dense.sum())
    suggested = int(close.argmax()) if close.any() else len(gaps) - 1
    stability = [np.nan] * len(gaps)
    if orders is not None:
        stability[1:] = [
            (orders[scored, : k + 1] == term).any(axis=1).mean()
            for k, term in enumerate(path.terms)
        ]
    columns = {
        "term": pd.Series([None, *names], dtype=object),
        "elpd": scores.sum(axis=1),
        "elpd_diff": gaps,
        "se_diff": errors,
        "stability": stability,
        "suggested": np.arange(len(gaps)) == suggested,
    }
    table = Table(columns).rename_axis("size")
    lines = [
        f"Size {suggested} is the smallest within one standard error of {baseline}, whose elpd is {dense.sum():.1f}."
        if close.any()
        else f"No size is within one standard error of {baseline}, whose elpd is {dense.sum():.1f}. Raise max_size.",
        "The search is validated."
        if orders is not None
        else "The search is not validated, so small sizes are flattered.",
    ]
    if not scored.all():
        lines.append(
            f"The scores leave out {(~scored).sum()} rows whose importance weights are unreliable, at the positions {listing(rows[~scored])}. {remedy}"
        )
        caution(lines[-1])
    table.attrs = {
        "dense_elpd": float(dense.sum()),
        "baseline": baseline,
        "unscored_rows": rows[~scored].tolist(),
        "caption": "\n".join(lines),
    }
    return table
