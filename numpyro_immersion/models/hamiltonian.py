"""Split Hamiltonian Monte Carlo for a regression with normal priors, on many walkers at once.

Positions are whitened by a normal approximation of the posterior. Under that alone a trajectory is
a rotation, and a quarter turn gives an independent draw. Kicks between parts of the turn add what
the approximation lacks, and a Metropolis step makes the whole exact.
"""

from dataclasses import dataclass

import numpy as np

from ..families import Family, Law
from ..families.derivatives import LONG_TILE, score

FEWEST_WALKERS, MOST_WALKERS = 8, 64
WARMUP, MOST_STAGES, MOST_KICKS, MOST_THINNING = 12, 6, 64, 10
LEAST_ACCEPTANCE, MOST_CORRELATION = 0.75, 0.4
NUDGE = 1e-4


@dataclass(frozen=True)
class Posterior:
    """A position is the coefficients of `design`, and then the logarithm of any dispersion."""

    family: Family
    design: np.ndarray
    y: np.ndarray
    offset: np.ndarray | float
    data: dict[str, np.ndarray]
    scales: np.ndarray  # of the priors, which are normal around zero

    def at(self, positions: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        eta = positions[:, : self.design.shape[1]] @ self.design.T + self.offset
        return eta[None], self.data | {
            role: np.exp(positions[:, -1:]) for role in self.family.parameters
        }

    def _pointwise(self, eta: np.ndarray, given: dict[str, np.ndarray]) -> np.ndarray:
        if self.family.parameters:
            return Law(self.family, eta, given, self.y).log_likelihood()
        return self.family.kernel((self.y,), eta[0], given)

    def log_density(self, positions: np.ndarray) -> np.ndarray:
        return (
            self._pointwise(*self.at(positions)).sum(axis=1)
            - ((positions / self.scales) ** 2).sum(axis=1) / 2
        )

    def gradient(self, positions: np.ndarray) -> np.ndarray:
        """A difference serves for the dispersion: the Metropolis step forgives any error."""
        eta, given = self.at(positions)
        gradient = -positions / self.scales**2
        gradient[:, : self.design.shape[1]] += (
            score(self.family, (self.y,), eta, given)[0] @ self.design
        )
        if self.family.parameters:
            step = NUDGE * np.eye(len(self.scales))[-1]
            gradient[:, -1] = (
                self.log_density(positions + step) - self.log_density(positions - step)
            ) / (2 * NUDGE)
        return gradient

    def approximate(self) -> tuple[np.ndarray, np.ndarray]:
        """The mode, and a root R of the covariance R'R there, by Newton's method on differences."""
        mode, width, steps = (
            np.zeros(len(self.scales)),
            self.design.shape[1],
            NUDGE * np.array([-1, 0, 1]),
        )
        for _ in range(200):
            eta, given = self.at(mode[None])
            low, middle, high = self._pointwise(eta + steps[:, None], given)
            gradient, hessian = -mode / self.scales**2, np.diag(self.scales**-2.0)
            gradient[:width] += (high - low) / (2 * NUDGE) @ self.design
            hessian[:width, :width] += (
                self.design.T * ((2 * middle - low - high) / NUDGE**2).clip(min=0) @ self.design
            )
            if self.family.parameters:
                low, middle, high = self.log_density(
                    mode + 100 * np.outer(steps, np.eye(len(mode))[-1])
                )
                gradient[-1] = (high - low) / (200 * NUDGE)
                hessian[-1, -1] = max(
                    (2 * middle - low - high) / (100 * NUDGE) ** 2, hessian[-1, -1]
                )
            step = np.linalg.solve(hessian, gradient)
            if gradient @ step < 1e-3:
                break
            tried = mode + np.outer(0.5 ** np.arange(0, 24, 2), step)
            mode = tried[np.nanargmax(self.log_density(tried))]
        return mode, np.linalg.inv(np.linalg.cholesky(hessian))


class _Walkers:
    def __init__(self, posterior: Posterior, count: int, rng: np.random.Generator) -> None:
        self.posterior, self.rng, self.kicks = posterior, rng, 2
        self.centre, self.root = posterior.approximate()
        # Near the mode, since far out in a tail that is lighter than the normal a walker would stick.
        self.place(self.centre + 0.5 * rng.standard_normal((count, len(self.centre))) @ self.root)

    def place(self, positions: np.ndarray) -> None:
        self.z = np.linalg.solve(self.root.T, (positions - self.centre).T).T
        self.density, self.force = self.posterior.log_density(positions), self._force(self.z)

    def _force(self, z: np.ndarray) -> np.ndarray:
        return self.posterior.gradient(self.centre + z @ self.root) @ self.root.T + z

    def run(self, steps: int) -> tuple[np.ndarray, np.ndarray]:
        """Each step's positions, and each walker's share of accepted moves."""
        visited, accepted = np.empty((steps, *self.z.shape)), np.zeros(len(self.z))
        for step in range(steps):
            z, force, start = self.z, self.force, self.rng.standard_normal(self.z.shape)
            angle = self.rng.uniform(0.45, 0.65, (len(z), 1)) * np.pi / self.kicks
            momentum, cos, sin = start, np.cos(angle), np.sin(angle)
            for _ in range(self.kicks):
                momentum = momentum + angle / 2 * force
                z, momentum = cos * z + sin * momentum, cos * momentum - sin * z
                force = self._force(z)
                momentum = momentum + angle / 2 * force
            density = self.posterior.log_density(self.centre + z @ self.root)
            gain = density - self.density + (start**2 - momentum**2).sum(axis=1) / 2
            moves = np.log(self.rng.random(len(z))) < gain
            self.z[moves], self.force[moves], self.density[moves] = (
                z[moves],
                force[moves],
                density[moves],
            )
            visited[step], accepted = self.z, accepted + moves
        return self.centre + visited @ self.root, accepted / steps


@np.errstate(all="ignore")
def sample(posterior: Posterior, total: int, chains: int, rng: np.random.Generator) -> np.ndarray:
    """(total, parameters), with each walker's draws together."""
    count = int(np.clip(LONG_TILE // len(posterior.y), FEWEST_WALKERS, MOST_WALKERS))
    walkers = _Walkers(posterior, count := -(-count // chains) * chains, rng)
    for stage in range(MOST_STAGES):
        visited, accepted = walkers.run(WARMUP * 2 ** min(stage, 3))
        later = visited[len(visited) // 3 :]
        standard = (later - later.mean(axis=(0, 1))) / later.std(axis=(0, 1))
        correlation = float(
            np.nan_to_num((standard[1:] * standard[:-1]).mean(axis=(0, 1)), nan=1).max()
        )
        # One walker that sticks would give as many copies of one draw.
        is_moving = accepted.mean() > LEAST_ACCEPTANCE and accepted.min() > 0.3
        if (is_moving and correlation < MOST_CORRELATION) or stage == MOST_STAGES - 1:
            break
        walkers.kicks = min(
            walkers.kicks + (0 if is_moving else -(-walkers.kicks * 2 // 3)), MOST_KICKS
        )
        if stage and len(flat := later.reshape(-1, later.shape[-1])) > 20 * flat.shape[1]:
            # The posterior is far from its approximation at the mode, so take its own moments.
            walkers.centre, walkers.root = flat.mean(axis=0), np.linalg.cholesky(np.cov(flat.T)).T
            walkers.place(visited[-1])
    thinning = int(
        min(
            np.ceil(np.log(MOST_CORRELATION) / np.log(np.clip(correlation, 0.01, 0.99))),
            MOST_THINNING,
        )
    )
    visited = walkers.run(-(-total // count) * thinning)[0][thinning - 1 :: thinning]
    return (
        visited.swapaxes(0, 1)
        .reshape(chains, -1, visited.shape[-1])[:, : total // chains]
        .reshape(total, -1)
    )
