"""The reference of any other likelihood: its maximum, with Firth's correction where that can lie
at infinity.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..coordinates import Coordinates
from ..errors import ConvergenceError
from ..families import Family, Given, Law
from ..families.derivatives import derivatives, information, matrix_root
from ..families.links import OF_PROBABILITIES
from ..regression import Regression
from .distribution import Reference
from .linear import describe
from .sandwich import by_cluster, by_row, root_of

MOST_STEPS = 300
# The most that one step may move a row on the scale of a link.
LONGEST_STEP = 3.0
# Holds a parameter whose maximum is at the edge, as alpha's is for counts that are Poisson.
FAINT_PRECISION = 1e-4
# A search starts from a linear predictor within this distance of its middle.
TAME = 4.0
NUDGE = 1e-4


class Likelihood:
    """The log likelihood of the rows, in whitened coefficients and the family's parameters."""

    def __init__(self, coordinates: Coordinates) -> None:
        regression: Regression = coordinates.regression
        rows, p = regression.rows, regression.beta.shape[1]
        assert regression.family is not None and rows is not None and rows.y is not None
        self.family: Family = regression.family
        self.rows, self.y, self.counts, self.parameters = (
            rows,
            rows.y,
            rows.counts,
            regression.parameters,
        )
        self.design = (coordinates.design() @ coordinates.whitening.T).reshape(
            rows.columns, rows.n, -1
        )
        self.offset = np.broadcast_to(rows.offset, rows.columns * rows.n).reshape(-1, rows.n)
        self.start = coordinates.whitened(coordinates.inward(*np.split(regression.mean, [p])))
        if self.family.separable and self.family.link != "identity":
            self.start = self._tamed(self.start)
        own = [self.parameters[role] for role in self.family.parameters]
        self.other_start = np.concatenate([np.empty(0), *(a.draws.mean(axis=0) for a in own)])
        self.edges = np.cumsum([0, *(a.design.shape[1] for a in own)])
        # Each parameter's design, in the place that its coefficients have among them all.
        self.other_design = np.zeros((len(own), rows.n, self.edges[-1]))
        for k, parameter in enumerate(own):
            self.other_design[k, :, self.edges[k] : self.edges[k + 1]] = parameter.design

    def _tamed(self, start: np.ndarray) -> np.ndarray:
        """Under separation the posterior mean can lie where the likelihood is flat to rounding."""
        eta = self.design @ start + self.offset
        middle = np.median(eta) if self.family.link not in (*OF_PROBABILITIES, "softmax") else 0
        tame = middle + TAME * np.tanh((eta - middle) / TAME) - self.offset
        return np.einsum("knq,kn,n->q", self.design, tame, self.counts) / (
            len(eta) * self.counts.sum()
        )

    def given(self, others: np.ndarray) -> dict[str, np.ndarray]:
        parts = zip(self.family.parameters, np.split(others, self.edges[1:-1]))
        return {role: self.parameters[role].at(part) for role, part in parts} | self.rows.data

    def value(self, eta: np.ndarray, given: Given) -> float:
        total = Law(self.family, eta, dict(given), self.y).log_likelihood() @ self.counts
        return float(total) if np.isfinite(total) else -np.inf

    def derivatives(self, eta: np.ndarray, given: Given) -> tuple[np.ndarray, np.ndarray]:
        statistic = self.family.statistic(self.y, self.family.columns(eta), given)
        first, second = derivatives(self.family, statistic, eta, given)
        return first * self.counts, second * self.counts

    def information(self, eta: np.ndarray, given: Given) -> np.ndarray:
        return information(self.family, self.y, eta, given) * self.counts

    def firth(self, eta: np.ndarray, given: Given, whitened: np.ndarray) -> np.ndarray:
        """What Jeffreys' prior adds to each row's score, for a design of unit information."""
        spread, steps = np.einsum("anq,bnq->abn", whitened, whitened), NUDGE * np.eye(len(eta))
        slopes = [
            self.information(eta + step[:, None], given)
            - self.information(eta - step[:, None], given)
            for step in steps
        ]
        return np.einsum("abn,kabn->kn", spread, np.array(slopes)) / (4 * NUDGE)


def weigh(weights: np.ndarray, design: np.ndarray) -> np.ndarray:
    """Each row's matrix of weights, (k, k, n), times its design, (k, n, q)."""
    return (
        weights[0, 0, :, None] * design
        if len(design) == 1
        else np.einsum("abn,bnq->anq", weights, design)
    )


