"""Imports point down the layers of docs/architecture.md."""

import ast
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import numpyro_immersion as ni

ROOT = Path(ni.__file__).parent
LAYERS = [
    "errors",
    "threads",
    "compilation",
    "datasets",
    "solver",
    "penalties",
    "design",
    "families",
    "regression",
    "coordinates",
    "reference",
    "traces",
    "result",
    "read",
    "models",
    "immersion",
    "reports",
    "selective",
    "comparison",
    "baselines",
    "studies",
    "plots",
    "__init__",
]


def imports():
    """For each module, as a tuple of its path's parts, the modules that it imports."""
    graph = {}
    for path in ROOT.rglob("*.py"):
        parts = path.relative_to(ROOT).with_suffix("").parts
        package, targets = ".".join(["root", *parts[:-1]]), set()
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.level:
                base = resolve_name("." * node.level + (node.module or ""), package).split(".")[1:]
                targets |= {tuple(base)} if node.module else {(*base, a.name) for a in node.names}
        graph[parts] = targets
    return graph


def test_imports_point_down():
    upward = [
        (module, target)
        for module, targets in imports().items()
        for target in targets
        if LAYERS.index(target[0]) > LAYERS.index(module[0])
    ]
    assert not upward


def test_no_modules_import_each_other():
    assert list(TopologicalSorter(imports()).static_order())


def test_only_traces_imports_arviz():
    users = {
        path.relative_to(ROOT).parts[0]
        for path in ROOT.rglob("*.py")
        if any(f"{word} arviz" in path.read_text(encoding="utf-8") for word in ("import", "  from"))
    }
    assert users == {"traces"}
