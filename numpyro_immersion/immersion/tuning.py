"""The rules that choose lam from the Gram matrix, the dense mean and the noise level."""

from dataclasses import dataclass, field

import numpy as np

from ..errors import listing
from ..models.pilot import universal_lam
from .projector import Projector

RULES = ("auto", "cp", "bic", "universal", "cv", "cv-1se")
GRID_SIZE, WIDE_GRID_SIZE, GRID_BATCH = 64, 16, 32
# A wide design's grid goes on, a decade at a time, while its best score is above this many n.
UNDERFIT, MOST_EXTENSIONS = 1.3, 3


@dataclass(frozen=True)
class Tuning:
    lam: float  # for the draws, the estimate and the intervals
    lam_inclusion: float  # for inclusion and model probabilities
    curve: dict[str, np.ndarray] = field(default_factory=dict)


def read_lam(lam: object) -> str | float:
    if isinstance(lam, str) and (rule := lam.strip().lower().replace("_", "-")) in RULES:
        return rule
    value = np.asarray(lam)
    if not value.ndim and value.dtype.kind in "fiu" and 0 <= value < np.inf:
        return float(value)
    raise ValueError(
        f"lam must be a number of at least 0, or one of {listing(RULES)}; got {lam!r}."
    )


def read_grid(lams: object) -> np.ndarray:
    """A user's values of lam, largest first."""
    grid = np.asarray(lams, float)
    if grid.ndim != 1 or not grid.size or not ((grid >= 0) & (grid < np.inf)).all():
        raise ValueError("The values of lam must be a list of finite numbers, none negative.")
    return np.unique(grid)[::-1]


def largest_useful_lam(projector: Projector, theta: np.ndarray) -> float:
    """The lam at which the lasso of `theta` has just lost its last penalised coefficient."""
    geometry, factors = projector.scaling.geometry, projector.scaling.factors
    gradient, free = geometry.times(theta), np.flatnonzero(factors == 0)
    if free.size:
        fit = np.zeros_like(theta)
        fit[free] = np.linalg.lstsq(geometry.submatrices(free), gradient[free])[0]
        gradient = geometry.times(theta - fit)
    weights = np.where(factors > 0, factors, np.inf) * np.sqrt(geometry.group_sizes)
    return 2 * float((geometry.magnitude(gradient) / weights).max())


def tune(
    rule: str, projector: Projector, mean: np.ndarray, sigma: float, grid: np.ndarray | None
) -> Tuning:
    universal = universal_lam(projector.scaling, sigma)
    if rule == "universal":
        return Tuning(universal, universal)
    cost = np.log(projector.scaling.n) if rule == "bic" else 2.0
    extensions = MOST_EXTENSIONS if grid is None and projector.scaling.wide else 0
    grid = _noise_grid(projector, sigma) if grid is None else grid
    scores = _criterion(projector, mean, sigma, cost, grid)
    # Nearly collinear columns need a far smaller lam before the fit comes down to the noise.
    for _ in range(extensions):
        if not np.nanmin(scores) > UNDERFIT * projector.scaling.n:
            break
        lower = grid[-1] * np.geomspace(1, 0.1, WIDE_GRID_SIZE + 1)[1:]
        grid = np.r_[grid, lower]
        scores = np.r_[scores, _criterion(projector, mean, sigma, cost, lower)]
    # Among equals the sparsest draws, but no sparser than it takes to reach the sparsest estimate.
    best = np.flatnonzero(scores <= np.nanmin(scores) + 1e-4)
    lam = float(grid[best[-1] if best[0] == 0 else best[0]])
    curve = {"curve_lam": grid, "curve_score": scores}
    return Tuning(lam, universal if rule == "auto" else lam, curve)


def _noise_grid(projector: Projector, sigma: float) -> np.ndarray:
    """Values of lam near the noise level, where the criteria are least whatever the signal."""
    scaling = projector.scaling
    universal, diagonal = universal_lam(scaling, sigma), scaling.geometry.diagonal
    factors = scaling.factors[(scaling.factors > 0) & np.isfinite(scaling.factors)]
    low, high = (factors.min(), factors.max()) if factors.size else (1, 1)
    unit = 2 * sigma / np.sqrt(scaling.n)
    top = 2 * max(universal, unit * np.sqrt(np.log(scaling.n) * diagonal.max())) / low
    # In a wide design, a small lam lets the draws interpolate the noise.
    bottom = (0.6 * universal if scaling.wide else 0.02 * unit * np.sqrt(diagonal.min())) / high
    return np.geomspace(top, bottom, WIDE_GRID_SIZE if scaling.wide else GRID_SIZE)


def _criterion(
    projector: Projector, mean: np.ndarray, sigma: float, cost: float, grid: np.ndarray
) -> np.ndarray:
    """n (mean - L)' C (mean - L) / sigma^2 + cost * (non-zeros of L); NaN where it cannot win."""
    scaling, scores = projector.scaling, np.full(len(grid), np.nan)
    for first in range(0, len(grid), GRID_BATCH):
        fits = projector.path(mean, grid[first : first + GRID_BATCH])
        lost = (scaling.geometry.times(mean - fits) * (mean - fits)).sum(axis=1)
        sizes = np.count_nonzero(fits, axis=1)
        scores[first : first + GRID_BATCH] = scaling.n * lost / sigma**2 + cost * sizes
        if cost * sizes[-1] > np.nanmin(scores) + 3 * cost:
            break
    return scores
