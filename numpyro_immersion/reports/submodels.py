"""How few terms will do: a forward search, validated by leaving rows out."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import logsumexp, softmax

from ..design.labels import row_labels
from ..design.limits import check_entries
from ..design.statistics import fold_labels
from ..design.tables import TableLike
from ..errors import caution, listing
from ..immersion.settings import Settings
from ..immersion.structure import read_structure
from ..models.refitting import own_sampler, with_draws
from ..penalties import PrunedLasso
from ..read import Reading, Request, read
from ..result import FIT
from ..threads import blas_for
from ..traces.containers import Trace, unpack
from ..traces.elpd import largest_good_k, smoothed_weights
from ..traces.layout import draw_count, size
from .captions import BOOTSTRAP, check_chains
from .nested import Nested, Path
from .table import Table

type Refit = Callable[[np.ndarray], Trace]
MOST_REFITS, FEWEST_DRAWS = 10, 100
# Few rows are cheap to score, and their importance weights need the most draws.
USUAL_ENTRIES, USUAL_DRAWS = 2**19, (1000, 4000)
# Weights that all stay under this multiple of their mean need no smoothing, which is slow.
TAME = 4
REMEDY = "Pass refit= to score them, with folds= for K-fold cross-validation."


class _Scores(NamedTuple):
    """Each row's log predictive density when it is left out; NaN until it has been scored."""

    dense: np.ndarray
    by_size: np.ndarray  # (sizes, rows)
    orders: np.ndarray  # (rows, steps): the terms of the search without that row, or -1


