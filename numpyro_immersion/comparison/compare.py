"""Fit several methods to one regression, and score them on held-out rows."""

import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ..design.statistics import fold_labels
from ..design.tables import TableLike, read_table, read_vector
from ..errors import ConvergenceError, ImmersionWarning, caution, listing
from ..families import as_family
from ..models.exact import check_draws
from ..penalties.base import Map
from ..reports.credibility import check_coverage
from .bayesian import MixingWarning
from .fits import Fit, Scores, as_fit
from .folds import Fold, split_rows
from .methods import Method, Named, Task, immersion
from .tables import Comparison

DEFAULT_METHODS = ("immersion", "horseshoe", "bayesian_lasso", "bootstrap_lasso", "least_squares")
DEFAULT_GLM_METHODS = ("immersion", "horseshoe", "bayesian_lasso", "dense")
# A fold needs only predictions, whose Monte Carlo errors average out over the folds.
FOLD_SHARE, FOLD_DRAWS, FOLD_CHAINS = 1 / 4, 1000, 2


@dataclass
class _Entry:
    """One method's part of the comparison, as it is gathered."""

    refit: Method | None  # for the folds; None for what was already fitted
    fit: Fit
    table: pd.DataFrame
    seconds: float
    scores: Scores
    messages: list[str]
    fold_messages: list[str] = field(default_factory=list)


def compare(
    X: TableLike,
    y: TableLike,
    methods: str | Sequence[str] | Mapping[str, Any] | None = None,
    *,
    family: str = "gaussian",
    coverage: float = 0.95,
    folds: int | TableLike | None = 5,
    draws: int = 4000,
    seed: int | None = 0,
) -> Comparison:
    """Would another method have said something else? Fit several, and set them side by side.

    Parameters
    ----------
    X, y
        The predictors and the response.
    methods
        Names, or a dict from labels of your choice to any of:

        - a name: "immersion", or "immersion_mcp" and so on for each penalty; "dense", "horseshoe",
          "regularised_horseshoe", "bayesian_lasso", "bootstrap_lasso", "least_squares";
          "polyhedral", "polyhedral_signs", "umau", "split", "randomized", "fission", "posi"
        - an object from `penalties`, for immersion with it
        - a function of X and y that returns a trace, or a table from `selective.intervals`. It
          gets y as an array, and in the folds X as a pandas frame if its columns have names.
        - such a trace or table itself. It has seen every row, so it gets no held-out scores.

        By default: immersion, the horseshoe, the Bayesian lasso, the bootstrap lasso and, where
        there are rows enough, least squares.
    family
        "gaussian", "bernoulli", "poisson" or "negative_binomial". For the last three the default
        methods are immersion, the horseshoe, the Bayesian lasso and the dense posterior. Your own
        functions and traces may be of any family.
    coverage
        Of the intervals.
    folds
        The number of random folds, or each row's fold, or None to hold nothing out. Each method is
        fitted afresh to each training set, its tuning included.
    draws
        The draws or resamples of each named method, over all its chains. A fit in a fold has a
        quarter as many, but at least 1,000 where `draws` has that many.
    seed
        For the folds and the named methods.

    Returns
    -------
    Comparison
        It has the data frames `coefficients` and `methods`.

    Examples
    --------
    >>> found = ni.compare(*ni.datasets.diabetes(), ["immersion", "least_squares"], draws=400)
    >>> list(found.methods.index)
    ['immersion', 'least_squares']
    """
    check_coverage(coverage)
    table = read_table(X)
    response, (n, p) = read_vector(y, "y", table), table.values.shape
    check_draws(draws, 1, p)
    labels = None if folds is None else fold_labels(folds, n, seed, table.index)
    task = Task(X, response, as_family(family).name, coverage, seed)
    if methods is None and task.family != "gaussian":
        methods = DEFAULT_GLM_METHODS
    if methods is None:
        fewest = n if labels is None else n - np.bincount(labels).max()
        methods = [name for name in DEFAULT_METHODS if name != "least_squares" or fewest > p + 1]

    fold_draws = max(int(draws * FOLD_SHARE), min(draws, FOLD_DRAWS))
    entries = {}
    for label, given in _read_methods(methods).items():
        method, start = _as_method(given, draws), task.clock()
        with _gathering(label) as messages:
            fit = as_fit(method(task) if method else given, task)
            own_table = fit.table()
        seconds = task.clock() - start if method else np.nan
        blank = Scores(*np.full((2, n), np.nan))
        entries[label] = _Entry(
            _as_method(given, fold_draws), fit, own_table, seconds, blank, messages
        )

    if labels is not None:
        for fold in split_rows(X, table, response, labels):
            training = Task(fold.X, fold.y, task.family, coverage, seed, FOLD_CHAINS)
            for label, entry in entries.items():
                _score(label, entry, fold, training)
    notes = _notes(entries)
    for note in notes:
        caution(note)
    coefficients = pd.concat({k: entry.table for k, entry in entries.items()}, names=["method"])
    results = {label: entry.fit.result for label, entry in entries.items()}
    count = 0 if labels is None else int(labels.max()) + 1
    return Comparison(coefficients, _method_table(entries), results, coverage, count, notes)


