"""Newton steps on each draw's support, for the draws on which the splitting crawls.

The splitting finds the support and then converges at a rate set by its condition number. On the
support the objective is smooth, so a linear solve finishes the job whatever that number is.
"""

import numpy as np

from .geometry import Geometry
from .rules import RadialRule
from .splitting import Batch

MOST_STEPS = 40
STEP_LENGTHS = 4.0 ** -np.arange(4)
TURNING_LENGTHS = 4.0 ** -np.arange(8)
# Keeps the system solvable when the support's columns are linearly dependent.
DAMPING = 1e-13
WORKING_ENTRIES = 2**21


def refine(rule: RadialRule, geometry: Geometry, batch: Batch, u: np.ndarray) -> np.ndarray:
    """Lower each draw's objective until it is least on the draw's own support."""
    u = u.copy()
    pending = np.arange(len(u))
    if rule.concavity:
        u = _admit(rule, geometry, batch, u)
    for _ in range(MOST_STEPS):
        pending = pending[u[pending].any(axis=1)]
        if not pending.size:
            break
        widest = np.count_nonzero(u[pending], axis=1).max()
        entries = widest * max(widest, len(geometry.matrix) if geometry.factored else 0)
        parts = min(len(pending), 1 + len(pending) * entries // WORKING_ENTRIES)
        unsettled = []
        for rows in np.array_split(pending, parts):
            before = u[rows]
            u[rows] = after = _step(rule, geometry, batch.take(rows), before)
            changed = (after == 0) != (before == 0)
            if geometry.groups is not None or rule.concavity:
                # These are not quadratic, so one step does not reach the least point.
                changed |= abs(after - before) > 1e-4 * geometry.magnitude(before)
            moving = changed.any(axis=1)
            if rule.concavity:
                settled = rows[~moving | ~after.any(axis=1)]
                u[settled] = _admit(rule, geometry, batch.take(settled), u[settled])
                moving |= (u[rows] != after).any(axis=1)
            unsettled.append(rows[moving])
        pending = np.concatenate(unsettled)
    return u


def _admit(rule: RadialRule, geometry: Geometry, batch: Batch, u: np.ndarray) -> np.ndarray:
    """Bring in the zero whose gradient most exceeds its threshold, by a step that must descend.

    Under a concave penalty the splitting can cycle, and so cannot be relied on to do it.
    """
    gradient = geometry.times(u - batch.theta)
    pull, threshold = geometry.magnitude(gradient), rule.slope(0 * u, *batch.parameters)
    excess = np.where(geometry.magnitude(u) == 0, pull - (1 + 1e-9) * threshold, 0)
    enters = (excess > 0) & (excess == excess.max(axis=1, keepdims=True))
    enters &= geometry.membership == geometry.membership[enters.argmax(axis=1), None]
    stiffness = np.where(enters, pull * geometry.group_sum(geometry.diagonal), 1)
    return np.where(enters, -gradient * excess / stiffness, u)


def _step(rule: RadialRule, geometry: Geometry, batch: Batch, u: np.ndarray) -> np.ndarray:
    norms = geometry.magnitude(u)
    width = np.count_nonzero(norms, axis=1).max()
    index = np.argsort(norms == 0, axis=1, kind="stable")[:, :width]

    def restrict(rows: np.ndarray) -> np.ndarray:
        return np.take_along_axis(rows, index, axis=1)

    x, r, parameters = restrict(u), restrict(norms), [restrict(a) for a in batch.parameters]
    used = r > 0
    parameters = [array * used for array in parameters]
    safe_r = np.where(used, r, 1.0)
    ray = x / safe_r
    gram = geometry.submatrices(index)
    gram *= used[:, :, None] & used[:, None, :]
    fit_gradient = restrict(geometry.times(u - batch.theta)) * used
    slope = rule.slope(r, *parameters)
    # Exact, since every slope is piecewise linear.
    curvature = (rule.slope(r * (1 + 1e-6), *parameters) - slope) / (1e-6 * safe_r)
    labels = geometry.membership[index]
    same_group = None if geometry.groups is None else labels[:, :, None] == labels[:, None, :]

    def group_sum(values: np.ndarray) -> np.ndarray:
        return values if same_group is None else values @ same_group

    def newton_direction(curvature: np.ndarray) -> np.ndarray:
        hessian, gradient = gram.copy(), fit_gradient + slope * ray
        diagonal = curvature
        if same_group is not None:
            radial = same_group * ray[:, :, None] * ray[:, None, :]
            diagonal = slope / safe_r
            if rule.directed:
                hessian = radial @ hessian @ radial
                gradient = (radial @ gradient[..., None])[..., 0]
                # Stiff enough to keep the step on the ray, and on the same scale as the rest.
                diagonal = group_sum(geometry.diagonal[index][:, None])[:, 0]
            hessian += radial * (curvature - diagonal)[:, :, None]
        np.einsum("bii->bi", hessian)[:] += diagonal + DAMPING * geometry.diagonal[index] + ~used
        direction = -np.linalg.solve(hessian, gradient[..., None])[..., 0]
        return ray * group_sum((direction * ray)[:, None])[:, 0] if rule.directed else direction

    def candidates(direction: np.ndarray) -> np.ndarray:
        """Points along the direction, where a group that reaches zero stays there."""
        inward = -group_sum((direction * ray)[:, None])
        reach = np.where(inward > 0, r[:, None] / np.maximum(inward, 1e-200), np.inf)
        nearest = np.sort(reach[:, 0], axis=1)[:, :3]
        fixed = np.broadcast_to(STEP_LENGTHS, (len(x), len(STEP_LENGTHS)))
        lengths = np.hstack([fixed, np.where(nearest < 1e6, nearest, 0.0)])[..., None]
        stopped = np.where(lengths >= reach, 0.0, x[:, None] + lengths * direction[:, None])
        if same_group is None or rule.directed:
            return stopped
        # A group can also pass beside zero and turn.
        return np.hstack([stopped, x[:, None] + TURNING_LENGTHS[:, None] * direction[:, None]])

    directions = [newton_direction(np.maximum(curvature, 0))]
    if rule.concavity:
        # The true Hessian may be indefinite: then the way down is against its Newton direction.
        exact = newton_direction(curvature)
        uphill = ((fit_gradient + slope * ray) * exact).sum(axis=1, keepdims=True) > 0
        directions.append(np.where(uphill, -exact, exact))
    points = np.concatenate([x[:, None], *map(candidates, directions)], axis=1)
    move = points - x[:, None]
    penalties = rule.value(np.sqrt(group_sum(points**2)), *(a[:, None] for a in parameters))
    gain = move * (fit_gradient[:, None] + move @ gram / 2)
    gain += (penalties - penalties[:, :1]) / geometry.group_sizes[index][:, None]
    best = points[np.arange(len(x)), gain.sum(axis=2).argmin(axis=1)]
    result = np.zeros_like(u)
    np.put_along_axis(result, index, best, axis=1)
    return result
