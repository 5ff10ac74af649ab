"""Newton steps on a draw's support, against a closed form."""

import numpy as np

from numpyro_immersion.penalties import MCP
from numpyro_immersion.solver import Geometry, Problem
from numpyro_immersion.solver.newton import refine


def test_a_concave_descent_goes_on_through_the_empty_support():
    rule, geometry = MCP(gamma=3), Geometry(np.eye(2))
    batch = Problem(geometry, np.array([[1.0, 0.1]]), 1.0).batch(rule)
    u = refine(rule, geometry, batch, np.array([[-2.0, 0.0]]))
    # Firm thresholding: (theta - lam / 2) / (1 - 1 / gamma).
    np.testing.assert_allclose(u, [[0.75, 0]], atol=1e-6)
