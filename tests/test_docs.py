"""The code in the README and the manual runs, a page at a time."""

import doctest
import re
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest

import numpyro_immersion as ni

ROOT = Path(__file__).parent.parent
PAGES = {
    page.name: blocks
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    if (blocks := re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.M | re.S))
}


@pytest.mark.parametrize("page", sorted(PAGES.keys() - {"README.md"}))
def test_a_pages_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for block in PAGES[page]:
        exec(compile(block, page, "exec"), namespace)
    plt.close("all")


DOCUMENTED = {
    f"{module.__name__}.{name}": value
    for module in (ni, ni.baselines, ni.selective, ni.studies)
    for name in module.__all__
    if ">>>" in ((value := getattr(module, name)).__doc__ or "")
}


@pytest.mark.parametrize("name", DOCUMENTED)
def test_a_docstrings_example_prints_what_it_shows(name):
    example = doctest.DocTestParser().get_doctest(
        DOCUMENTED[name].__doc__, {"ni": ni, "np": np}, name, None, 0
    )
    assert doctest.DocTestRunner().run(example).failed == 0
    plt.close("all")


def test_the_readmes_table_is_what_its_example_prints(capsys):
    """The intervals do not depend on the draws. Inclusion does, and so on the sampler's version."""
    assert PAGES["README.md"][0] in (ROOT / "examples" / "diabetes.py").read_text("utf-8")
    exec(PAGES["README.md"][0], {})
    printed, shown = (
        np.array([line.split()[2:5] for line in text.splitlines() if line[:5] == "beta["], float)
        for text in (capsys.readouterr().out, (ROOT / "README.md").read_text("utf-8"))
    )
    assert len(shown) == 10
    np.testing.assert_array_equal(printed[:, :2], shown[:, :2])
    np.testing.assert_allclose(printed[:, 2], shown[:, 2], atol=0.12)


def test_the_reference_lists_every_public_name():
    reference = (ROOT / "docs" / "api.md").read_text("utf-8")
    assert [name for name in ni.__all__ if f"::: numpyro_immersion.{name}" not in reference] == []
