"""The reference of a model with random effects: its marginal fit, with a flat prior on the rest.

The variances maximise Laplace's approximation to the restricted likelihood, which is REML for a
Gaussian model. The errors allow for the variances being estimated. As in lme4, each effect is a
triangular factor times standard normals, so that a variance can be zero.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, sparse
from scipy.sparse.linalg import splu

from ..coordinates import Coordinates
from ..families.derivatives import matrix_root
from .distribution import Reference
from .likelihood import FAINT_PRECISION, NUDGE, Likelihood, inverse_root, step_length

MOST_STEPS = 60


class Marginal(NamedTuple):
    """The marginal likelihood as a least-squares problem in the coefficients and free parameters.

    Its rows are those of the data, less what the random effects take up, and then their prior's.
    """

    reference: Reference
    design: np.ndarray  # in the user's units; its cross-products are the marginal precision
    response: np.ndarray
    absorbed: np.ndarray  # how far each column moves the random effects, (effects, p + r)
    sigma: float  # the noise of a row; 1 in a family that has none


class _System(NamedTuple):
    """The weighted least-squares problem at one value of everything."""

    roots: Any  # of the rows' weights
    factor: Any  # of the precision of the standard normals
    absorbed: np.ndarray
    rest: np.ndarray  # the design, less what the random effects take up
    precision: np.ndarray  # of the coefficients


class _Model:
    def __init__(self, likelihood: Likelihood) -> None:
        self.likelihood, effects = likelihood, likelihood.rows.effects
        self.X = likelihood.design.reshape(-1, likelihood.design.shape[-1])
        self.Z = sparse.hstack([effect.design for effect in effects], "csr")
        # The variances are measured against their first guesses.
        self.guesses = [np.linalg.cholesky(effect.covariance) for effect in effects]
        self.groups = [effect.design.shape[1] // len(effect.covariance) for effect in effects]
        identities = [np.eye(len(g))[np.tril_indices(len(g))] for g in self.guesses]
        self.edges = np.cumsum([len(part) for part in identities])
        self.start = np.concatenate([*identities, likelihood.other_start])
        self.beta, self.normals = likelihood.start.copy(), np.zeros(self.Z.shape[1])
        # Keeps a separated fit finite while the variances are sought.
        self.hold = FAINT_PRECISION * likelihood.family.separable
        self.identity = sparse.eye_array(self.Z.shape[1], format="csc")

    def place(self, variances: np.ndarray) -> None:
        *parts, others = np.split(variances, self.edges)
        blocks = []
        for part, guess, groups in zip(parts, self.guesses, self.groups):
            lower = np.zeros_like(guess)
            lower[np.tril_indices(len(guess))] = part
            blocks.append(sparse.kron(sparse.eye_array(groups), guess @ lower))
        self.spread = sparse.block_diag(blocks, "csr")
        self.scaled, self.given = self.Z @ self.spread, self.likelihood.given(others)

    def eta(self, beta: np.ndarray, normals: np.ndarray) -> np.ndarray:
        offset = self.likelihood.offset
        return (self.X @ beta + self.scaled @ normals).reshape(offset.shape) + offset

    def factorise(self, weights: np.ndarray) -> tuple[Any, Any, Any]:
        K, _, n = weights.shape
        row, column = (np.arange(n) + n * np.indices((K, K))[..., None]).reshape(2, -1)
        roots = sparse.csr_array((matrix_root(weights).ravel(), (row, column)))
        weighted = roots @ self.scaled
        precision = (weighted.T @ weighted + self.identity).tocsc()
        return roots, weighted, splu(precision, "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True})

    def system(self, weights: np.ndarray) -> _System:
        roots, weighted, factor = self.factorise(weights)
        absorbed = factor.solve(weighted.T @ (roots @ self.X))
        rest = self.X - self.scaled @ absorbed
        whitened = roots @ rest
        precision = whitened.T @ whitened + absorbed.T @ absorbed
        return _System(
            roots, factor, absorbed, rest, precision + self.hold * np.eye(len(precision))
        )

    def objective(self, beta: np.ndarray, normals: np.ndarray, tilt: np.ndarray) -> float:
        away = beta - self.likelihood.start
        fit = self.likelihood.value(self.eta(beta, normals), self.given)
        return fit + tilt @ beta - (normals @ normals + self.hold * away @ away) / 2

    def find_mode(self, tilt: np.ndarray) -> _System:
        """Move the coefficients and the effects to their joint mode; `tilt` adds to the score."""
        likelihood, K = self.likelihood, len(self.likelihood.offset)
        is_linear = likelihood.family.name in ("gaussian", "lognormal")
        for _ in range(MOST_STEPS):
            eta = self.eta(self.beta, self.normals)
            scores, observed = likelihood.derivatives(eta, self.given)
            if K == 1 and (observed[0, 0] <= 0).any():
                # An outlier bends a heavy-tailed likelihood the wrong way.
                observed = np.maximum(
                    observed[:1, :1], likelihood.information(eta, self.given) / 20
                )
            system, score = self.system(observed[:K, :K]), scores[:K].ravel()
            own = self.scaled.T @ score - self.normals
            pull = score @ self.X + tilt - self.hold * (self.beta - likelihood.start)
            step = np.linalg.solve(system.precision, pull - own @ system.absorbed)
            shift = system.factor.solve(own) - system.absorbed @ step
            if is_linear:
                self.beta, self.normals = self.beta + step, self.normals + shift
                return system
            move = abs(self.X @ step + self.scaled @ shift) * (likelihood.family.link != "identity")
            length = step_length(
                partial(self.objective, tilt=tilt),
                [self.beta, self.normals],
                [step, shift],
                move.max(),
            )
            self.beta, self.normals = self.beta + length * step, self.normals + length * shift
            if pull @ step + own @ shift < 1e-10:
                break
        return self.system(likelihood.information(self.eta(self.beta, self.normals), self.given))

    def criterion(self, variances: np.ndarray) -> tuple[float, _System]:
        """Minus the restricted log likelihood."""
        self.place(variances)
        system, tilt = self.find_mode(np.zeros(len(self.beta))), np.zeros(len(self.beta))
        volume = _log_determinant(system.factor) + np.linalg.slogdet(system.precision)[1]
        edge = FAINT_PRECISION * ((variances - self.start)[self.edges[-1] :] ** 2).sum()
        return (volume + edge) / 2 - self.objective(self.beta, self.normals, tilt), system

    def tilt(self, system: _System) -> np.ndarray:
        """What integrating out the effects, and Firth's correction, add to the joint score."""
        likelihood, eta = self.likelihood, self.eta(self.beta, self.normals)
        rest, base = system.rest.reshape(*eta.shape, -1), _log_determinant(system.factor)
        moved = (eta + NUDGE * column for column in np.moveaxis(rest, -1, 0))
        factors = (self.factorise(likelihood.information(at, self.given))[2] for at in moved)
        tilt = np.array([base - _log_determinant(factor) for factor in factors]) / (2 * NUDGE)
        if likelihood.family.separable:
            whitened = rest @ inverse_root(system.precision)
            tilt += likelihood.firth(eta, self.given, whitened).ravel() @ system.rest
        return tilt