def cross(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.tensordot(first, second, ((0, 1), (0, 1)))


def inverse_root(matrix: np.ndarray) -> np.ndarray:
    """R with R R' the inverse of a symmetric matrix, whose eigenvalues are made positive."""
    values, vectors = np.linalg.eigh(matrix)
    return vectors / np.sqrt(abs(values).clip(min=1e-14 * abs(values).max() + 1e-300))


def step_length(
    objective: Callable[..., float],
    point: list[np.ndarray],
    step: list[np.ndarray],
    longest_move: float,
) -> float:
    """The first of ever shorter steps that loses nothing but rounding."""
    here, length = objective(*point), min(1.0, LONGEST_STEP / max(longest_move, 1e-300))
    for _ in range(40):
        if objective(*(at + length * move for at, move in zip(point, step))) - here >= -1e-9:
            break
        length /= 2
    return length


class _Fit(NamedTuple):
    coefficients: np.ndarray
    eta: np.ndarray
    given: dict[str, np.ndarray]
    adjustment: np.ndarray  # Firth's, to each row's score


def maximum_likelihood(coordinates: Coordinates) -> Reference:
    likelihood = Likelihood(coordinates)
    family, rows, (K, n, q) = likelihood.family, likelihood.rows, likelihood.design.shape
    fit, clusters = _maximise(likelihood), rows.clusters
    basis = coordinates.outward(coordinates.whitening)
    # From here on the Fisher information of the coefficients is the identity.
    weights = likelihood.information(fit.eta, fit.given)
    whitening = inverse_root(cross(likelihood.design, weigh(weights, likelihood.design)))
    design, contrasts = likelihood.design @ whitening, whitening.T @ basis
    centre, aliases = fit.coefficients @ basis, coordinates.aliases()
    kind = "Firth's estimate" if family.separable else "maximum likelihood"
    if not family.sandwich and clusters is None and coordinates.are_repeats:
        return Reference(kind, centre, contrasts, contrasts, np.full(len(centre), np.inf), aliases)

    scores, observed = likelihood.derivatives(fit.eta, fit.given)
    roots, repeats = matrix_root(weights), np.ones(n)
    by_rows = clusters is None and K == 1
    if by_rows and coordinates.are_repeats:
        repeats = rows.counts
    scores = scores / np.sqrt(repeats)
    inverses = np.linalg.pinv(np.moveaxis(roots, -1, 0), 1e-7, hermitian=True)
    working = weigh(roots, design).reshape(K * n, q)
    residuals = np.einsum("nab,bn->an", inverses, scores[:K]).ravel()
    others = np.einsum("an,anq->nq", scores[K:], likelihood.other_design)
    others = np.pad(others, [(0, (K - 1) * n), (0, 0)])
    if by_rows:
        meat, df = by_row(
            lambda part: (working[part], residuals[part], others[part]), contrasts, repeats
        )
    else:
        labels = np.tile(np.arange(n) if clusters is None else clusters, K)
        meat, df = by_cluster((working, residuals, others), contrasts, labels)
    if K == 1:
        # Firth's correction adds half an event for each parameter. Its variance is all that a
        # group with no events has.
        leverage = np.einsum("nq,nq->n", working, working).clip(min=1e-300)
        meat[:q, :q] += design[0].T * (2 * fit.adjustment[0] ** 2 / leverage) @ design[0]
    joint = _joint(design, likelihood.other_design)
    hessian = cross(joint, weigh(observed, joint))
    hessian[q:, q:] += FAINT_PRECISION * np.eye(len(hessian) - q)
    root = inverse_root(hessian)
    robust = root_of(meat) @ root @ root[:q].T @ contrasts
    return Reference(f"{kind} with {describe(clusters)}", centre, robust, contrasts, df, aliases)


def _joint(design: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The design of the linear predictor and the family's parameters together."""
    (K, n, q), (A, _, r) = design.shape, others.shape
    joint = np.zeros((K + A, n, q + r))
    joint[:K, :, :q], joint[K:, :, q:] = design, others
    return joint


def _maximise(likelihood: Likelihood) -> _Fit:
    """Newton's method from the posterior mean, with Firth's adjustment fixed within a step."""
    design, (K, _, q) = likelihood.design, likelihood.design.shape
    joint = _joint(design, likelihood.other_design)
    start = np.r_[likelihood.start, likelihood.other_start]
    at, precision = start.copy(), FAINT_PRECISION * (np.arange(len(start)) >= q)
    adjustment, repeats = np.zeros(design.shape[:2]), np.ones(design.shape[1])

    def objective(point: np.ndarray) -> float:
        eta = design @ point[:q]
        fit = likelihood.value(eta + likelihood.offset, likelihood.given(point[q:]))
        return fit + np.vdot(adjustment, eta) - precision @ (point - start) ** 2 / 2

    decrement = np.inf
    for _ in range(MOST_STEPS):
        eta, given = design @ at[:q] + likelihood.offset, likelihood.given(at[q:])
        scores, observed = likelihood.derivatives(eta, given)
        if likelihood.family.separable:
            weighted = weigh(likelihood.information(eta, given), design)
            whitening = inverse_root(cross(design, weighted))
            whitened = design @ whitening
            adjustment = likelihood.firth(eta, given, whitened)
            scores[:K] += adjustment
            # Jeffreys' prior bends the objective about as much as this many more rows would.
            repeats = 1 + np.einsum("knq,knq->n", whitened, weighted @ whitening) / K
        gradient = np.tensordot(scores, joint, 2) - precision * (at - start)
        hessian = cross(joint, weigh(observed * repeats, joint)) + np.diag(precision)
        if not np.isfinite(hessian).all():
            break
        root = inverse_root(hessian)
        step = root @ (gradient @ root)
        before, decrement = decrement, gradient @ step
        # Near the top, rounding can stop all progress, as when a dispersion tends to infinity.
        if decrement < 1e-12 or before <= decrement < 1e-4:
            return _Fit(at[:q], eta, given, adjustment)
        move = abs(joint @ step)
        # An identity link has the units of y, and a quadratic log likelihood needs no limit. A row
        # that lies far out may move in proportion.
        move[:K] *= (likelihood.family.link != "identity") / (abs(eta) / TAME).clip(min=1)
        at += step * step_length(objective, [at], [step], move.max())
    raise ConvergenceError(
        f"The {likelihood.family.name} likelihood has no maximum that could be found, so the "
        "intervals cannot be calibrated. Check that the sampler converged; or pass only the trace "
        "and coefficients=, to use the draws alone."
    )
