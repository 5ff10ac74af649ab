import json
from pathlib import Path

import numpy as np
import pytest

import numpyro_immersion as ni


@pytest.fixture(scope="session")
def data_folder():
    return Path(__file__).parent / "data"


@pytest.fixture(scope="session")
def reference(data_folder):
    return lambda name: json.loads((data_folder / f"{name}.json").read_text())


@pytest.fixture
def diabetes():
    return ni.datasets.diabetes()


@pytest.fixture(scope="session")
def diabetes_dense():
    return ni.sample_conjugate(*ni.datasets.diabetes(), draws=200, chains=2)


@pytest.fixture(scope="session")
def diabetes_sparse(diabetes_dense):
    return ni.immerse(diabetes_dense, ni.datasets.diabetes()[0])


@pytest.fixture(scope="session")
def diabetes_lasso(diabetes_dense):
    return ni.immerse(diabetes_dense, ni.datasets.diabetes()[0], lam="cp")


@pytest.fixture(scope="session")
def analyse():
    """The three calls of the main job."""

    def run(X, y, draws=100, **options):
        return ni.summary(
            ni.immerse(ni.sample_conjugate(X, y, draws=draws, chains=2), X, **options)
        )

    return run


@pytest.fixture
def rng():
    return np.random.default_rng(2024)
