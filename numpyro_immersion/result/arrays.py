"""The `reference` and `rows` groups: plain arrays as datasets, and back."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
from scipy import sparse

from ..reference import Reference
from ..regression import Parameter, Regression, Rows
from ..traces.containers import SAMPLE_DIMS


def write_references(references: Sequence[Reference]) -> xr.Dataset:
    """Along `block`. Matrices of unequal height are filled up with rows of zeros."""

    def stack(field: str) -> np.ndarray:
        parts = [getattr(reference, field) for reference in references]
        height = max(map(len, parts))
        return np.array(
            [np.pad(a, [(0, height - len(a)), (0, 0)]) if len(a) < height else a for a in parts]
        )

    variables = {
        "centre": (("block", "entry"), stack("centre")),
        "df": (("block", "entry"), stack("df")),
        "root": (("block", "root_row", "entry"), stack("root")),
    }
    if any(reference.model_root is not reference.root for reference in references):
        variables["model_root"] = ("block", "model_row", "entry"), stack("model_root")
    if any(len(reference.aliases) for reference in references):
        variables["aliases"] = ("block", "alias", "entry"), stack("aliases")
    return xr.Dataset(variables, attrs={"kind": references[0].kind})


def read_references(dataset: xr.Dataset) -> list[Reference]:
    stored = {name: variable.values for name, variable in dataset.variables.items()}
    root = stored["root"]
    model_root = stored.get("model_root", root)
    aliases = stored.get("aliases", root[:, :0])
    blocks = zip(stored["centre"], root, model_root, stored["df"], aliases)
    return [Reference(dataset.attrs["kind"], *parts) for parts in blocks]


def write_rows(regressions: Sequence[Regression]) -> xr.Dataset:
    """What an exact divergence needs, so that it can be computed again without X.

    Each name ends in the number of its coefficient vector. Empty arrays are left out.
    """
    variables: dict[str, Any] = {}
    for block, regression in enumerate(regressions):
        for field, values in _row_arrays(regression).items():
            if values is None or not np.size(values):
                continue
            name, values = f"{field}_{block}", np.array(values)
            dims = [f"{name}_row", f"{name}_column"][: values.ndim]
            if field.endswith("_draws"):
                dims[:1] = SAMPLE_DIMS
                values = values.reshape(regression.chains, -1, values.shape[1])
            variables[name] = dims, values
    return xr.Dataset(variables)


def _row_arrays(regression: Regression) -> dict[str, Any]:
    rows = regression.rows
    assert rows is not None
    arrays: dict[str, Any] = {"X": rows.X}
    if sparse.issparse(rows.X):
        arrays = {f"X_{part}": getattr(rows.X, part) for part in ("data", "indices", "indptr")}
    arrays |= {"free": rows.free, "y": rows.y, "offset": rows.offset, "weights": rows.counts}
    arrays |= {f"data_{role}": values for role, values in rows.data.items()}
    for role, parameter in regression.parameters.items():
        for part in "draws", "design", "offset":
            arrays[f"{role}_{part}"] = getattr(parameter, part)
    return arrays


def read_rows(dataset: xr.Dataset, regression: Regression, block: int) -> Regression:
    """The regression with the rows that `write_rows` kept of it."""
    ending, family = f"_{block}", regression.family
    assert family is not None
    stored = {
        str(name).removesuffix(ending): values.values
        for name, values in dataset.data_vars.items()
        if str(name).endswith(ending)
    }
    count, p = regression.beta.shape
    X: Any = stored.get("X")
    if X is None:
        parts = stored["X_data"], stored["X_indices"], stored["X_indptr"]
        X = sparse.csr_array(parts, (len(stored["X_indptr"]) - 1, p))
    rows = Rows(
        X,
        stored.get("free", np.empty((X.shape[0], 0))),
        len(stored["weights"]),
        stored.get("y"),
        stored["offset"] if stored["offset"].ndim else float(stored["offset"]),
        stored["weights"],
        {role: stored[f"data_{role}"] for role in family.data if f"data_{role}" in stored},
    )
    parameters = {}
    for role, link in family.parameters.items():
        design = stored.get(f"{role}_design", np.empty((1, 0)))
        draws = stored.get(f"{role}_draws", np.empty(0)).reshape(count, design.shape[1])
        parameters[role] = Parameter(link, draws, design, stored[f"{role}_offset"])
    return replace(regression, rows=rows, parameters=parameters)
