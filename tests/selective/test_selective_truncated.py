"""The truncated normal: distribution function, intervals and length bounds."""

import json
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, optimize, special, stats

from numpyro_immersion.selective import TruncatedNormal, pivots, polyhedral_intervals, unbiased

INF = np.inf
CASES = json.loads(
    (Path(__file__).parents[1] / "data/polyhedral/truncated_normal.json").read_text()
)
every_case = pytest.mark.parametrize("case", CASES["cases"], ids=lambda case: case["name"])
OPEN = [(-INF, -2), (-1, 1), (2, INF)]
CLOSED = [(-3, -2), (-1, 1), (2, 3)]


@st.composite
def unions(draw):
    """A union of intervals, and a point well inside it."""
    count = draw(st.integers(1, 4))
    steps = draw(st.lists(st.floats(0.05, 3), min_size=2 * count, max_size=2 * count))
    pieces = (np.cumsum(steps) - 3).reshape(-1, 2)
    w = pieces[draw(st.integers(0, count - 1))] @ [share := draw(st.floats(0.05, 0.95)), 1 - share]
    pieces[0, 0] = -INF if draw(st.booleans()) else pieces[0, 0]
    pieces[-1, 1] = INF if draw(st.booleans()) else pieces[-1, 1]
    return pieces, w


def sample(pieces, theta, size, rng):
    draws = rng.normal(theta, size=size)
    return draws[np.any([(a < draws) & (draws < b) for a, b in pieces], axis=0)]


@every_case
def test_matches_high_precision_arithmetic(case):
    law, w = TruncatedNormal(np.array(case["T"], float), case["sd"]), case["w"]
    for name in "cdf", "sf":
        found = getattr(law, name)(w, case["theta"])
        assert_allclose(found, float(case[name]), rtol=1e-10, atol=1e-300)
    logit = law.logit_cdf(w, case["theta"])
    assert_allclose(logit, float(case["logit_cdf"]), rtol=1e-10, atol=1e-15)
    assert_allclose(law.interval(w, 1 - case["alpha"]), np.array(case["ci"], float), rtol=1e-10)


@every_case
def test_umau_ends_are_in_place_on_the_extreme_cases(case):
    # Its test rejects in both tails, so at either end less than alpha lies beyond w.
    law, w = TruncatedNormal(np.array(case["T"], float), case["sd"]), case["w"]
    lower, upper = law.interval(w, method="umau")
    assert lower < upper
    assert 0 < law.sf(w, lower) <= 0.05 + 1e-9
    assert 0 < law.cdf(w, upper) <= 0.05 + 1e-9


@settings(derandomize=True, deadline=None, max_examples=40)
@given(unions(), st.floats(-3, 3), st.floats(0.05, 0.95))
def test_cdf_is_the_plain_formula_and_the_interval_inverts_it(union, theta, share):
    pieces, w = union
    law = TruncatedNormal(pieces[::-1])
    masses = [np.diff(special.ndtr(p - theta)).sum() for p in (np.minimum(pieces, w), pieces)]
    assert_allclose(law.cdf(w, theta), masses[0] / masses[1], atol=1e-13 / masses[1])
    lower, upper = law.interval(w, 0.9, lower_share=share)
    assert_allclose([law.sf(w, lower), law.cdf(w, upper)], [0.1 * share, 0.1 * (1 - share)])
    sharper, simpler = law.length_bounds(0.9, lower_share=share)
    assert upper - lower <= sharper + 1e-9
    assert sharper <= simpler
    assert np.isinf(sharper) == np.isfinite([pieces[0, 0], pieces[-1, 1]]).any()


def test_cdf_is_flat_outside_the_set_and_broadcasts():
    law = TruncatedNormal([*CLOSED, (0, 0.5)])
    assert law.pieces.tolist() == [list(piece) for piece in CLOSED]
    values = law.cdf([-5, 1.2, 1.8, 5], [[0], [1]])
    assert values[:, [0, 3]].tolist() == [[0, 1], [0, 1]]
    assert_allclose(values[:, 1], values[:, 2])


def test_one_sided_intervals_are_open_at_the_other_end():
    law = TruncatedNormal((-INF, INF), sd=2)
    assert_allclose(law.interval(1, lower_share=1), [1 - 2 * special.ndtri(0.95), INF])
    assert_allclose(law.interval(1, lower_share=0), [-INF, 1 + 2 * special.ndtri(0.95)])
    assert law.length_bounds(lower_share=1) == (INF, INF)


@settings(derandomize=True, deadline=None, max_examples=8)
@given(unions())
def test_umau_acceptance_region_has_the_level_and_the_mean(union):
    pieces, w = union
    lower, upper = TruncatedNormal(pieces).interval(w, 0.9, method="umau")
    for region, point, theta in (pieces, w, upper), (-pieces, -w, -lower):
        region = np.sort(region)
        peak = min(region.clip(theta - 1e3, theta + 1e3).T.ravel(), key=lambda x: abs(x - theta))
        peak = theta if any(a < theta < b for a, b in region) else peak

        def moment(power, first, last, region=region, theta=theta, peak=peak):
            def density(x):
                return x**power * np.exp(((peak - theta) ** 2 - (x - theta) ** 2) / 2)

            return sum(integrate.quad(density, a, b)[0] for a, b in region.clip(first, last))

        total = moment(0, -30, 30)
        cut = optimize.brentq(lambda c, a=point, t=total: moment(0, a, c) - 0.9 * t, point, 30)
        assert_allclose(moment(1, point, cut) / 0.9, moment(1, -30, 30), atol=1e-6 * total)


