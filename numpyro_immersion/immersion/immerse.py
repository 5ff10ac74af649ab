"""The transform: from a regression trace to its immersion posterior."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..design.labels import row_labels
from ..design.statistics import fold_labels
from ..design.tables import TableLike
from ..penalties import PenaltyLike
from ..read import Reading, Request, read
from ..regression import Regression
from ..solver import MAX_ITER
from ..threads import blas_for
from ..traces.containers import Trace
from ..traces.layout import by_draw
from .assembly import assemble, wanted_groups
from .evidence import Evidence, gather_evidence
from .projection import Projection, progress_bar, project_draws
from .settings import Settings, read_grid, read_lam, read_penalty
from .structure import read_structure


def immerse(
    trace: Trace,
    X: TableLike = None,
    *,
    y: TableLike = None,
    coefficients: str | Sequence[str] | None = None,
    intercept: str | bool | None = None,
    penalty: PenaltyLike = "auto",
    lam: str | float = "auto",
    terms: str | Sequence[str | int] | None = None,
    standardize: bool = True,
    keep: str | Sequence[str | int] | None = None,
    groups: Any = None,
    penalty_factor: Any = None,
    heredity: bool = True,
    family: str | None = None,
    link: str | None = None,
    family_parameters: Mapping[str, str | float] | None = None,
    weights: TableLike = None,
    offset: TableLike = None,
    trials: TableLike = None,
    index: TableLike = None,
    cluster: TableLike = None,
    model: Any = None,
    model_args: Sequence[Any] = (),
    model_kwargs: Mapping[str, Any] | None = None,
    folds: int | TableLike = 10,
    lam_grid: Sequence[float] | None = None,
    seed: int | None = 0,
    log_likelihood: bool | None = None,
    posterior_predictive: bool | None = None,
    max_iter: int = MAX_ITER,
    progressbar: bool = True,
) -> Trace:
    """Map each posterior draw of a regression's coefficients to a sparse one.

    A draw goes to the vector that minimises a loss, which says how much worse it explains the data,
    plus a penalty. The result also holds a reference distribution, from the data and the likelihood
    alone, that calibrates its intervals.

    Parameters
    ----------
    trace
        An ArviZ trace, a NumPyro `MCMC` object or a dict of samples. It is never changed.
    X
        The predictors, or their `SufficientStats`. By default, those that the trace holds. With no
        X and no model, the draws alone are used.
    y
        The response, or its name in `observed_data`. By default, the trace's only observed
        variable.
    coefficients
        The variable, or the variables in the order of X's columns. By default they are found by
        names and shapes.
    intercept
        Its variable, or False for none. It is never penalised.
    penalty
        A name, an object from `penalties`, or a function of a draw and the Gram matrix. "auto" is
        the pruned lasso, or the plain lasso if `lam` is given.
    lam
        A number (twice glmnet's lambda), "universal", "cp", "bic", "cv" or "cv-1se". "auto" is the
        rule that suits the map.
    terms
        Project every draw onto these terms, and those in `keep`, in place of selecting.
    standardize
        Whether lam acts on columns scaled to unit variance. Results are always in the units of X.
    keep
        Predictors that are never penalised.
    groups
        Predictors that enter or leave together: lists of names, a dict of such lists, or a label
        for each column. A factor is a group by default; False separates all columns.
    penalty_factor
        A multiplier of lam for each predictor, as a sequence or a dict.
    heredity
        Whether `a:b` brings `a` and `b` into the model with it, and `I(a**2)` brings `a`.
    family, link
        The likelihood of a trace that comes without its model. They are checked against the draws,
        and may be left out where those show them.
    family_parameters
        The variable or the value of "sigma", "nu", "alpha", "kappa" or "psi", if not so named.
    weights, offset, trials
        For each row, as in the fitted model. `offset` may also have a value for each draw and row.
    index
        Each row's group, when there is a coefficient vector for each group.
    cluster
        A label for each row. Rows with the same label need not be independent.
    model
        The fitted NumPyro model function, PyMC model or Bambi model. It supplies X, y, the
        likelihood, the terms and any offset or random effects. An `MCMC` object brings its own.
    model_args, model_kwargs
        The arguments with which a NumPyro model was fitted.
    folds, seed
        For cross-validation, the number of random folds or each row's fold. The seed also drives
        `posterior_predictive`.
    lam_grid
        The values among which a rule chooses.
    log_likelihood, posterior_predictive
        Whether to compute these groups for the sparse model. By default, if the trace had them.
    max_iter
        The most iterations for a draw; one that has not converged raises an error.
    progressbar
        Whether a long run shows one.

    Returns
    -------
    trace
        A new trace of the same kind, whose `posterior` holds the projected draws.

    See Also
    --------
    summary, submodels, discoveries

    References
    ----------
    Pal and Ghosal (2024), arXiv 2406.13938.

    Examples
    --------
    >>> X, y = ni.datasets.diabetes()
    >>> sparse = ni.immerse(ni.sample_conjugate(X, y), X)
    >>> float((sparse.posterior["beta"].sel(feature="bmi") != 0).mean())
    1.0
    """
    rule, grid = read_lam(lam), None if lam_grid is None else read_grid(lam_grid)
    if terms is not None and (rule != "auto" or penalty != "auto" or penalty_factor is not None):
        raise ValueError("terms= names the submodel, so leave out penalty, lam and penalty_factor.")
    if max_iter < 1:
        raise ValueError(f"max_iter must be at least 1; got {max_iter}.")
    chosen = read_penalty(penalty, rule)
    request = Request(
        X, y, coefficients, intercept, family, link, family_parameters, weights, offset, trials,
        index, cluster, model, model_args, model_kwargs,
    )  # fmt: skip
    reading = read(trace, request)
    wanted = wanted_groups(reading, log_likelihood, posterior_predictive)
    structure = read_structure(reading, keep, groups, penalty_factor, heredity, terms)
    settings = Settings(chosen, structure, rule, grid, bool(standardize), max_iter)
    projections = project_reading(reading, settings, folds, seed, progressbar, row_labels(X))
    return assemble(reading, projections, settings, terms is not None, wanted, seed).pack()


def project_reading(
    reading: Reading,
    settings: Settings,
    folds: int | TableLike,
    seed: int | None,
    progressbar: bool = False,
    index: Any = None,
) -> list[Projection]:
    """`index` holds the labels of the rows, by which `folds` is paired with them."""
    labels: list[Any] = [None] * len(reading.regressions)
    if settings.rule in ("cv", "cv-1se"):
        labels = _read_folds(reading, folds, seed, index)
    draws = sum(len(regression.beta) for regression in reading.regressions)
    with blas_for(len(settings.structure.factors)), progress_bar(draws, progressbar) as bar:
        return [
            project_draws(regression, _evidence(reading, regression, settings, own), own, bar)
            for regression, own in zip(reading.regressions, labels)
        ]


def _evidence(
    reading: Reading, regression: Regression, settings: Settings, folds: np.ndarray | None
) -> Evidence:
    """With the random effects' moves in the order of their variables' entries."""
    draws = by_draw(reading.posterior, reading.specification.layout.followers)
    order = np.arange(draws.shape[1]) if reading.effect_entries is None else reading.effect_entries
    evidence = gather_evidence(regression, settings, folds, draws[:, order])
    assert evidence.follow is not None
    free = regression.free.shape[1]
    return evidence._replace(
        follow=evidence.follow[:, np.r_[:free, free + order.argsort()].astype(int)]
    )


def _read_folds(
    reading: Reading, folds: int | TableLike, seed: int | None, index: Any
) -> list[Any]:
    """For each coefficient vector, its rows' folds; None where its statistics hold them."""
    labels: list[Any] = []
    for regression in reading.regressions:
        rows, stats = regression.rows, regression.stats
        if not regression.has_response or (
            rows and rows.has_unknown_terms and not regression.is_block
        ):
            raise ValueError(
                "Cross-validation needs y and the likelihood. Pass y=, or the model as model=; or "
                "choose another lam."
            )
        if rows is None:
            if stats is None or not stats.folds:
                raise ValueError(
                    "Cross-validation needs X and y, or sufficient_stats(..., folds=10)."
                )
            labels.append(None)
            continue
        repeats = len(reading.regressions) if reading.specification.per_outcome else 1
        total = rows.n if rows.positions is None else rows.positions[1]
        own = fold_labels(folds, total // repeats, seed, index).repeat(repeats)
        own = own if rows.positions is None else own[rows.positions[0]]
        labels.append(np.unique(own, return_inverse=True)[1])
    return labels