def _log_determinant(factor: Any) -> float:
    return float(np.log(abs(factor.U.diagonal())).sum())


def marginal_fit(coordinates: Coordinates) -> Marginal:
    likelihood = Likelihood(coordinates)
    model, family, rows = _Model(likelihood), likelihood.family, likelihood.rows
    basis = coordinates.outward(coordinates.whitening)
    # Wide enough for any fit, and they keep the line search from overflowing. The family's own
    # parameters are on the scale of their links.
    reach = np.where(np.arange(len(model.start)) < model.edges[-1], 30, 6)
    variances = optimize.minimize(
        lambda at: model.criterion(at)[0],
        model.start,
        method="L-BFGS-B",
        bounds=optimize.Bounds(model.start - reach, model.start + reach),
        options={"eps": 1e-6, "ftol": 1e-11, "gtol": 1e-3},
    ).x
    df, gain = _allow_for_variances(model, variances, basis)
    system, tilt = model.criterion(variances)[1], np.zeros(len(basis))
    for _ in range(0 if family.quadratic else MOST_STEPS):
        before, tilt = model.beta, (tilt + 3 * model.tilt(system)) / 4
        system = model.find_mode(tilt)
        if (model.beta - before) @ system.precision @ (model.beta - before) < 1e-5:
            break

    eta = model.eta(model.beta, model.normals)
    scores = likelihood.derivatives(eta, model.given)[0][: len(eta)].ravel()
    within = system.roots @ system.rest
    whitening = inverse_root(system.precision)
    claimed = whitening.T @ basis
    root = np.vstack([claimed, gain])
    if family.sandwich and not family.dispersion:
        excess = _dispersion(model, system, eta, scores) - 1
        extra = np.linalg.qr(within, mode="r") @ whitening @ claimed * np.sqrt(max(excess, 0))
        root = np.vstack([root, extra])
    kind = "the marginal fit of the mixed model"
    reference = Reference(kind, model.beta @ basis, root, claimed, df, coordinates.aliases())

    size = len(coordinates.follow), coordinates.follow.shape[1]
    inward = coordinates.whitened(coordinates.inward(*np.split(np.eye(sum(size)), size[:1], 1))).T
    design = np.vstack([within, system.absorbed])
    residuals = np.r_[scores / system.roots.diagonal().clip(min=1e-150), model.normals]
    sigma = np.mean(model.given["sigma"] ** -2.0 * rows.counts) ** -0.5 if family.quadratic else 1.0
    absorbed = model.spread @ system.absorbed @ inward
    return Marginal(reference, design @ inward, design @ model.beta + residuals, absorbed, sigma)