def test_umau_without_truncation_is_the_usual_interval_and_test():
    table = polyhedral_intervals([9.0], [1], ([[0]], [1]), sigma=1, method="umau")
    z = special.ndtri(0.975)
    assert_allclose(table[["lower", "upper", "p_value"]], [[9 - z, 9 + z, 2 * special.ndtr(-9)]])


def test_umau_length_diverges_at_the_stated_rate():
    lower, upper = TruncatedNormal((0, INF)).interval(1e-7, method="umau")
    assert_allclose((upper - lower) * 1e-7, unbiased.unbiased_rate(0.05), rtol=1e-6)


@pytest.mark.parametrize("tau", [0.05, 1, 8])
@pytest.mark.parametrize("shift", [-25, -1.5, 0.7, 6])
def test_randomized_cdf_matches_direct_integration(tau, shift):
    pieces = np.array([(-INF, -4), (-0.5, 0.2), (1, 3)])
    x = np.linspace(0, 45, 90_001)

    def log_side(x):
        lower, upper = (pieces.T[..., None] - x) / tau
        lower, upper = np.where(lower > 0, [-upper, -lower], [lower, upper])
        inside = special.log_ndtr(upper)
        inside += np.log(-np.expm1(special.log_ndtr(lower) - inside))
        log_density = special.logsumexp(inside, axis=0) - (x - shift) ** 2 / 2
        return (
            np.log(integrate.simpson(np.exp(log_density - log_density.max()))) + log_density.max()
        )

    found = pivots.randomized_logit_cdf(pieces[None], np.array([float(shift)]), tau)
    assert_allclose(found, log_side(-x) - log_side(x), rtol=1e-8)


@settings(derandomize=True, deadline=None, max_examples=15)
@given(unions(), st.floats(0.2, 3), st.floats(-3, 3))
def test_randomized_interval_is_never_longer_than_fission(union, tau, noise):
    pieces, w = union
    pivot, tails = partial(pivots.randomized_logit_cdf, tau=tau), pivots.Tails(0.95)
    lower, upper, p_value = pivots.infer(pieces[None] - w + tau * noise, np.r_[1e9], tails, pivot)
    assert 0 < upper - lower <= tails.usual_length * np.hypot(1, 1 / tau)
    assert p_value == 0


@pytest.mark.parametrize("pieces", [OPEN, [(-INF, 0), (0.1, 0.3), (0.4, 5), (7, 7.01), (13, INF)]])
def test_sharper_length_bound_uses_the_least_probability(pieces):
    thetas = np.linspace(-5, 15, 200_001)[:, None, None]
    least = np.diff(special.ndtr(pieces - thetas)).sum(axis=(1, 2)).min()
    gap = pieces[-1][0] - pieces[0][1]
    expected = 2 * stats.norm.isf(least * 0.025), 2 * stats.norm.isf(0.025) + gap
    found = TruncatedNormal(np.multiply(pieces, 3), sd=3).length_bounds()
    assert_allclose(found, np.multiply(expected, 3), rtol=1e-7)


def test_length_bound_survives_a_gap_whose_probability_underflows():
    sharper, simpler = TruncatedNormal([(-INF, -500), (500, INF)]).length_bounds()
    assert 1000 < sharper < simpler < 1004


@pytest.mark.parametrize("side", [1, -1])
@pytest.mark.parametrize("theta", [-1, 0, 2])
def test_quantile_bound_is_attained_in_the_limit(theta, side):
    # On a half-line the length is monotone in w, so its quantiles are those of w.
    law = TruncatedNormal(sorted([-side * INF, 0]))
    kappas = np.array([0.9, 0.999, 0.99999])
    w = side * stats.truncnorm.ppf(kappas, -INF, -theta, loc=theta)
    lower, upper = law.interval(w, lower_share=0.3)
    ratios = law.length_quantile_bound(kappas, side * theta, lower_share=0.3) / (upper - lower)
    assert all(abs(a - 1) > abs(b - 1) for a, b in pairwise(ratios))
    assert_allclose(ratios[-1], 1, atol=1e-3)
    assert TruncatedNormal(OPEN).length_quantile_bound(0.99) == 0


@pytest.mark.parametrize("method", ["polyhedral", "umau"])
def test_coverage_on_a_bounded_union(method):
    w = sample(CLOSED, 2.5, 2000, np.random.default_rng(0))
    lower, upper = TruncatedNormal(CLOSED).interval(w, 0.8, method=method)
    assert abs(np.mean((lower < 2.5) & (upper > 2.5)) - 0.8) < 3.5 * np.sqrt(0.16 / len(w))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: TruncatedNormal([(1, 0)]), "lower < upper"),
        (lambda: TruncatedNormal([(0, np.nan)]), "lower < upper"),
        (lambda: TruncatedNormal([]), "one or more pairs"),
        (lambda: TruncatedNormal(OPEN, sd=0), "sd must be a finite number above 0"),
        (lambda: TruncatedNormal(OPEN).interval(1.5), "outside the truncation set"),
        (lambda: TruncatedNormal(CLOSED).interval(3), "on an outer end"),
        (lambda: TruncatedNormal(OPEN).interval(0, 95), "like 0.95"),
        (lambda: TruncatedNormal(OPEN).interval(0, 0.3, lower_share=1), "more than half"),
        (lambda: TruncatedNormal(OPEN).interval(0, method="umau", lower_share=1), "own tails"),
        (lambda: TruncatedNormal(OPEN).cdf(np.nan), "w must be finite"),
        (lambda: TruncatedNormal(OPEN).length_quantile_bound(1), "kappa"),
    ],
)
def test_bad_input_names_the_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()
