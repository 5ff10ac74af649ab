"""The scores that are written in closed form, against JAX's derivative of the log density."""

import numpy as np
import pytest

from numpyro_immersion.families import as_family
from numpyro_immersion.families.derivatives import derivatives, score


@pytest.mark.parametrize(
    ("name", "given"),
    [
        ("bernoulli", {}),
        ("binomial", {"trials": np.full(41, 7.0)}),
        ("poisson", {}),
        ("negative_binomial", {"alpha": np.geomspace(0.01, 100, 41)}),
    ],
)
def test_a_score_in_closed_form_is_the_derivative(name, given, rng):
    family, eta = as_family(name), rng.permutation(np.linspace(-30, 30, 41))[None]
    statistic = (family.sample(rng.normal(size=41), given, rng).astype(float),)
    expected = derivatives(family, statistic, eta, given)[0][:1]
    np.testing.assert_allclose(score(family, statistic, eta, given), expected, atol=1e-12)