def _dispersion(model: _Model, system: _System, eta: np.ndarray, scores: np.ndarray) -> float:
    """Pearson's statistic over its degrees of freedom."""
    weights = model.likelihood.information(eta, model.given)
    stiffer = _log_determinant(model.factorise(weights * np.exp(NUDGE))[2])
    used = (stiffer - _log_determinant(system.factor)) / NUDGE + len(model.beta)
    return float((scores**2 / weights.ravel().clip(min=1e-300)).sum() / max(len(scores) - used, 1))


def _allow_for_variances(
    model: _Model, variances: np.ndarray, basis: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each coefficient's degrees of freedom, and a root of what its covariance gains.

    The first is twice its variance squared, over the variance of that estimate (Satterthwaite). The
    second is twice the covariance that the estimate takes from the estimated variances: once for
    itself, and once because the fitted covariance is too small by as much (Kenward and Roger).
    """
    steps, h = np.eye(len(variances)), 0.01

    def at(shift: np.ndarray) -> tuple[float, np.ndarray]:
        """The criterion; and the coefficients' variances and estimates, (2, p)."""
        value, system = model.criterion(variances + h * shift)
        root = inverse_root(system.precision).T @ basis
        return value, np.array([(root**2).sum(axis=0), model.beta @ basis])

    middle, (variance, _) = at(0 * steps[0])
    up, down = ([at(sign * step) for step in steps] for sign in (1, -1))
    curvature = np.diag([a[0] + b[0] - 2 * middle for a, b in zip(up, down)])
    for j, k in zip(*np.tril_indices(len(steps), -1)):
        both = at(steps[j] + steps[k])[0] - up[j][0] - up[k][0] + middle
        curvature[j, k] = curvature[k, j] = both
    values, vectors = np.linalg.eigh(curvature)
    kept = values > 1e-7 * values[-1]
    slopes = np.stack([a[1] - b[1] for a, b in zip(up, down)], axis=1) / 2
    of_variance, of_estimate = (vectors[:, kept] / np.sqrt(values[kept])).T @ slopes
    uncertainty, df = (of_variance**2).sum(axis=0), np.full(len(variance), np.inf)
    np.divide(2 * variance**2, uncertainty, df, where=uncertainty > 0)
    return df.clip(min=1), np.sqrt(2) * of_estimate
