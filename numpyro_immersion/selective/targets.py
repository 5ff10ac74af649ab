"""The quantities that the intervals are for: contrasts of the selected model's coefficients."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ..design.coding import Coding
from ..design.labels import as_pandas, match_names
from ..design.scaling import Options, Scaling, constant_columns
from ..design.statistics import SufficientStats, summarise_rows
from ..design.tables import TableLike, read_table, read_vector
from ..errors import listing
from .checks import number

TARGET = "coefficient in the selected model"

type Contrasts = Mapping[Any, Mapping[Any, float]] | pd.DataFrame


class Rows(tuple[int, ...]):
    """Row positions. pandas copies a table's attrs in every operation, and these are many."""

    def __deepcopy__(self, memo: object) -> Rows:
        return self


def read_contrasts(
    contrasts: Contrasts | None, names: Sequence[str], selected: Sequence[str]
) -> dict[str, dict[str, float]]:
    """Each target's non-zero weights on the selected predictors, by the label of its row."""
    if contrasts is None:
        return {f"beta[{name}]": {name: 1.0} for name in selected}
    if isinstance(contrasts, pd.DataFrame):
        contrasts = contrasts.fillna(0).to_dict("index")
    if isinstance(contrasts, Mapping):
        contrasts = {label: as_pandas(weights) for label, weights in contrasts.items()}
    if not isinstance(contrasts, Mapping) or not all(
        isinstance(weights, Mapping | pd.Series) for weights in contrasts.values()
    ):
        raise ValueError(
            "contrasts must give each contrast's weights by predictor, as in "
            "{'a - b': {'a': 1, 'b': -1}}, or be a data frame with a row for each contrast."
        )
    result = {}
    for label, given in contrasts.items():
        weights: dict[str, float] = {}
        for (key, value), name in zip(given.items(), match_names(map(str, dict(given)), names)):
            if name is None:
                raise ValueError(
                    f"The contrast {label!r} names {key!r}, which is not among the predictors "
                    f"{listing(names)}."
                )
            weights[name] = weights.get(name, 0) + number(f"Each weight of {label!r}", value)
        weights = {name: weight for name, weight in weights.items() if weight}
        if not weights:
            raise ValueError(f"The contrast {label!r} is zero. Give it a non-zero weight.")
        if absent := [name for name in weights if name not in selected]:
            raise ValueError(
                f"The contrast {label!r} needs {listing(absent)}, which the lasso did not select, "
                f"so the selected model has no such target. It selected [{listing(selected, 20)}]."
            )
        result[str(label)] = weights
    return result


def weight_matrix(contrasts: dict[str, dict[str, float]], names: Sequence[str]) -> np.ndarray:
    position = {name: j for j, name in enumerate(names)}
    matrix = np.zeros((len(contrasts), len(names)))
    for row, weights in zip(matrix, contrasts.values()):
        row[[position[name] for name in weights]] = list(weights.values())
    return matrix


def submodel(stats: SufficientStats, selected: Sequence[str], intercept: bool) -> Scaling | None:
    """The design of the selected columns alone, or None if these rows cannot fit them."""
    columns = {column.name: column for column in stats.coding.columns}
    stats = stats.select(Coding(tuple(columns[name] for name in selected), {}))
    if (constant_columns(stats) & (intercept | (stats.mean[:-1] == 0))).any():
        return None
    scaling = Scaling(stats, Options(centre=intercept))
    return (
        None
        if scaling.copies or scaling.dependent.any() or (scaling.wide and not _square(scaling))
        else scaling
    )


def _square(scaling: Scaling) -> bool:
    """Whether the rows are just enough, as they are when the lasso selects all that it can."""
    geometry = scaling.geometry
    return scaling.residual_df == 0 and np.linalg.matrix_rank(geometry.matrix) == geometry.size


def true_values(table: pd.DataFrame, X: TableLike, mean: TableLike) -> pd.Series:
    """What the intervals of `table` aim at, when the response's true mean is known.

    A simulation must score each method against this, and not against the full model's
    coefficients: the two differ whenever the lasso leaves a relevant predictor out.

    Parameters
    ----------
    table : DataFrame
        A result of `selective.intervals`.
    X : array or data frame
        The predictors that it was computed from.
    mean : array
        The expected response of every row of X, such as `X @ beta`.

    Returns
    -------
    Series
        The least-squares coefficients, or their contrasts, of `mean` on the selected columns
        over the rows that the method infers from, indexed like `table`.
    """
    attrs = table.attrs
    if attrs.get("target") != TARGET:
        raise ValueError("table must be a result of selective.intervals, with its attrs intact.")
    design = read_table(X)
    mean, selected = read_vector(mean, "mean", design), attrs["selected"]
    if table.empty:
        return pd.Series(index=table.index, dtype=float, name="true_value")
    scaling = None
    if len(mean) == attrs["n"] and set(selected) <= set(design.coding.names):
        rows = None if attrs["rows"] is None else np.array(attrs["rows"])
        scaling = submodel(summarise_rows(design, mean, rows=rows), selected, attrs["intercept"])
    if scaling is None:
        raise ValueError("X is not the design that this table was computed from. Pass that one.")
    weights = weight_matrix({label: attrs["contrasts"][label] for label in table.index}, selected)
    values = weights @ scaling.outward(scaling.least_squares)
    return pd.Series(values, table.index, name="true_value")
