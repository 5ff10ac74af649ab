"""The ways to select with the lasso and then infer. Each gives an `Answer` of the same shape."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import special
from scipy.linalg import cho_factor, cho_solve

from ..design.scaling import Scaling, universal_lam
from ..design.statistics import summarise_rows
from ..design.tables import Table
from ..errors import listing
from . import table
from .path import same_model, same_signs
from .pieces import stack
from .pivots import Tails
from .posi import largest_statistic
from .selection import approximate_lasso, column_names, exact_lasso
from .table import Outcome, Statistics
from .targets import Contrasts, Rows, read_contrasts, submodel, weight_matrix


@dataclass(frozen=True)
class Request:
    """Checked arguments. `df` is infinite when sigma is known."""

    scaling: Scaling
    rows: tuple[Table, np.ndarray] | None
    method: str
    condition: str
    lam: float | None
    sigma: float
    df: float
    tails: Tails
    null: float
    contrasts: Contrasts | None
    fraction: float
    max_size: int | None
    rng: np.random.Generator

    @property
    def cautious_sigma(self) -> float:
        """What a method that takes sigma as known must take, to allow for its being estimated.

        Without truncation, it turns the normal interval into Student's.
        """
        miss = min(self.tails.misses[self.tails.misses > 0].min(), 0.25)
        if np.isinf(self.df):
            return self.sigma
        return self.sigma * special.stdtrit(self.df, miss) / special.ndtri(miss)

    def require_rows(self) -> tuple[Table, np.ndarray]:
        if self.rows is None:
            raise ValueError(f"method={self.method!r} needs the rows. Pass X and y themselves.")
        return self.rows


class Selection(NamedTuple):
    lam: float
    lasso: dict[str, float]  # the non-zero coefficients, in the user's units
    contrasts: dict[str, dict[str, float]]


class Answer(NamedTuple):
    selection: Selection
    outcome: Outcome
    usual_sd: np.ndarray
    attrs: dict[str, Any]


def conditional(request: Request) -> Answer:
    """The polyhedral method, with chosen tails or unbiased."""
    selection, solution = _select_exactly(request, request.scaling, request.sigma)
    statistics, directions = _refit(request.scaling, selection, request.cautious_sigma)
    pieces = _truncation(request, request.scaling, selection.lam, solution, directions)
    unbiased = request.method == "umau"
    outcome = table.truncated_outcome(statistics, pieces, request.tails, request.null, unbiased)
    sets = table.truncation_sets(statistics, pieces, list(selection.contrasts))
    attrs = {"condition": request.condition, "truncation": sets}
    return Answer(selection, outcome, statistics.sd, attrs)


def randomized(request: Request) -> Answer:
    """Select on y plus noise. Then condition on that selection, or use the independent rest."""
    (design, y), sigma = request.require_rows(), request.sigma
    tau = np.sqrt(1 / request.fraction - 1)
    noisy_y = y + tau * sigma * request.rng.normal(size=len(y))
    noisy = Scaling(summarise_rows(design, noisy_y), request.scaling.options)
    selection, solution = _select_exactly(request, noisy, sigma * np.hypot(1, tau))
    statistics, directions = _refit(request.scaling, selection, sigma)
    noise = _refit(noisy, selection, sigma)[0].estimate - statistics.estimate
    attrs: dict[str, Any] = {"fraction": request.fraction}
    if request.method == "fission":
        rest = Statistics(
            statistics.estimate - noise / tau**2, statistics.sd * np.hypot(1, 1 / tau)
        )
        outcome = table.independent_outcome(rest, request.tails, request.null, request.df)
    else:
        widening = request.cautious_sigma / sigma
        statistics = statistics._replace(sd=statistics.sd * widening)
        tau /= widening
        pieces = _truncation(request, noisy, selection.lam, solution, directions)
        pieces = pieces + (noise / statistics.sd)[:, None, None]
        outcome = table.randomized_outcome(statistics, pieces, request.tails, request.null, tau)
        attrs["condition"] = request.condition
    return Answer(selection, outcome, statistics.sd, attrs)


def split(request: Request) -> Answer:
    """Select on some rows, and fit the selected model to the others."""
    (design, y), options = request.require_rows(), request.scaling.options
    parts = np.split(request.rng.permutation(len(y)), [round(request.fraction * len(y))])
    chosen, held_out = map(np.sort, parts)
    if min(len(chosen), len(held_out)) < 2:
        raise ValueError(
            f"fraction={request.fraction:g} leaves {len(chosen)} rows to select on and "
            f"{len(held_out)} to infer from, but each part needs at least 2. Move it towards 0.5."
        )
    # Any selection from these rows is valid, so ties and knots among them are of no concern.
    first = Scaling(summarise_rows(design, y, rows=chosen), options)
    lam = request.lam or universal_lam(first.geometry, request.sigma / first.n**0.5)
    selection = _describe(request, first, lam, approximate_lasso(first, lam))
    second: Scaling | None = request.scaling
    if selected := list(selection.lasso):
        second = submodel(summarise_rows(design, y, rows=held_out), selected, options.centre)
    if second is None:
        raise ValueError(
            f"The {len(held_out)} held-out rows cannot fit the {len(selected)} selected "
            f"predictors ({listing(selected)}): they are too few, or a predictor is constant "
            "or tied in them. Use method='randomized', which keeps every row."
        )
    statistics, usual = (_refit(s, selection, request.sigma)[0] for s in (second, request.scaling))
    outcome = table.independent_outcome(statistics, request.tails, request.null, request.df)
    attrs = {"fraction": request.fraction, "rows": Rows(held_out.tolist())}
    return Answer(selection, outcome, usual.sd, attrs)


def simultaneous(request: Request) -> Answer:
    """PoSI: widen the usual intervals until they hold for all submodels at once."""
    if request.contrasts is not None:
        raise ValueError("method='posi' covers single coefficients only. Leave contrasts out.")
    selection, _ = _select_exactly(request, request.scaling, request.sigma)
    if len(selection.lasso) > (request.max_size or np.inf):
        raise ValueError(
            f"The lasso selected {len(selection.lasso)} predictors, but max_size="
            f"{request.max_size} protects smaller models only. Leave max_size out."
        )
    statistics, _ = _refit(request.scaling, selection, request.sigma)
    law = largest_statistic(request.scaling.geometry, request.max_size, request.df, request.rng)
    constant = law.constant(request.tails.alpha)
    outcome = table.simultaneous_outcome(statistics, law, constant, request.null)
    attrs = {"constant": constant, "constant_kind": law.kind}
    return Answer(selection, outcome, statistics.sd, attrs)


METHODS: dict[str, Callable[[Request], Answer]] = {
    "polyhedral": conditional,
    "umau": conditional,
    "randomized": randomized,
    "fission": randomized,
    "split": split,
    "posi": simultaneous,
}


def _select_exactly(
    request: Request, scaling: Scaling, noise: float
) -> tuple[Selection, np.ndarray]:
    lam = request.lam or universal_lam(scaling.geometry, noise / scaling.n**0.5)
    guess = approximate_lasso(scaling, lam)
    solution = exact_lasso(scaling.geometry, scaling.covariance, lam, guess, column_names(scaling))
    return _describe(request, scaling, lam, solution), solution


def _describe(request: Request, scaling: Scaling, lam: float, solution: np.ndarray) -> Selection:
    names, coefficients = scaling.stats.names, scaling.outward(solution)
    lasso = {names[j]: float(coefficients[j]) for j in np.flatnonzero(coefficients)}
    return Selection(lam, lasso, read_contrasts(request.contrasts, names, list(lasso)))


def _refit(scaling: Scaling, selection: Selection, sigma: float) -> tuple[Statistics, np.ndarray]:
    """Least squares on the selected model, and the unit direction that moves each estimate."""
    model = np.flatnonzero(np.isin(column_names(scaling), list(selection.lasso)))
    weights = scaling.columns_inward(weight_matrix(selection.contrasts, scaling.stats.names))
    directions, factor = np.zeros_like(weights), cho_factor(scaling.geometry.submatrices(model))
    directions[:, model] = cho_solve(factor, weights[:, model].T).T
    norms = np.sqrt((directions * weights).sum(axis=1))
    statistics = Statistics(directions @ scaling.covariance, sigma * norms / np.sqrt(scaling.n))
    return statistics, directions / norms[:, None]


def _truncation(
    request: Request, scaling: Scaling, lam: float, solution: np.ndarray, directions: np.ndarray
) -> np.ndarray:
    """How far each estimate can move, in its standard deviations, and keep the selection."""
    geometry = scaling.geometry
    if request.condition == "signs":
        pieces = same_signs(geometry, solution, directions)
    else:
        pieces = stack(same_model(geometry, scaling.covariance, lam, np.sign(solution), directions))
    return pieces * (np.sqrt(scaling.n) / request.cautious_sigma)