def _read_methods(methods: Any) -> dict[str, Any]:
    methods = [methods] if isinstance(methods, str) else methods
    if isinstance(methods, dict) and not any(isinstance(v, np.ndarray) for v in methods.values()):
        pairs = [(str(label), given) for label, given in methods.items()]
    elif type(methods) in (list, tuple) and all(isinstance(name, str) for name in methods):
        pairs = [(name, name) for name in methods]
    else:
        raise ValueError(
            "methods must be a list of names, or a dict. A function or a fitted trace needs a "
            "label, as in methods={'mine': trace, 'horseshoe': 'horseshoe'}."
        )
    labels = pd.Index([label for label, _ in pairs])
    if labels.empty or labels.has_duplicates:
        raise ValueError(
            f"methods must name at least one method, each once; got [{listing(labels)}]."
        )
    for _, given in pairs:
        # An unknown name is refused before anything has run.
        _as_method(given, 1)
    return dict(pairs)


def _as_method(given: Any, draws: int) -> Method | None:
    """None for what was already fitted."""
    if isinstance(given, str):
        return Named(given, draws)
    if isinstance(given, Map) or (isinstance(given, type) and issubclass(given, Map)):
        return partial(immersion, draws=draws, penalty=given)
    return (lambda task: given(task.X, task.y)) if callable(given) else None


@contextmanager
def _gathering(label: str) -> Iterator[list[str]]:
    """Hold back a method's cautions so that each is given once, and name it in its errors."""
    messages: list[str] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ImmersionWarning)
        try:
            yield messages
        except Exception as error:
            error.add_note(f"This came from the method {label!r}.")
            raise
    for warning in caught:
        if issubclass(warning.category, ImmersionWarning):
            messages.append(str(warning.message))
        else:
            warnings.warn_explicit(
                warning.message, warning.category, warning.filename, warning.lineno
            )


def _score(label: str, entry: _Entry, fold: Fold, task: Task) -> None:
    if entry.refit is None:
        return
    try:
        with _gathering(label) as messages:
            # Those limits are for intervals, and the fit to all rows has been held to them.
            warnings.simplefilter("ignore", MixingWarning)
            scores = as_fit(entry.refit(task), task).score(fold.X_new, fold.y_new)
    except (ValueError, ConvergenceError) as error:
        entry.fold_messages.append(
            f"It failed on those training rows, so it has no scores. {error}"
        )
        entry.refit = None
        return
    for whole, part in zip(entry.scores, scores):
        whole[fold.held_out] = part
    entry.fold_messages += [message for message in messages if message not in entry.messages]


def _notes(entries: dict[str, _Entry]) -> list[str]:
    """One note for each distinct caution, naming the methods that gave it."""
    sources: dict[str, list[str]] = {}
    for label, entry in entries.items():
        for message in dict.fromkeys(entry.messages):
            sources.setdefault(message, []).append(label)
        # Folds give the same caution with other figures, so one stands for its kind.
        kinds: dict[str, list[str]] = {}
        for message in entry.fold_messages:
            kinds.setdefault(re.sub(r"\(.*?\)|[\d.]+", "", message), []).append(message)
        for first, *rest in kinds.values():
            where = f"{label} in {len(rest) + 1} folds" if rest else f"{label} in a fold"
            sources.setdefault(first, []).append(where)
    return [f"{', '.join(labels)}: {message}" for message, labels in sources.items()]


def _method_table(entries: dict[str, _Entry]) -> pd.DataFrame:
    tables = [entry.table for entry in entries.values()]
    errors, log_scores = np.swapaxes([entry.scores for entry in entries.values()], 0, 1)
    columns = {
        "size": [int(table["selected"].sum()) for table in tables],
        "mean_length": [table["length"].mean() for table in tables],
        "target": [table["target"].iloc[0] for table in tables],
        **dict(_with_errors("mse", errors, best=np.min)),
        **dict(_with_errors("log_score", log_scores, best=np.max)),
        "seconds": [entry.seconds for entry in entries.values()],
        "r_hat": [table.attrs["r_hat"] for table in tables],
    }
    return pd.DataFrame(columns, pd.Index(list(entries), name="method"))


def _with_errors(name: str, values: np.ndarray, best: Any) -> Iterable[tuple[str, np.ndarray]]:
    """Means of (methods, rows). Rows are hard for every method alike, so differences are paired."""
    means = values.mean(axis=1)
    scored = means[~np.isnan(means)]
    leader = np.argmax(means == best(scored)) if scored.size else 0
    for column, rows in (name, values), (f"{name}_diff", values - values[leader]):
        yield column, rows.mean(axis=1)
        yield f"{column}_se", rows.std(axis=1, ddof=1) / np.sqrt(rows.shape[1])
