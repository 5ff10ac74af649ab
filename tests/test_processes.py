"""A long-lived process compiles little, and a forked one works or fails at once."""

import gc
import os
import subprocess
import sys
import weakref

import jax
import numpy as np
import pytest

import numpyro_immersion as ni
from numpyro_immersion.compilation import MOST_COMPILED, compiled, size_class
from numpyro_immersion.design.limits import MAX_PREDICTORS


@pytest.fixture
def compilations():
    found = []

    def listen(event, seconds, **_):
        if event.endswith("backend_compile_duration"):
            found.append(seconds)

    jax.monitoring.register_event_duration_secs_listener(listen)
    jax.jit(lambda x: x + 1)(np.ones(1))
    assert found.pop(), "The listener hears nothing."
    yield found
    jax.monitoring.unregister_event_duration_listener(listen)


def test_sixty_shapes_of_x_share_a_few_compilations(compilations, rng):
    for p in range(2, 32):
        for lam in "auto", "cp":
            X = rng.normal(size=(2 * p + rng.integers(20, 50), p))
            y = X[:, 0] + rng.normal(size=len(X))
            ni.immerse(ni.sample_conjugate(X, y, draws=p, chains=1), X, lam=lam)
    assert len(compilations) <= 6


def test_logistic_models_of_ten_shapes_share_them_too(compilations, rng):
    def analyse(n, p):
        X = rng.normal(size=(n, p))
        y = X[:, 0] + rng.logistic(size=n) > 0
        ni.immerse(ni.sample_glm(X, y, "bernoulli", draws=15 + p, chains=1), X)

    analyse(100, 3)
    compilations.clear()
    for p in range(2, 12):
        analyse(110 + 7 * p, p)
    # The first model need not have used every part of the solver.
    assert len(compilations) <= 2


def test_every_width_falls_in_one_of_few_classes():
    widths = np.arange(1, MAX_PREDICTORS + 1)
    classes = np.array([size_class(int(p)) for p in widths])
    assert (classes >= widths).all()
    assert (classes <= np.maximum(1.25 * widths, 32)).all()
    assert len(set(classes[:1000])) < 25
    assert len(set(classes)) < MOST_COMPILED


def test_old_compiled_code_is_let_go():
    def negated(x):
        return -x

    held = weakref.ref(negated)
    assert compiled(negated, shape=1)(1.0) == -1
    del negated
    for shape in range(MOST_COMPILED):
        compiled(abs, shape=shape)
    gc.collect()
    assert held() is None


def test_dropped_results_do_not_pile_up(diabetes, monkeypatch):
    monkeypatch.setattr("numpyro_immersion.threads.MOST_UNCOLLECTED", 2**21)
    thresholds, held = gc.get_threshold(), []
    # Python's own collections are put off, as its full ones are in a large process.
    gc.set_threshold(10**9)
    try:
        for _ in range(12):
            dense = ni.sample_conjugate(*diabetes, draws=2500)  # about 1 MB
            held.append(weakref.ref(dense.posterior["beta"].values.base))
        assert 1 <= sum(draws() is not None for draws in held) <= 4
    finally:
        gc.set_threshold(*thresholds)


FORKS = """
import multiprocessing
import jax.numpy as jnp
import numpyro_immersion as ni

def analyse():
    X, y = ni.datasets.diabetes()
    try:
        result = ni.immerse(ni.sample_conjugate(X, y, draws=20), X, lam="cp")
        return f"{result.estimate['beta'].sel(feature='bmi').item():.2f}"
    except RuntimeError as error:
        return str(error)

def in_a_child():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        print(pool.apply_async(analyse).get(60), flush=True)

in_a_child()
jnp.ones(3).sum().item()
in_a_child()
print(analyse(), flush=True)
in_a_child()
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="There is no fork here.")
def test_a_forked_child_works_until_its_parent_has_used_jax_and_then_says_so():
    run = subprocess.run([sys.executable, "-c", FORKS], capture_output=True, text=True, timeout=240)
    assert run.returncode == 0, run.stderr
    before, after_the_users_jax, parent, after_ours = run.stdout.splitlines()
    assert before == parent == "5.63"
    assert "'spawn'" in after_the_users_jax
    assert "'spawn'" in after_ours
