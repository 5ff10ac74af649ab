"""Programs that were written from the manual of release 0.1.0 keep working."""

import re
from importlib import import_module
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest

import numpyro_immersion as ni

MANUAL = (Path(__file__).parent / "data" / "manual_0.1.0.md").read_text("utf-8")
PAGES = dict(re.findall(r"^## (\S+)\n\n```python\n(.*?)^```", MANUAL, re.M | re.S))


def test_every_page_is_found():
    assert len(PAGES) == MANUAL.count("\n## ") == MANUAL.count("```python") == 15


@pytest.mark.parametrize("page", PAGES)
def test_a_pages_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile(PAGES[page], page, "exec"), {"__name__": "__main__"})
    plt.close("all")


def test_the_released_readmes_numbers_can_still_be_had(diabetes):
    X, y = diabetes
    dense = ni.sample_conjugate(X, y)
    table = ni.summary(ni.immerse(dense, X, lam="cp"), calibration="general")
    inclusion = ni.summary(ni.immerse(dense, X, lam="universal"))["inclusion"]
    released = [
        [0.00, -18.65, 5.63, 1.02, -0.14, 0.00, -0.82, 0.00, 46.78, 0.22],
        [-0.42, -32.65, 4.21, 0.55, -2.05, -1.63, -3.35, -16.06, -1.22, -0.34],
        [0.42, -4.65, 7.05, 1.49, 1.77, 1.63, 1.71, 16.06, 94.79, 0.79],
        [0.02, 0.67, 1.00, 1.00, 0.02, 0.09, 0.98, 0.06, 1.00, 0.42],
    ]
    found = [table["estimate"], table["lower"], table["upper"], inclusion]
    np.testing.assert_allclose(found, released, rtol=0, atol=0.0051)


@pytest.mark.parametrize(
    ("module", "names"),
    [
        ("baselines", "BlockedGibbs horseshoe_model horseshoe regularised_horseshoe"),
        ("baselines", "bayesian_lasso bootstrap_lasso least_squares"),
        ("reports.limits", "psi psi_0 h"),
    ],
)
def test_the_names_in_its_prose_still_exist(module, names):
    found = import_module(f"numpyro_immersion.{module}")
    assert [name for name in names.split() if not hasattr(found, name)] == []
