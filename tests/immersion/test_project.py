"""The bare map: its checks, and its life under JAX's transformations."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from numpyro.infer import MCMC, NUTS

import numpyro_immersion as ni

P = 10
GRAM = 0.7 ** abs(np.arange(P)[:, None] - np.arange(P))
THETA = np.random.default_rng(0).normal(size=(2, 3, P))


def test_shapes_broadcast_and_precision_follows_jax():
    lam = np.array([0.1, 1.0, 2.0])
    soft = np.sign(THETA) * np.maximum(abs(THETA) - lam[:, None] / 2, 0)
    u = ni.project(THETA, np.eye(P), lam)
    assert isinstance(u, jax.Array)
    assert u.dtype == "float32"
    assert_allclose(u, soft, atol=1e-5)
    with jax.enable_x64():
        assert ni.project(THETA.astype("float32"), GRAM, 1).dtype == "float64"
    assert ni.project(list(range(P)), GRAM, lam).shape == (3, P)
    assert ni.project(THETA[:0], GRAM, 1).shape == (0, 3, P)


def test_a_new_lam_or_number_of_draws_compiles_nothing(caplog):
    ni.project(THETA, GRAM, 1.0)
    with jax.log_compiles():
        for draws, lam in (1, 0.3), (77, np.linspace(0, 1, 77)), (1500, 2):
            ni.project(np.resize(THETA, (draws, P)), GRAM, lam)
        assert "Compiling" not in caplog.text
        jax.jit(lambda x: x + 1)(1)
        assert "Compiling" in caplog.text


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"theta": 1.0}, "theta must have shape"),
        (
            {"theta": np.where(THETA > 1, np.nan, THETA)},
            r"theta has \d+ missing.*index \[0, 0, 6\]",
        ),
        ({"gram": np.eye(3)}, "gram has shape"),
        ({"gram": np.tril(GRAM)}, "not symmetric"),
        ({"gram": GRAM - 0.5 * np.eye(P)}, "not positive semi-definite"),
        ({"gram": -1e-20 * GRAM}, "not positive semi-definite"),
        ({"lam": -1}, "lam must not be negative"),
        ({"lam": np.inf}, "lam has 1 missing or infinite"),
        ({"lam": "auto"}, "belong to immerse"),
        ({"lam": np.ones(P)}, "use penalty_factor"),
        ({"penalty": "ridge"}, "Unknown penalty"),
        ({"groups": [0, 1]}, "one label to each"),
        ({"penalty_factor": -np.ones(P)}, "must not be negative"),
        ({"penalty_factor": np.arange(P), "groups": list("aabbccddee")}, "within a group"),
        ({"max_iter": 0}, "max_iter"),
    ],
)
def test_bad_input_is_refused(change, message):
    with pytest.raises(ValueError, match=message):
        ni.project(**{"theta": THETA, "gram": GRAM, "lam": 1.0} | change)


def test_a_singular_gram_in_single_precision_with_an_empty_column():
    X = THETA.reshape(-1, P).astype("float32") * (np.arange(P) > 0)
    u = np.asarray(ni.project(THETA, X.T @ X, 1.0))
    assert not u[..., 0].any()
    assert abs((THETA - u) @ X.T @ X).max() == pytest.approx(0.5, abs=1e-4)


def test_concrete_input_inside_a_trace():
    inside = jax.jit(lambda: ni.project(THETA, GRAM, 1.0))()
    assert_array_equal(inside, ni.project(THETA, GRAM, 1.0))


@pytest.mark.parametrize("penalty", ["mcp", "dantzig"])
def test_jit_vmap_and_grad_in_single_precision(penalty):
    factors = np.array([0, np.inf, *[1] * (P - 2)])

    def score(theta, gram, lam):
        u = ni.project(theta, gram, lam, penalty, penalty_factor=factors)
        return (u * np.arange(P)).sum(), u

    mapped = jax.jit(jax.vmap(jax.grad(score, (0, 1, 2), has_aux=True), (0, None, 0)))
    point = THETA[0, 0], GRAM, 0.8
    gradients, u = mapped(
        np.stack([point[0], point[0], point[0] * np.nan]), GRAM, np.r_[0.8, -1, 1]
    )
    assert_allclose(u[0], score(*point)[1], atol=1e-3)
    assert_array_equal(u[0] == 0, score(*point)[1] == 0)
    assert np.isnan(u[1:]).all()
    for k, direction in enumerate([THETA[1, 0], np.outer(THETA[1, 1], THETA[1, 1]), 1.0]):
        with jax.enable_x64():
            high, low = (
                float(score(*point[:k], point[k] + step * direction, *point[k + 1 :])[0])
                for step in (1e-3, -1e-3)
            )
        slope = np.sum(np.asarray(gradients[k])[0] * direction)
        assert slope == pytest.approx((high - low) / 2e-3, rel=0.02, abs=1e-4)


@pytest.mark.slow
def test_inside_a_model_under_nuts():
    observed = np.array([3.0, 0.0])

    def model():
        theta = numpyro.sample("theta", dist.Normal(jnp.zeros(2), 2))
        beta = numpyro.deterministic("beta", ni.project(theta, np.eye(2), 2.0))
        numpyro.sample("y", dist.Normal(beta), obs=observed)

    mcmc = MCMC(NUTS(model), num_warmup=200, num_samples=2000, progress_bar=False)
    mcmc.run(jax.random.key(0))
    beta = np.asarray(mcmc.get_samples()["beta"])
    # The exact posterior, by quadrature.
    grid = np.linspace(-10, 10, 20_001)[:, None]
    soft = np.sign(grid) * np.maximum(abs(grid) - 1, 0)
    density = np.exp(-(grid**2) / 8 - (observed - soft) ** 2 / 2)
    density /= density.sum(axis=0)
    assert_allclose(beta.mean(axis=0), (density * soft).sum(axis=0), atol=0.15)
    assert_allclose((beta == 0).mean(axis=0), (density * (soft == 0)).sum(axis=0), atol=0.06)
