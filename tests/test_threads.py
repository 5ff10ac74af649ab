"""BLAS, JAX and the user's threads are left as they were found, however calls overlap or fail."""

import threading
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import numpyro_immersion as ni
from numpyro_immersion.threads import limit_blas, map_on_cores


def blas_threads():
    return {
        library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"
    }


@pytest.fixture(autouse=True)
def two_threads():
    with threadpool_limits(2):
        yield


def test_limits_nest():
    with limit_blas() as outer:
        with limit_blas() as inner:
            assert (outer, inner, blas_threads()) == (2, 1, {1})
        assert blas_threads() == {1}
    assert blas_threads() == {2}


def test_limits_that_overlap_in_two_threads_restore_the_users_setting():
    entered, leave = threading.Event(), threading.Event()

    def hold():
        with limit_blas():
            entered.set()
            leave.wait(30)

    with ThreadPoolExecutor(1) as pool:
        with limit_blas():
            held = pool.submit(hold)
            assert entered.wait(30)
        leave.set()
        held.result()
    assert blas_threads() == {2}


def test_a_failure_restores_it_too():
    with pytest.raises(ZeroDivisionError):
        map_on_cores(lambda k: 1 / k, [2, 1, 0])
    assert blas_threads() == {2}


def test_calls_in_a_thread_pool_agree_with_serial_ones(diabetes_dense):
    def run(lam):
        return ni.immerse(diabetes_dense, lam=lam).posterior["beta"].values

    rules = ["bic", "cp", "auto", "universal"]
    expected = list(map(run, rules))
    with ThreadPoolExecutor(2) as pool:
        found = list(pool.map(run, rules))
    np.testing.assert_allclose(found, expected, atol=1e-9)
    assert blas_threads() == {2}


def test_an_analysis_leaves_no_setting_changed_and_no_thread_running(diabetes):
    X, y = diabetes

    def state():
        threads = {t.name for t in threading.enumerate() if not t.daemon}
        random = np.random.get_state()[1].tobytes()  # noqa: NPY002
        return dict(jax.config.values), np.geterr(), threads, random, blas_threads()

    before = state()
    ni.summary(ni.immerse(ni.sample_conjugate(X, y, draws=300), X, lam="cp"))
    ni.summary(ni.immerse(ni.sample_glm(X, y > 140, "bernoulli", draws=20), X))
    assert state() == before
    assert jax.numpy.ones(1).dtype == np.float32
