"""Intervals that cover exactly at every true value, and are short when the truth is sparse.

A candidate value t of coefficient j is rejected when the reference has less than
w(t) alpha above it or less than (1 - w(t)) alpha below it. The interval is the hull of the values
that are kept. Least squares has w = 1/2, but any w that is independent of the test's own pivot
covers with probability 1 - alpha (Pratt, 1963; Hoff & Yu, 2019). So w is free to serve length.

1. The other coefficients are witnesses to how sparse the truth is. With z the estimates in
   standard errors and R their correlation, witness k says (z_k - R_kj z_j) / sqrt(1 - R_kj^2). That
   is its z-score in the model without j, and is independent of z_j.
2. The witnesses weigh a fixed set of symmetric laws for an effect, each a spike at zero and two
   normal slabs. Every law has a w(t) that minimises the expected length under it, and the w used
   is their posterior mean. Among zeros it spends nearly all of alpha on the end away from zero;
   among large effects it stays near 1/2.
3. An estimated sigma is shared by the pivot and the witnesses. So t and the witnesses are measured
   in the sigma that is estimated with coefficient j held at t, of which a t pivot is independent.
4. Tail areas are those of the reference's t distributions. Where draws stand in for it, they are
   read from order statistics, and no tail gets less than one draw.

A wrong law costs length and never coverage. The intervals are the same for every map and lam, and
as exact as the reference's own marginals.
"""

from collections.abc import Callable
from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import special

from ..reference import Reference
from ..threads import batches

# The spread of an effect, in standard errors, in the spike and in each slab.
SPREADS = np.array([0.0, 4.0, 25.0])
# A law deals this many equal parts to them, and the widest has a little more, for surprises.
PARTS, RESERVE = 4, 0.35
# No end lies further from the centre than this many times the equal-tailed end.
LONGEST_ARM = 1.8
# Candidates and witnesses are tabulated at evenly spaced values of asinh, up to this size.
LARGEST, CANDIDATE_KNOTS, WITNESS_KNOTS = 40.0, 96, 40
SHARES = 24
# A witness with less of its variance left than this is a copy of the coefficient.
LEAST_FREEDOM = 1e-4
MOST_WITNESSES, CHUNK_ENTRIES = 256, 2**19
# The split is planned for the next lower of these degrees of freedom.
PLANNED_DF = np.array([1, 1.5, 2, 3, 4, 6, 8, 12, 20, 40, 100, 1e4])
# For some coefficients and a sign, the quantiles of that sign times their estimate.
type Quantiles = Callable[[np.ndarray, int, np.ndarray], np.ndarray]


class _Plan(NamedTuple):
    """All that depends on neither the estimates nor the draws."""

    shares: np.ndarray  # of alpha, for the tail beyond an end; increasing
    inflation: np.ndarray  # (shares,): sigma with the coefficient held at that end, over sigma
    evidence: np.ndarray  # (witness knots, shares * laws): a witness's log likelihood
    best: np.ndarray  # (candidate knots, laws): the share beyond an upper end at t >= 0


def sharp_intervals(reference: Reference, coverage: float) -> np.ndarray:
    """The lower and upper ends, (2, p), of coefficients that are all identified."""
    centre, errors, df = reference.centre, reference.errors, reference.df

    def quantiles(rows: np.ndarray, sign: int, levels: np.ndarray) -> np.ndarray:
        return sign * centre[rows, None] + errors[rows, None] * special.stdtrit(
            df[rows, None], levels
        )

    planned = PLANNED_DF[np.searchsorted(PLANNED_DF, df.clip(min=1), "right") - 1]
    return _ends(centre, errors, reference.root, quantiles, planned, np.inf, 1 - coverage)


def sharp_bounds(draws: np.ndarray, coverage: float, df: float = np.inf) -> np.ndarray:
    """The same from (draws, p) of a posterior with t marginals on `df`."""
    ordered = np.array(draws.T, order="C")
    ordered.sort(axis=1)
    low, centre, high = _order_statistic(ordered, np.array([[0.15, 0.5, 0.85]])).T

    def quantiles(rows: np.ndarray, sign: int, levels: np.ndarray) -> np.ndarray:
        return _order_statistic(sign * ordered[rows, ::sign], levels)

    errors, planned = (
        (high - low) / (2 * special.stdtrit(df, 0.85)),
        np.full(len(centre), float(df)),
    )
    return _ends(
        centre, errors, draws - draws.mean(axis=0), quantiles, planned, len(draws), 1 - coverage
    )


