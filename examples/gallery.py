"""Draw the pictures of the README, docs/reports.md and docs/submodels.md.

python examples/gallery.py [folder]
"""

import argparse
import runpy
from pathlib import Path

import matplotlib.pyplot as plt

import numpyro_immersion as ni


def pictures():
    X, y = ni.datasets.diabetes()
    dense = ni.sample_conjugate(X, y)
    result = ni.immerse(dense, X)
    methods = ["immersion", "horseshoe", "least_squares", "polyhedral"]
    readme = runpy.run_path(Path(__file__).with_name("diabetes.py"))
    yield "readme", ni.plot_forest(readme["sparse"])
    yield "forest", ni.plot_forest(result)
    yield "forest-methods", ni.plot_forest(ni.compare(X, y, methods, folds=None))
    yield "forest-selective", ni.plot_forest(ni.selective.intervals(X, y, lam=6.5))
    yield "coefficient", ni.plot_coefficient(result, "tch")
    yield "inclusion", ni.plot_inclusion(result)
    yield "models", ni.plot_models(result)
    yield "path", ni.plot_path(result)
    yield "submodels", ni.plot_submodels(ni.submodels(dense, X))
    yield "tuning", ni.plot_tuning(ni.immerse(dense, X, lam="cv"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    default = Path(__file__).parents[1] / "docs" / "images"
    parser.add_argument("folder", nargs="?", type=Path, default=default)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    for name, ax in pictures():
        ax.figure.savefig(folder / f"{name}.png", dpi=110, pil_kwargs={"optimize": True})
        plt.close(ax.figure)
        print(folder / f"{name}.png")


if __name__ == "__main__":
    main()
