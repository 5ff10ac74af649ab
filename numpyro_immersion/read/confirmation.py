"""Test whether draws can be the posterior of a likelihood, without knowing their prior.

Under any posterior, the mean score of a parameter is the pull of its prior, and its precision given
the rest is the information plus the prior's. So where the prior is weak, as it usually is on the
intercept and the noise level, the mean score is zero and the two precisions agree. A prior that
shrinks can pull a coefficient towards zero, but cannot push it away.

Each comparison allows a weak prior one standard error, and chance four Monte Carlo errors: a
correct reading fails it by chance less than once in 10,000 times.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy import sparse, special, stats

from ..design.statistics import SufficientStats
from ..families import Law
from ..traces.diagnostics import diagnose
from ..traces.layout import by_draw, draw_count, flatten, spread_draws
from ..traces.specification import Specification
from .table import TableModel

PRIOR_SHIFT, PRIOR_WIDTH, MONTE_CARLO_ERRORS = 1.0, 1.25, 4.0
MOST_DRAWS, FEWEST_DRAWS, MOST_ENTRIES = 400, 32, 2**19
# The level of the tests that refuse an X.
REFUSAL_LEVEL = 1e-6
HIGHEST_R_HAT = 1.2


class Direction(NamedTuple):
    """How the draws of some parameters stand to the likelihood."""

    shift: np.ndarray  # the mean score, in standard errors
    slack: np.ndarray  # what chance and a weak prior explain of it
    width: float  # the variance given the rest, times the information
    width_slack: float  # the factor that chance and a weak prior explain of it

    @property
    def is_free(self) -> bool:
        """Whether the likelihood alone accounts for these draws."""
        return bool((abs(self.shift) <= self.slack).all()) and not (self.is_wide or self.is_narrow)

    @property
    def distance(self) -> float:
        return float(np.mean(self.shift**2) + np.nan_to_num(np.log(self.width)) ** 2)

    @property
    def is_wide(self) -> bool:
        return self.width > self.width_slack

    @property
    def is_narrow(self) -> bool:
        return self.width < 1 / self.width_slack


class Verdict(NamedTuple):
    confirmed: bool
    # Whether no prior that shrinks could explain the difference.
    contradicted: bool
    residuals_too_large: bool = False
    # How far the intercept's draws, or else the coefficients', are from what the likelihood gives.
    distance: float = 0.0


class _Scores(NamedTuple):
    """Scores at some draws, and the mean information: of the level, each column and the noise."""

    level: tuple[np.ndarray, np.ndarray]
    columns: tuple[np.ndarray, np.ndarray]
    centre: np.ndarray  # of the columns, weighted by information
    dispersion: tuple[np.ndarray, np.ndarray]
    rows: int
    # Each draw's mean offset, which the intercept trades against, if it varies by draw.
    offset: np.ndarray | None = None


def judge(model: TableModel, posterior: xr.Dataset) -> Verdict:
    most = int(np.clip(MOST_ENTRIES // model.X.shape[0], FEWEST_DRAWS, MOST_DRAWS))
    draws, specification = spread_draws(posterior, most), model.specification
    with np.errstate(all="ignore"):
        return _verdict(specification, posterior, _row_scores(model, model.law(posterior, draws)))


def judge_statistics(
    specification: Specification, posterior: xr.Dataset, data: SufficientStats
) -> Verdict:
    """The same for a Gaussian model of which only sufficient statistics are at hand."""
    layout, draws = specification.layout, spread_draws(posterior, MOST_DRAWS)
    beta, source = by_draw(posterior, layout.coefficients, draws), specification.parameters["sigma"]
    level = by_draw(posterior, layout.free, draws).sum(axis=1)
    sigma = (
        by_draw(posterior, [source], draws)[:, 0] if isinstance(source, str) else source + 0 * level
    )
    centre, products, precision = data.mean[:-1], data.cross_products, sigma**-2.0
    mean_score = data.weight * (data.mean[-1] - level - beta @ centre) * precision
    scores = (products[-1, :-1] - beta @ products[:-1, :-1]) * precision[:, None]
    squares = data.squared_error(beta, level) * precision
    found = _Scores(
        (mean_score[:, None], np.array([data.weight * precision.mean()])),
        (scores, products.diagonal()[:-1] * precision.mean()),
        centre,
        (squares[:, None] - data.n, np.array([2 * squares.mean()])),
        data.n,
    )
    with np.errstate(all="ignore"):
        return _verdict(specification, posterior, found)


def _row_scores(model: TableModel, law: Law) -> _Scores:
    middle = law.log_likelihood()

    def derivatives(
        below: Law, above: Law, step: np.ndarray | float
    ) -> tuple[np.ndarray, np.ndarray]:
        low, high = below.log_likelihood(), above.log_likelihood()
        return (high - low) / (2 * step), ((2 * middle - low - high) / step**2).mean(axis=0)

    step = 1e-3 * law.given.get("sigma", 1.0)
    step = step * abs(law.eta[0]) if law.family.link == "inverse" else step
    score, weights = derivatives(
        law._replace(eta=law.eta - step), law._replace(eta=law.eta + step), step
    )
    X = (
        model.X
        if model.specification.shift is None
        else model.X - np.array(model.specification.shift)
    )
    centre, total = weights @ X / weights.sum(), score.sum(axis=1, keepdims=True)
    squares = (
        weights @ X**2 - weights.sum() * centre**2
        if sparse.issparse(X)
        else weights @ (X - centre) ** 2
    )
    own, noise = derivatives(law.widened(np.exp(-1e-3)), law.widened(np.exp(1e-3)), 1e-3)
    return _Scores(
        (total, weights.sum(keepdims=True)),
        (score @ X - total * centre, squares),
        centre,
        (own.sum(axis=1, keepdims=True), noise.sum(keepdims=True)),
        int(np.count_nonzero(law.counts)),
        model.offset @ weights / weights.sum()
        if model.offset is not None and model.offset.ndim == 2
        else None,
    )


def _verdict(specification: Specification, posterior: xr.Dataset, found: _Scores) -> Verdict:
    layout = specification.layout
    if not all(np.isfinite(part).all() for part in (*found.level, *found.columns)):
        return Verdict(False, True)
    some = spread_draws(posterior, 10 * MOST_DRAWS)
    beta, intercept = (by_draw(posterior, n, some) for n in (layout.coefficients, layout.free))
    intercept = intercept if found.offset is None else intercept + found.offset[some, None]
    sigma = specification.parameters.get("sigma")
    if isinstance(sigma, str) and not layout.block_dim:
        precision = by_draw(posterior, [sigma], some) ** -2.0
        beta, intercept = (_at_mean_precision(values, precision) for values in (beta, intercept))
    p, is_single = beta.shape[1], layout.block_dim is None
    share = efficiency(posterior, layout.coefficients)
    used = min(share * draw_count(posterior), len(found.level[0]))

    def direction(scores: np.ndarray, information: np.ndarray, variance: float) -> Direction:
        shift = (scores / np.sqrt(abs(information))).mean(axis=0)
        slack = PRIOR_SHIFT + MONTE_CARLO_ERRORS / np.sqrt(used)
        return Direction(shift, np.array(slack), variance, chance_factor(share * len(beta)))

    def left_by(values: np.ndarray, rest: np.ndarray, otherwise: np.ndarray) -> float:
        """The variance of `values` given `rest`; NaN if there are no draws to tell."""
        if len(values) > 2 * rest.shape[1] + 2 and np.ptp(values):
            return variance_given(values, rest)
        return float(otherwise.var()) or np.nan

    level, weight = None, found.level[1][0]
    if layout.intercept:
        spread = (
            left_by(intercept[:, 0], beta, intercept[:, 0] + beta @ found.centre)
            if is_single
            else np.nan
        )
        level = direction(*found.level, spread * weight)
    scores, information = found.columns
    if not (level and level.is_free):
        scores, information = (
            scores + found.level[0] * found.centre,
            information + weight * found.centre**2,
        )
    varies = information > 1e-12 * weight * found.centre**2
    # Each coefficient's variance given the rest is that of its own score's regression.
    width = np.nan
    if is_single and len(beta) > 2 * p + 4 and np.ptp(beta, axis=0).all():
        joint = np.hstack([beta, intercept])
        precision = np.linalg.pinv(np.corrcoef(joint.T).reshape(joint.shape[1], -1)).diagonal()
        raw = found.columns[1] + weight * found.centre**2
        width = float(
            np.median(raw * beta.var(axis=0) / precision[:p]) * len(beta) / (len(beta) - p - 2)
        )
    columns = direction(scores[:, varies], information[varies], width)
    pull = float(scores.mean(axis=0) @ beta.mean(axis=0)) if is_single else 0.0
    # A prior that ties several vectors together can pull them either way.
    pushed = (
        is_single and (columns.shift * np.sign(beta.mean(axis=0)[varies]) < -columns.slack).any()
    )
    contradicted = bool(pushed or (level and level.is_wide))
    is_free = bool((level and level.is_free) or columns.is_free)
    narrowed = columns.is_narrow or bool(level and level.is_narrow)
    distance = (level if level and level.is_free else columns).distance
    if not found.dispersion[1].any():
        return Verdict(is_free and not contradicted, contradicted or not narrowed, False, distance)

    spread = np.nan
    if specification.dispersion and is_single:
        logs = np.log(by_draw(posterior, [specification.dispersion], some)[:, 0])
        # Given the coefficients, it is known from every row; alone, from those that they leave.
        given, alone = special.polygamma(1, [found.rows / 2, max(found.rows - p - 1, 1) / 2])
        spread = left_by(logs, beta, logs) * given / alone
    # A dispersion that the data hardly determine is measured in its posterior's width.
    scores, information = found.dispersion
    noise = direction(scores, np.fmax(information, 0.5 / spread), spread * information[0])
    too_large = bool(noise.shift[0] > MONTE_CARLO_ERRORS * noise.slack)
    if specification.dispersion:
        is_held = noise.shift[0] > noise.slack
        # A prior in units of sigma raises it by as much as it pulls on the coefficients.
        raised = max(pull, 0) / np.sqrt(information[0]) if specification.dispersion == sigma else 0
        is_raised = noise.shift[0] + raised < -noise.slack
        contradicted |= bool(noise.is_wide or is_raised or (is_held and not noise.width < 1))
        is_free |= noise.is_free
    narrowed |= noise.is_narrow
    return Verdict(is_free and not contradicted, contradicted or not narrowed, too_large, distance)


def _at_mean_precision(values: np.ndarray, precision: np.ndarray) -> np.ndarray:
    """Draws spread in proportion to their own sigma. These have that of the mean information."""
    mean = (values * precision).sum(axis=0) / precision.sum()
    rescaled = mean + (values - mean) * np.sqrt(precision / precision.mean())
    return np.where(np.ptp(values, axis=0), rescaled, values)


def chance_factor(effective: float) -> float:
    """By which chance and a weak prior can change a variance, from this many effective draws."""
    return float(PRIOR_WIDTH * np.exp(MONTE_CARLO_ERRORS * np.sqrt(2 / effective)))


def variance_given(values: np.ndarray, rest: np.ndarray) -> float:
    rest, values = (
        (rest - rest.mean(axis=0)) / rest.std(axis=0).clip(min=1e-300),
        values - values.mean(),
    )
    left = values - rest @ np.linalg.lstsq(rest, values)[0]
    return float(left @ left / (len(left) - rest.shape[1] - 1))


def efficiency(posterior: xr.Dataset, names: tuple[str, ...]) -> float:
    """The share of the draws that are effective, by a few of the coefficients."""
    values = by_draw(posterior, names)
    if not np.ptp(values[:, :8], axis=0).any():
        return 1 / len(values)
    ess = diagnose(values[:, :8].reshape(posterior.sizes["chain"], posterior.sizes["draw"], -1))[0]
    return float(np.fmin(np.median(ess) / len(values), 1))


def lack_of_mixing(posterior: xr.Dataset, names: Sequence[str]) -> str | None:
    """Why the draws cannot be held against any likelihood, if the chains disagree."""
    values = flatten(posterior, names)
    worst = np.nan_to_num(diagnose(values[..., :: -(-values.shape[-1] // 64)]).r_hat).max()
    if values.shape[1] >= FEWEST_DRAWS and not np.ptp(values, axis=1).any():
        return "the sampler never moved"
    # Few draws give a high R-hat by chance.
    is_sure = worst > HIGHEST_R_HAT and posterior.sizes["draw"] >= FEWEST_DRAWS
    return f"the chains have not mixed (R-hat {worst:.1f})" if is_sure else None


def misses_the_signal(model: TableModel, posterior: xr.Dataset) -> bool:
    """Whether X explains y in ways that the draws' linear predictor does not, under any link.

    It is an F test, on the ranks of y, for adding X to a cubic in the linear predictor's ranks.
    """
    assert model.y is not None
    n, p = model.X.shape
    if model.block is not None or n < p + 10 or sparse.issparse(model.X):
        return False
    eta = model.linear_predictor(posterior, spread_draws(posterior, MOST_DRAWS // 4)).mean(axis=0)
    y, ranks = stats.rankdata(model.y), stats.rankdata(eta) / n
    smooth = np.column_stack(
        [np.vander(ranks, 4), eta, model.trials if model.trials is not None else eta]
    )
    squares = []
    for design in smooth[:, 3:4], smooth, np.hstack([smooth, model.X]):
        design = design / abs(design).max(axis=0).clip(min=1e-300)
        squares.append(((y - design @ np.linalg.lstsq(design, y)[0]) ** 2).sum())
    df = n - p - 5
    if special.fdtrc(p, df, (squares[1] - squares[2]) / p / (squares[2] / df)) < REFUSAL_LEVEL:
        return True
    # Draws that are sure of their linear predictor must at least follow y.
    draws = model.linear_predictor(posterior, spread_draws(posterior, MOST_DRAWS // 4))
    noise = (draws - draws.mean(axis=1, keepdims=True)).var(axis=0).mean()
    is_sure = noise > 0 and special.chdtrc(p, p * eta.var() / noise / 2) < REFUSAL_LEVEL
    return bool(
        is_sure and special.fdtrc(4, n - 5, (squares[0] / squares[1] - 1) * (n - 5) / 4) > 0.01
    )
