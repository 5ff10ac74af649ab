"""Split Hamiltonian Monte Carlo for a regression with normal priors, on many walkers at once.

Positions are whitened by a normal approximation of the posterior. Under that alone a trajectory is
a rotation, and a quarter turn gives an independent draw. Kicks between parts of the turn add what
the approximation lacks, and a Metropolis step makes the whole exact.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from ..families import Family, Law
from ..families.derivatives import LONG_TILE, score

FEWEST_WALKERS, MOST_WALKERS = 8, 64
WARMUP, MOST_STAGES, MOST_KICKS, MOST_THINNING = 12, 6, 64, 10
LEAST_ACCEPTANCE, LEAST_OWN_ACCEPTANCE, MOST_CORRELATION = 0.75, 0.3, 0.4
MOST_NEWTON_STEPS = 200
# For differences, which need no compiling. The Metropolis step forgives any error in them.
NUDGE = 1e-3


@dataclass(frozen=True)
class Posterior:
    """A position is the coefficients of `design`, and then the logarithm of any dispersion."""

    family: Family
    design: np.ndarray
    y: np.ndarray
    offset: np.ndarray | float
    data: dict[str, np.ndarray]
    scales: np.ndarray  # of the priors, which are normal around zero

    def law(self, positions: np.ndarray) -> Law:
        eta = positions[:, : self.design.shape[1]] @ self.design.T + self.offset
        dispersion = {role: np.exp(positions[:, -1:]) for role in self.family.parameters}
        return Law(self.family, eta[None], self.data | dispersion, self.y)

    def _kernel(self, law: Law, shift: float = 0.0) -> np.ndarray:
        return self.family.kernel((self.y,), law.eta[0] + shift, law.given)

    def _log_likelihood(self, positions: np.ndarray) -> np.ndarray:
        law = self.law(positions)
        return (law.log_likelihood() if self.family.parameters else self._kernel(law)).sum(axis=1)

    def _along_dispersion(self, positions: np.ndarray, step: float) -> np.ndarray:
        moved = positions.copy()
        moved[:, -1] += step
        return self._log_likelihood(moved)

    def log_density(self, positions: np.ndarray) -> np.ndarray:
        return self._log_likelihood(positions) - ((positions / self.scales) ** 2).sum(axis=1) / 2

    def gradient(self, positions: np.ndarray) -> np.ndarray:
        law, gradient = self.law(positions), -positions / self.scales**2
        scores = score(self.family, (self.y,), law.eta, law.given)[0]
        gradient[:, : self.design.shape[1]] += scores @ self.design
        if self.family.parameters:
            low, high = (self._along_dispersion(positions, step) for step in (-NUDGE, NUDGE))
            gradient[:, -1] += (high - low) / (2 * NUDGE)
        return gradient

    def likelihood_derivatives(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log likelihood's mean gradient over the positions, and its mean curvature.

        The dispersion is orthogonal to the coefficients, so their cross terms are left out.
        """
        law = self.law(positions)
        slope, bend = _differences([self._kernel(law, k * NUDGE) for k in (-1, 0, 1)], NUDGE)
        gradient, curvature = slope @ self.design, self.design.T * bend @ self.design
        if not self.family.parameters:
            return gradient, curvature
        step = 10 * NUDGE
        values = [self._along_dispersion(positions, k * step) for k in (-1, 0, 1)]
        slope, bend = _differences(values, step)
        return np.append(gradient, slope), linalg.block_diag(curvature, bend)

    @np.errstate(all="ignore")
    def approximate(self) -> tuple[np.ndarray, np.ndarray]:
        """The mode, by Newton's method, and a root R of the covariance R'R there."""
        mode = np.zeros(len(self.scales))
        for _ in range(MOST_NEWTON_STEPS):
            gradient, curvature = self.likelihood_derivatives(mode[None])
            gradient -= mode / self.scales**2
            curvature += np.diag(self.scales**-2.0)
            step = np.linalg.solve(curvature, gradient)
            if gradient @ step < 1e-3:
                break
            tried = mode + np.outer(0.5 ** np.arange(0, 40, 2), step)
            mode = tried[np.nanargmax(self.log_density(tried))]
        return mode, np.linalg.inv(np.linalg.cholesky(curvature))


def _differences(values: list[np.ndarray], step: float) -> tuple[np.ndarray, np.ndarray]:
    """From values one step apart, the mean slope and minus the mean second derivative."""
    low, middle, high = (value.mean(axis=0) for value in values)
    return (high - low) / (2 * step), np.maximum(2 * middle - low - high, 0) / step**2