def submodels(
    trace: Trace,
    X: TableLike = None,
    *,
    max_size: int | None = None,
    keep: str | Sequence[str | int] | None = None,
    groups: Any = None,
    heredity: bool = True,
    validate: bool = True,
    refit: Refit | None = None,
    folds: int | TableLike = None,
    draws: int | None = None,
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
        The most terms to add. By default 20, or twice as many as are clearly needed if that is
        more. With more predictors than rows, it is at most half the number of rows.
    keep, groups, heredity
        As in `immerse`. Size 0 has the terms in `keep`.
    validate
        Whether to repeat the search. Without that, the scores of small sizes are too high.
    refit
        A function from a mask of the rows to keep to a dense trace fitted to them. It serves the
        rows whose importance weights are unreliable, in at most ten calls. `sample_conjugate` and
        `sample_glm` need none. Without it, such rows are named and left out of the scores.
    folds, seed
        For K-fold cross-validation of all rows by `refit`: the number of folds, or each row's.
    draws
        The most draws that are scored. By default 4,000 for up to 130 rows, and fewer for more
        rows, down to 1,000.

    Returns
    -------
    DataFrame
        A row for each size from 0, with

        - `term`: the one added
        - `elpd`: the expected log predictive density, summed over the rows
        - `elpd_diff`, `se_diff`: its difference from the dense model's, and the standard error
        - `stability`: the share of the repeated searches that have this term by this size
        - `suggested`: true for the smallest size that is within one standard error of the dense
          model, and within two of the best submodel

    See Also
    --------
    plot_submodels, discoveries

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
    for name, value, least in ("max_size", max_size, 0), ("draws", draws, FEWEST_DRAWS):
        if value is not None and not (isinstance(value, int | np.integer) and value >= least):
            raise ValueError(f"{name} must be a whole number of at least {least}; got {value!r}.")
    reading = _read(trace, X, arguments)
    refit = refit or own_sampler(reading)
    if folds is not None and refit is None:
        raise ValueError("K-fold cross-validation fits the model again. Pass refit=.")
    settings = Settings(PrunedLasso(), read_structure(reading, keep, groups, None, heredity))
    rows = reading.regressions[0].rows
    assert rows is not None
    positions, total = rows.positions or (np.arange(rows.n), rows.n)
    draws = draws or int(np.clip(USUAL_ENTRIES // rows.n, *USUAL_DRAWS))
    check_entries(min(draws, draw_count(reading.posterior)), rows.X.shape[0], "rows")

    with blas_for(len(settings.structure.factors)):
        fit = Nested(reading, settings, draws)
        path = fit.search(max_size)
        scores = _Scores(
            np.full(rows.n, np.nan),
            np.full((len(path.terms) + 1, rows.n), np.nan),
            np.full((rows.n, len(path.terms)), -1),
        )
        reason = _why_no_weights(reading)
        if folds is None and reason is None:
            _score_by_weights(scores, fit, path, validate)
        left = np.flatnonzero(np.isnan(scores.dense))
        if len(left) == rows.n and refit is None:
            since = f", since {reason}" if reason else ""
            raise ValueError(f"Importance sampling is unreliable for most rows{since}. {REMEDY}")
        if len(left) < rows.n:
            labels = np.arange(len(left)) % MOST_REFITS
            scheme = "leave-one-out cross-validation"
        else:
            folds = min(MOST_REFITS, total) if folds is None else folds
            labels = fold_labels(folds, total, seed, row_labels(X))[positions]
            scheme = f"{len(np.unique(labels))}-fold cross-validation"
        if refit is not None:
            for label in np.unique(labels):
                tested = left[labels == label]
                mask = ~np.isin(np.arange(total), positions[tested])
                again = _with_refit(reading, refit(mask))
                other = Nested(again, settings, draws, np.flatnonzero(mask[positions]))
                _score_by_refit(scores, fit, other, tested, None if validate else path)

    unscored = positions[np.isnan(scores.dense)].tolist()
    how = "which repeats the search" if validate else "of one search, which flatters small sizes"
    notes = [f"Scored by {scheme}, {how}."]
    if unscored:
        notes.append(
            f"The scores leave out {len(unscored)} of the {rows.n} rows, whose importance weights "
            f"are unreliable: those at the positions {listing(unscored)}. {REMEDY}"
        )
        caution(notes[-1])
    elif 0 < len(left) < rows.n:
        notes[0] += f" Refits scored {len(left)} of the {rows.n} rows."
    beta = fit.regression.beta
    if own_sampler(reading) is None:
        by_chain = beta.reshape(fit.regression.chains, -1, beta.shape[1])
        notes += check_chains(by_chain, reading.specification.coding.names)
    table = _tabulate(_term_names(fit, path), path, scores, validate, notes)
    table.attrs["unscored_rows"] = unscored
    return table


def _read(trace: Trace, X: TableLike, arguments: dict[str, Any]) -> Reading:
    if unknown := [name for name in arguments if name not in Request.__dataclass_fields__]:
        raise TypeError(f"submodels takes no argument {listing(unknown)}.")
    reading = read(trace, Request(X, **arguments))
    if len(reading.regressions) > 1:
        raise ValueError("The trace has several coefficient vectors. Search one of them at a time.")
    regression = reading.regressions[0]
    if reading.model is None or regression.rows is None or regression.rows.y is None:
        reason = reading.specification.draws_alone
        but = f", but {reason}" if reason else ""
        raise ValueError(
            f"Scoring needs y, the rows of X and the likelihood{but}. Pass X and y, or the fitted "
            "model as model=."
        )
    return reading


def _why_no_weights(reading: Reading) -> str | None:
    if FIT in reading.groups and reading.groups[FIT].attrs["method"] == BOOTSTRAP:
        return "bootstrap draws are not a posterior"
    if draw_count(reading.posterior) < FEWEST_DRAWS:
        return f"there are under {FEWEST_DRAWS} draws"
    return None


def _with_refit(reading: Reading, trace: Trace) -> Reading:
    """What a refit stored for each of its own rows is left out, to be computed again for all."""
    posterior, layout = unpack(trace)["posterior"], reading.specification.layout
    others = set(posterior) & set(reading.posterior) - {*layout.names, *layout.followers}
    by_row = [n for n in others if size(posterior, [str(n)]) != size(reading.posterior, [str(n)])]
    return with_draws(reading, posterior.drop_vars(by_row))


def _score_by_weights(scores: _Scores, fit: Nested, path: Path, validate: bool) -> None:
    """Score the rows whose importance weights are reliable.

    If most are not, as with more predictors than rows, the others pass only by chance.
    """
    log_likelihood = fit.law.log_likelihood()
    log_weights, pareto_k = -log_likelihood, np.zeros(fit.rows.n)
    rough = ~(softmax(log_weights, axis=0).max(axis=0) <= TAME / len(fit.draws))
    log_weights[:, rough], pareto_k[rough] = smoothed_weights(log_likelihood[:, rough])
    tested = np.flatnonzero(pareto_k <= largest_good_k(len(fit.draws)))
    if len(tested) < len(pareto_k) / 2:
        return
    weights = softmax(log_weights[:, tested], axis=0)
    scores.dense[tested] = logsumexp(log_likelihood[:, tested], axis=0, b=weights)
    scores.by_size[:, tested], scores.orders[tested] = fit.score(path, tested, weights, validate)


def _score_by_refit(
    scores: _Scores, whole: Nested, fit: Nested, tested: np.ndarray, fixed: Path | None
) -> None:
    """Score rows by a fit that never saw them, with its own search or along a `fixed` path."""
    steps = scores.orders.shape[1]
    order = None if fixed is None else [fit.term_of(whole.columns(term)) for term in fixed.terms]
    path = fit.search(steps, order)
    by_size = fit.score(path, tested, None, validate=False)[0]
    # With fewer rows some columns can be constant, and the search then ends sooner.
    scores.by_size[:, tested] = by_size[np.arange(steps + 1).clip(max=len(path.terms))]
    scores.orders[tested, : len(path.terms)] = [whole.term_of(fit.columns(t)) for t in path.terms]
    log_likelihood = fit.law.take(tested).log_likelihood()
    scores.dense[tested] = logsumexp(log_likelihood, axis=0, b=1 / len(fit.draws))


def _term_names(fit: Nested, path: Path) -> list[str]:
    """Terms that enter together are joined by a plus sign. Part of a term is named by column."""
    specification = fit.reading.specification
    terms, columns = (
        np.array(a, object) for a in (specification.terms, specification.coding.names)
    )
    widths, names = Counter(terms[~fit.coordinates.scaling.constant]), []
    for own in map(fit.columns, path.terms):
        counts = Counter(terms[own])
        parts = (t if counts[t] == widths[t] else c for t, c in zip(terms[own], columns[own]))
        names.append(" + ".join(dict.fromkeys(parts)))
    return names


def _gaps(by_size: np.ndarray, baseline: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each size's elpd less the baseline's, and the standard error of that from the rows."""
    differences = by_size - baseline
    return differences.sum(axis=1), np.sqrt(len(baseline) * differences.var(axis=1, ddof=1))


def _suggest(by_size: np.ndarray, dense: np.ndarray, matches: np.ndarray) -> tuple[int, str]:
    """A dense model that overfits is too easy to match, so the best submodel sets a bar too.

    That one was picked for its score, so only a gap of two standard errors counts against a size.
    """
    best = int(by_size.sum(axis=1).argmax())
    yardstick = f"within one standard error of the dense model, whose elpd is {dense.sum():.1f}"
    if not matches.any():
        return best, f"No size is {yardstick}. Size {best} scores best; raise max_size for more."
    gaps, errors = _gaps(by_size, by_size[best])
    enough = matches & (gaps + 2 * errors >= 0)
    suggested = int(enough.argmax()) if enough.any() else int(matches.argmax())
    if suggested != matches.argmax():
        yardstick += f", and within two of size {best}, which scores best"
    return suggested, f"Size {suggested} is the smallest that is {yardstick}."


def _tabulate(
    names: list[str], path: Path, scores: _Scores, validate: bool, notes: list[str]
) -> pd.DataFrame:
    scored = ~np.isnan(scores.dense)
    by_size, dense, orders = scores.by_size[:, scored], scores.dense[scored], scores.orders[scored]
    gaps, errors = _gaps(by_size, dense)
    # The noise that the dense model fits with the dropped parameters is common to all rows, so
    # their spread misses it. It is a chi-square, whose variance is twice its degrees of freedom.
    errors = np.sqrt(errors**2 + 2 * np.maximum(path.dropped, 0))
    # A submodel with every term is the dense model, but for rounding.
    suggested, caption = _suggest(by_size, dense, gaps + errors >= -1e-6 * abs(dense).sum())
    stability = np.full(len(gaps), np.nan)
    for step, term in enumerate(path.terms if validate else [], 1):
        stability[step] = (orders[:, :step] == term).any(axis=1).mean()
    columns = {
        "term": pd.Series([None, *names], dtype=object),
        "elpd": by_size.sum(axis=1),
        "elpd_diff": gaps,
        "se_diff": errors,
        "stability": stability,
        "suggested": np.arange(len(gaps)) == suggested,
    }
    table = Table(columns).rename_axis("size")
    table.attrs = {"dense_elpd": float(dense.sum()), "caption": "\n".join([caption, *notes])}
    return table