def _ends(
    centre: np.ndarray,
    errors: np.ndarray,
    root: np.ndarray,
    quantiles: Quantiles,
    planned_df: np.ndarray,
    count: float,
    alpha: float,
) -> np.ndarray:
    """`root.T @ root` is the covariance, up to a factor."""
    p, varies = len(centre), errors > 0
    if p == 1:  # no witnesses
        return np.array(
            [
                sign * quantiles(np.arange(1), sign, np.array([[1 - alpha / 2]]))[0]
                for sign in (-1, 1)
            ]
        )
    errors = np.where(varies, errors, 1.0)
    z, directions = centre / errors, root / np.where(varies, np.linalg.norm(root, axis=0), np.inf)
    # Evenly through the order of their sizes, which the order of the columns does not change.
    heard = np.argsort(abs(z), kind="stable")[
        np.unique(np.linspace(0, p - 1, MOST_WITNESSES).round().astype(int))
    ]
    bounds, others = np.empty((2, p)), directions[:, heard]
    for df in np.unique(planned_df):
        plan, members = _plan(alpha, float(df), count), np.flatnonzero(planned_df == df)
        for part in batches(len(members), CHUNK_ENTRIES // plan.evidence.shape[1]):
            rows = members[part]
            counts = _witnesses(z[rows], z[heard], directions[:, rows].T @ others, varies[heard])
            weights = special.softmax(
                (counts @ plan.evidence).reshape(len(rows), SHARES, -1), axis=-1
            )
            for side, sign in enumerate([-1, 1]):
                share = _upper_share(
                    quantiles(rows, sign, 1 - alpha * plan.shares[None]) / errors[rows, None],
                    weights,
                    plan,
                )
                bounds[side, rows] = sign * quantiles(rows, sign, 1 - alpha * share[:, None])[:, 0]
    return bounds + 0.0


def _witnesses(
    own: np.ndarray, z: np.ndarray, correlation: np.ndarray, varies: np.ndarray
) -> np.ndarray:
    """For each of `own`, how many of the others' z-scores without it lie at each knot."""
    freedom = 1 - correlation**2
    heard = (freedom > LEAST_FREEDOM) & varies
    scores = (z - correlation * own[:, None]) / np.sqrt(freedom.clip(min=LEAST_FREEDOM))
    knot, part = _locate(scores, WITNESS_KNOTS)
    knot += WITNESS_KNOTS * np.arange(len(own))[:, None]
    size = len(own) * WITNESS_KNOTS
    counts = np.bincount(knot.ravel(), (heard * (1 - part)).ravel(), size)
    counts += np.bincount(knot.ravel() + 1, (heard * part).ravel(), size)
    return counts.reshape(len(own), -1)


def _upper_share(candidates: np.ndarray, weights: np.ndarray, plan: _Plan) -> np.ndarray:
    """The share of alpha above the largest candidate that has at least its due above it."""
    knot, part = _locate(candidates / plan.inflation, CANDIDATE_KNOTS)
    below, above = (np.einsum("jsl,jsl->js", weights, plan.best[k]) for k in (knot, knot + 1))
    due = 0.5 + np.sign(candidates) * (below + part * (above - below) - 0.5)
    slack = plan.shares - due.clip(plan.shares[0], plan.shares[-1])
    rows, kept = np.arange(len(slack)), (slack >= 0).argmax(axis=1)
    rejected = (kept - 1).clip(min=0)
    inside, outside = slack[rows, kept], slack[rows, rejected]
    back = inside / (inside - outside).clip(min=1e-300)
    return plan.shares[kept] + back * (plan.shares[rejected] - plan.shares[kept])


def _order_statistic(ordered: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """For each sorted row, the values that a further draw stays under with these probabilities."""
    count, rows = ordered.shape[1], np.arange(len(ordered))[:, None]
    position = (levels * (count + 1) - 1).clip(0, count - 1)
    rank = position.astype(int)
    below, above = ordered[rows, rank], ordered[rows, (rank + 1).clip(max=count - 1)]
    return below + (position - rank) * (above - below)


def _knots(count: int) -> np.ndarray:
    return np.sinh(np.linspace(0, np.arcsinh(LARGEST), count))


def _locate(values: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The knot below each value's size, and how far it is towards the next."""
    position = np.arcsinh(abs(values).clip(max=LARGEST)) * ((count - 1) / np.arcsinh(LARGEST))
    knot = position.astype(int).clip(max=count - 2)
    return knot, position - knot


@lru_cache(maxsize=64)
def _plan(alpha: float, df: float, count: float) -> _Plan:
    least = special.stdtr(df, LONGEST_ARM * special.stdtrit(df, alpha / 2)) / alpha
    least = min(max(least, 1 / (alpha * (count + 1))), 0.5)
    shares = special.expit(special.logit(least) * np.linspace(1, -1, SHARES))
    inflation = np.sqrt(1 + (special.stdtrit(df, alpha * shares) ** 2 - 1) / (df + 1))
    scores = _knots(WITNESS_KNOTS)[:, None] / inflation
    evidence = np.log(_densities(scores) @ _laws().T).reshape(WITNESS_KNOTS, -1)
    return _Plan(shares, inflation, evidence, _best_shares(alpha, least))


def _laws() -> np.ndarray:
    """(laws, spreads): the weights of the spike and the slabs."""
    deals = [d for d in product(range(PARTS + 1), repeat=len(SPREADS)) if sum(d) == PARTS]
    return (np.array(deals) + np.array([0, 0, RESERVE])) / (PARTS + RESERVE)


def _densities(z: np.ndarray) -> np.ndarray:
    """Of an estimate under the spike and each slab, along a new last axis; up to a constant."""
    variance = 1 + SPREADS**2
    return np.exp(-(z[..., None] ** 2) / (2 * variance)) / np.sqrt(variance)


def _best_shares(alpha: float, least: float) -> np.ndarray:
    """The split that makes each law's estimate least likely to keep each candidate.

    By Neyman and Pearson, the law's density over the candidate's is then equal at the two ends of
    the range of estimates that keep it. That ratio is convex, so bisection finds the one root.
    """
    laws, candidates = _laws(), _knots(CANDIDATE_KNOTS)[:, None]

    def ratio(offset: np.ndarray) -> np.ndarray:
        return np.einsum("tls,ls->tl", _densities(candidates + offset), laws) * np.exp(
            offset**2 / 2
        )

    share, step = np.full((CANDIDATE_KNOTS, len(laws)), 0.5), 0.5 - least
    for _ in range(14):
        step /= 2
        low, high = special.ndtri(alpha * share), -special.ndtri(alpha * (1 - share))
        share += step * np.sign(ratio(low) - ratio(high))
    return share
