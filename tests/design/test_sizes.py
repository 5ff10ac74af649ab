"""What is too large is refused before it is allocated, and what is sparse stays so."""

import tracemalloc
from contextlib import contextmanager
from time import process_time

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import numpyro_immersion as ni

ROWS = 100_000
Y = np.random.default_rng(0).normal(size=ROWS)


@contextmanager
def capped(megabytes, seconds):
    tracemalloc.start()
    start = process_time()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < megabytes * 1e6
        assert process_time() - start < seconds
    finally:
        tracemalloc.stop()


def text(levels):
    return pd.DataFrame({"x": Y, "town": np.char.add("t", (np.arange(ROWS) % levels).astype(str))})


def ones(columns):
    return np.broadcast_to(np.int8(1), (ROWS, columns))


TOO_LARGE = {
    "20,000 levels": lambda: text(20_000),
    "14,000 levels": lambda: text(14_000),
    "int8, 15,001 columns": lambda: ones(15_001),
    "int8, 14,000 columns": lambda: ones(14_000),
    "int8 frame": lambda: pd.DataFrame(ones(15_001), copy=False),
    "sparse, 15,001 columns": lambda: sparse.eye_array(ROWS, 15_001),
}
CALLS = {
    "sample_conjugate": lambda X: ni.sample_conjugate(X, Y, draws=5),
    "sample_glm": lambda X: ni.sample_glm(X, Y > 0, "bernoulli", draws=5),
    "horseshoe": lambda X: ni.baselines.horseshoe(X, Y, draws=5),
    "selective": lambda X: ni.selective.intervals(X, Y),
    "kfold": lambda X: ni.kfold(ni.sample_conjugate, X, Y),
}


@pytest.mark.parametrize("kind", TOO_LARGE)
def test_a_table_past_the_limits_is_refused_before_it_is_allocated(kind):
    X = TOO_LARGE[kind]()
    for call in CALLS.values():
        with capped(100, 5), pytest.raises(ValueError, match=r"past the limit.* GB"):
            call(X)


def test_so_is_the_table_of_a_trace():
    samples = {"beta": np.random.default_rng(0).normal(size=(20, 15_001))}
    with capped(100, 5), pytest.raises(ValueError, match=r"past the limit.* GB"):
        ni.immerse(samples, ones(15_001), y=Y, family="gaussian")


def test_so_are_too_many_draws_or_rows_of_output(diabetes, diabetes_sparse):
    many = np.broadcast_to(1.0, (10**6, 10))
    for call in (
        lambda: ni.sample_conjugate(*diabetes, draws=10**9),
        lambda: ni.sample_conjugate(Y + Y[::-1], Y, log_likelihood=True),
        lambda: ni.predict(diabetes_sparse, many),
        lambda: ni.sample_conjugate(np.broadcast_to(1.0, (50, 100_001)), Y[:50]),
    ):
        with capped(200, 5), pytest.raises(ValueError, match=r"past the limit.* GB"):
            call()


def test_a_million_sparse_rows_stay_sparse(rng):
    """Dense, they would take 6.4 GB."""
    X = sparse.random_array((10**6, 800), density=0.001, rng=rng, format="csr")
    y = X[:, :3].sum(axis=1) + rng.normal(size=10**6)
    with capped(300, 30):
        table = ni.summary(ni.sample_conjugate(X, y, draws=20, chains=2))
    np.testing.assert_allclose(table["estimate"][:4], [1, 1, 1, 0], atol=0.25)
    with capped(100, 5), pytest.raises(ValueError, match=r"needs X dense.* GB"):
        ni.sample_glm(X, y > 0, "bernoulli")


def test_immerse_and_predict_take_sparse_rows_a_few_at_a_time(rng):
    """Dense, they would take 240 MB."""
    X = sparse.random_array((10**6, 30), density=0.01, rng=rng, format="csr")
    y = X[:, :3].sum(axis=1) + rng.normal(size=10**6)
    with capped(240, 30):
        result = ni.immerse(ni.sample_conjugate(X, y, draws=20, chains=2), X)
    assert "HC2" in ni.summary(result).attrs["caption"]
    assert ni.summary(result)["selected"][:3].all()
    first, second = (ni.predict(result, new)["mu"] for new in (X[:50], X[:50].toarray()))
    np.testing.assert_allclose(first, second)