class _Walkers:
    def __init__(self, posterior: Posterior, count: int, rng: np.random.Generator) -> None:
        self.posterior, self.rng, self.kicks = posterior, rng, 2
        self.centre, self.root = posterior.approximate()
        # Near the mode: far out in a tail that is lighter than the normal, a walker would stick.
        self.place(self.centre + 0.5 * rng.standard_normal((count, len(self.centre))) @ self.root)

    def place(self, positions: np.ndarray) -> None:
        self.z = np.linalg.solve(self.root.T, (positions - self.centre).T).T
        self.density = self.posterior.log_density(positions)
        self.force = self._force(self.z)

    def _force(self, z: np.ndarray) -> np.ndarray:
        return self.posterior.gradient(self.centre + z @ self.root) @ self.root.T + z

    def run(self, steps: int) -> tuple[np.ndarray, np.ndarray]:
        """Each step's positions, and each walker's share of accepted moves."""
        visited, accepted = np.empty((steps, *self.z.shape)), np.zeros(len(self.z))
        for step in range(steps):
            z, force = self.z, self.force
            momentum = start = self.rng.standard_normal(z.shape)
            angle = self.rng.uniform(0.45, 0.65, (len(z), 1)) * np.pi / self.kicks
            cos, sin = np.cos(angle), np.sin(angle)
            for _ in range(self.kicks):
                momentum = momentum + angle / 2 * force
                z, momentum = cos * z + sin * momentum, cos * momentum - sin * z
                force = self._force(z)
                momentum = momentum + angle / 2 * force
            density = self.posterior.log_density(self.centre + z @ self.root)
            gain = density - self.density + np.sum(start**2 - momentum**2, axis=1) / 2
            moves = np.log(self.rng.random(len(z))) < gain
            for state, new in (self.z, z), (self.force, force), (self.density, density):
                state[moves] = new[moves]
            visited[step] = self.z
            accepted += moves
        return self.centre + visited @ self.root, accepted / steps

    def warm_up(self) -> float:
        """Add kicks and refit the approximation until the walkers mix; give their correlation."""
        for stage in range(MOST_STAGES):
            visited, accepted = self.run(WARMUP * 2 ** min(stage, 3))
            later = visited[len(visited) // 3 :]
            correlation = _worst_correlation(later)
            # One walker that sticks would give as many copies of one draw.
            is_moving = accepted.mean() > LEAST_ACCEPTANCE and accepted.min() > LEAST_OWN_ACCEPTANCE
            if (is_moving and correlation < MOST_CORRELATION) or stage == MOST_STAGES - 1:
                break
            if not is_moving:
                self.kicks = min(-(-self.kicks * 5 // 3), MOST_KICKS)
            flat = later.reshape(-1, later.shape[-1])
            if stage and len(flat) > 20 * flat.shape[1]:
                # The posterior is far from its approximation at the mode, so take its own moments.
                self.centre = flat.mean(axis=0)
                self.root = np.linalg.cholesky(np.atleast_2d(np.cov(flat.T))).T
                self.place(visited[-1])
        return correlation


def _worst_correlation(visited: np.ndarray) -> float:
    """From one step to the next, of (steps, walkers, parameters)."""
    standard = (visited - visited.mean(axis=(0, 1))) / visited.std(axis=(0, 1))
    return float(np.nan_to_num((standard[1:] * standard[:-1]).mean(axis=(0, 1)), nan=1).max())


@np.errstate(all="ignore")
def sample(posterior: Posterior, draws: int, chains: int, rng: np.random.Generator) -> np.ndarray:
    """(chains, draws, parameters). A chain is several walkers' draws, one walker after another."""
    wanted = int(np.clip(LONG_TILE // len(posterior.y), FEWEST_WALKERS, MOST_WALKERS))
    per_chain = -(-wanted // chains)
    walkers = _Walkers(posterior, per_chain * chains, rng)
    correlation = np.clip(walkers.warm_up(), 0.01, 0.99)
    thinning = min(int(np.ceil(np.log(MOST_CORRELATION) / np.log(correlation))), MOST_THINNING)
    visited = walkers.run(-(-draws // per_chain) * thinning)[0][thinning - 1 :: thinning]
    return visited.swapaxes(0, 1).reshape(chains, -1, visited.shape[-1])[:, :draws]
