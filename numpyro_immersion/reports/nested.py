"""The nested submodels of one dense fit, and their predictions for rows that are left out.

Each search projects a posterior mean exactly. The draws then follow by the projection's derivative,
which is exact for a quadratic loss.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ..families import Law
from ..families.derivatives import information
from ..immersion.evidence import gather_evidence
from ..immersion.forward import Searches
from ..immersion.loss import values
from ..immersion.projection import widening
from ..immersion.settings import Settings
from ..read import Reading
from ..regression import Rows
from ..threads import batches, map_on_cores
from ..traces.layout import by_draw, spread_draws

# With more rows than this, several share a search, which then leaves them all out.
MOST_SEARCHES, MOST_EXACT_SEARCHES = 1000, 200
USUAL_SIZE = 20
HIGHEST_LEVERAGE = 0.95
SEARCH_ENTRIES, SCORE_ENTRIES = 2**23, 2**16


class Path(NamedTuple):
    """The search on all of a fit's rows."""

    terms: list[int]
    widening: list[np.ndarray]  # for each size, the factor on each draw's dispersion
    dropped: list[float]  # for each size, the effective number of parameters that it lacks
    rank: int


class Nested:
    """`training` holds the positions of the rows that the draws were fitted to, if not all."""

    def __init__(
        self, reading: Reading, settings: Settings, draws: int, training: np.ndarray | None = None
    ) -> None:
        self.reading, whole = reading, reading.regressions[0]
        assert whole.rows is not None
        self.rows: Rows = whole.rows
        self.regression = whole if training is None else whole.take(training)
        self.draws = spread_draws(reading.posterior, draws)
        self.evidence = gather_evidence(
            self.regression, settings, None, by_draw(reading.posterior, []), calibrate=False
        )
        self.loss = self.evidence.loss
        self.coordinates, self.size = self.loss.coordinates, self.loss.coordinates.size
        own = self.coordinates.regression
        self.dense = self.coordinates.inward(own.beta[self.draws], own.free[self.draws])

    @cached_property
    def law(self) -> Law:
        """Of every row, under the dense draws."""
        assert self.reading.model is not None and self.rows.y is not None
        law = self.reading.model.law(self.reading.posterior, self.draws)
        if self.rows.positions is not None:
            law = law.take(self.rows.positions[0])
        return law.with_response(self.rows.y) if law.y is None else law

    def columns(self, term: int) -> np.ndarray:
        """Which columns of X a term of the search has."""
        return self.coordinates.scaling.support(self.loss.geometry.membership == term)

    def term_of(self, columns: np.ndarray) -> int:
        """The term that has these columns of X; -1, which adds nothing, if they are constant."""
        share = self.coordinates.scaling.by_slot(columns)
        return int(self.loss.geometry.membership[share.argmax()]) if share.any() else -1

    @cached_property
    def _follow(self) -> np.ndarray:
        """How a small change of a point's coefficients moves the whole point."""
        if self.loss.is_exact:
            return self.loss.curvature_at(self.loss.mean).follow
        return np.zeros((self.size, len(self.loss.mean) - self.size))

    def search(self, max_size: int | None, order: Sequence[int] | None = None) -> Path:
        """By default it adds `USUAL_SIZE` terms, or twice as many as are clearly needed.

        With an `order` it adds those terms instead of searching.
        """
        loss, scaling, size = self.loss, self.coordinates.scaling, self.size
        search = Searches(loss, loss.mean[None])
        most = min(search.open_terms, scaling.n // 2 if scaling.wide else size)
        most = (
            len(order) if order is not None else most if max_size is None else min(most, max_size)
        )
        family, deviations = self.regression.family, self.dense - loss.mean
        has_noise = family is not None and family.dispersion is not None
        problem = loss.problem(self.dense, 0.0, self.draws) if has_noise else None
        path, needed, before = Path([], [], [], 0), 0, np.inf
        while True:
            own = deviations[:, :size]
            dropped = own - own @ search.images[0].T @ search.basis[0]
            points = search.points + deviations - np.hstack([dropped, dropped @ self._follow])
            path.dropped.append(loss.geometry.quadratic_form(dropped).mean() / self._unit_variance)
            factor = np.ones(len(self.draws))
            if problem is not None:
                beta, beside = scaling.outward(points[:, :size]), (points - self.dense)[:, size:]
                lost = values(problem, points)
                factor = widening(self.regression, self.evidence, self.draws, beta, beside, lost)
            path.widening.append(factor[:, None])

            left = values(search.problem, search.points)[0] / (loss.noise or 1) ** 2
            if before - left > 2 * np.log(size):
                needed = len(path.terms)
            before = left
            enough = most if max_size is not None else min(most, max(USUAL_SIZE, 2 * needed))
            if len(path.terms) >= enough:
                return path._replace(rank=search.rank)
            term = None if order is None else order[len(path.terms)]
            path.terms.append(int(search.step(term)[0]))

    def _design(self, tested: np.ndarray) -> np.ndarray:
        """How a change of a point changes the linear predictor, (columns, rows, point)."""
        rows, follow = self.rows.take(tested), self.evidence.follow
        assert follow is not None
        X = rows.X.toarray() if sparse.issparse(rows.X) else rows.X
        if self.coordinates.rows is None and (rows.effects or rows.has_unknown_terms):
            # The loss came from the draws, and so does the way in which the other terms follow.
            beta = self.regression.beta[self.draws]
            rest = np.hstack(list(self.law.eta[..., tested])) - beta @ X.T
            spread = beta.std(axis=0).clip(min=1e-300)
            standard = (beta - beta.mean(axis=0)) / spread
            X = X + np.linalg.lstsq(standard, rest - rest.mean(axis=0))[0].T / spread
        else:
            others = [sparse.csr_array(rows.free), *(effect.design for effect in rows.effects)]
            X = X + sparse.hstack(others, "csr") @ follow.T
        free = np.zeros((len(X), len(self.loss.mean) - self.size))
        if self.loss.is_exact:
            free = rows.free @ self.coordinates.free_change(np.eye(free.shape[1])).T
        design = np.hstack([self.coordinates.scaling.columns_inward(X), free])
        return design.reshape(rows.columns, rows.n, -1)

    @cached_property
    def _precision(self) -> np.ndarray:
        """Each row's information on its linear predictor, (rows, columns, columns)."""
        law = self.law
        given = {
            role: np.atleast_2d(a).mean(axis=0, keepdims=True) for role, a in law.given.items()
        }
        if law.family.quadratic:
            # For Student's t this is near enough, and it needs nothing compiled.
            found = np.broadcast_to(given["sigma"] ** -2.0, (1, 1, self.rows.n))
        else:
            found = information(law.family, law.y, law.eta.mean(1, keepdims=True), given)[:, :, 0]
        return np.moveaxis(found * self.rows.counts, -1, 0)

    @cached_property
    def _unit_variance(self) -> float:
        """That of a step of length 1 in the loss's geometry."""
        is_least_squares = self.coordinates.rows is self.regression.rows and not self.loss.is_exact
        return 1 / self._precision.sum() if is_least_squares else self.loss.noise**2

    def score(
        self, path: Path, tested: np.ndarray, weights: np.ndarray | None, validate: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each tested row's log predictive density at each size, and the terms of its search.

        `weights`, (draws, rows), leave each row out. They are None if the fit never saw the rows.
        """
        loss, size, count = self.loss, self.size, 1
        if weights is not None and (validate or loss.is_exact):
            count = min(len(tested), MOST_EXACT_SEARCHES if loss.is_exact else MOST_SEARCHES)
        owner, targets = np.arange(len(tested)) % count, np.tile(loss.mean, (count, 1))
        if weights is None:
            weights = np.full((len(self.draws), len(tested)), 1 / len(self.draws))
        elif count > 1:
            np.add.at(targets, owner, weights.T @ self.dense - self.dense.mean(axis=0))
        scores = np.empty((len(path.widening), len(tested)))
        orders = np.empty((len(tested), len(path.terms)), int)
        for part in batches(count, SEARCH_ENTRIES // (size * max(path.rank, 16))):
            own = np.flatnonzero((owner >= part.start) & (owner < part.stop))
            scores[:, own], orders[own] = self._follow_searches(
                path, targets[part], owner[own] - part.start, tested[own], weights[:, own], validate
            )
        return scores, orders

    def _follow_searches(
        self,
        path: Path,
        targets: np.ndarray,
        owner: np.ndarray,
        tested: np.ndarray,
        weights: np.ndarray,
        validate: bool,
    ) -> tuple[np.ndarray, np.ndarray]:
        """A submodel's linear predictor is the dense one, plus a shift, plus slopes on the draw."""
        search, size, design = Searches(self.loss, targets), self.size, self._design(tested)
        x = design[..., :size] + design[..., size:] @ self._follow.T
        # The slopes are those of the projected draw less those of the dense one.
        slopes, seen = -x, 0
        deviations = (self.dense - self.loss.mean)[:, :size]
        away = (targets - self.loss.mean)[owner, :size]
        runs = [
            _Run(run, self.law.take(tested[run]), np.log(weights[:, run].clip(min=1e-300)))
            for run in batches(len(tested), SCORE_ENTRIES // len(self.draws))
        ]
        scores, orders = [], np.empty((len(tested), len(path.terms)), int)
        # Of each row's linear predictor in the submodel: at first, what is left given the terms.
        rest = self.law.eta[..., tested] - deviations @ x.mT
        rest -= rest.mean(axis=1, keepdims=True)
        covariance = np.einsum("ksn,lsn->nkl", rest, rest) / len(self.draws)
        for step, factor in enumerate(path.widening):
            if step:
                orders[:, step - 1] = search.step(None if validate else path.terms[step - 1])[owner]
            for k in range(seen, search.rank):
                along = np.einsum("knp,np->kn", x, search.basis[owner, k])
                slopes += along[..., None] * search.images[owner, k]
                covariance += self._unit_variance * np.einsum("kn,ln->nkl", along, along)
            seen = search.rank
            shift = np.einsum("knq,nq->kn", design, (search.points - targets)[owner])
            shift -= np.einsum("knp,np->kn", slopes, away)
            change = slopes, shift
            if validate:
                change = _without_own_row(covariance @ self._precision[tested], slopes, shift)
            scores.append(_log_densities(runs, deviations, *change, factor))
        return np.array(scores), orders


def _without_own_row(
    leverage: np.ndarray, slopes: np.ndarray, shift: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The change in a row's linear predictor, had the projection not been fitted to that row.

    Otherwise the effect of a small group would learn the dropped terms' value in that very row.
    """
    total = leverage.trace(axis1=1, axis2=2)[:, None, None]
    leverage = leverage / np.maximum(total / HIGHEST_LEVERAGE, 1)
    growth = np.linalg.inv(np.eye(len(shift)) - leverage)
    return np.einsum("nkl,lnp->knp", growth, slopes), np.einsum("nkl,ln->kn", growth, shift)


class _Run(NamedTuple):
    """Rows that are few enough for all their draws to stay in the processor's cache."""

    rows: slice
    law: Law
    log_weights: np.ndarray


def _log_densities(
    runs: list[_Run],
    deviations: np.ndarray,
    slopes: np.ndarray,
    shift: np.ndarray,
    factor: np.ndarray,
) -> np.ndarray:
    def log_density(run: _Run) -> np.ndarray:
        eta = deviations @ slopes[:, run.rows].mT
        eta += shift[:, None, run.rows]
        eta += run.law.eta
        terms = run.law._replace(eta=eta).widened(factor).log_likelihood() + run.log_weights
        # A draw that leaves the family's range, as by crossing two cutpoints, predicts nothing.
        np.fmax(terms, -1e100, out=terms)
        top = terms.max(axis=0)
        terms -= top
        return top + np.log(np.exp(terms, out=terms).sum(axis=0))

    return np.concatenate(map_on_cores(log_density, runs))
