"""The result of `compare`, and how it prints."""

from dataclasses import dataclass, field
from html import escape
from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd

from ..reports.table import rounded
from .fits import SELECTED_MODEL

MOST_FEATURES = 25


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """Several methods' answers for one regression.

    Attributes
    ----------
    coefficients
        A row for each `method` and `feature` (the index), with:

        - `estimate`, `lower`, `upper`, `length`
        - `inclusion`: its probability; NaN for a method that has none
        - `selected`: the method's own choice; without one, whether the interval excludes zero
        - `target`: whether the interval is for the coefficient in the "full model" or in the
          "selected model". In the second case a predictor that was left out has no interval.
    methods
        A row for each method, with:

        - `size`, `mean_length`, `target`: the predictors selected, and the intervals there are
        - `mse`, `log_score`: means over held-out rows; NaN for a trace that was already fitted
        - `mse_diff`, `log_score_diff`: the distance from the best method on the same rows
        - a standard error, `..._se`, for each of those four
        - `seconds`: for the fit to all rows, with any compiling; `r_hat`: the worst of its draws
    results
        By method, the trace or the table of selective intervals.
    coverage
        What the intervals aim for.
    folds
        How many there were; 0 if no rows were held out.
    notes
        The warnings that the methods gave.
    """

    coefficients: pd.DataFrame
    methods: pd.DataFrame
    results: dict[str, Any]
    coverage: float
    folds: int
    notes: list[str] = field(default_factory=list)

    def side_by_side(self, column: str = "estimate") -> pd.DataFrame:
        """One column of `coefficients`, with features down the side and methods across."""
        if column not in self.coefficients:
            raise ValueError(f"column must be one of {list(self.coefficients)}; got {column!r}.")
        return self._widen(self.coefficients[column])

    def _widen(self, values: pd.Series) -> pd.DataFrame:
        features = values.index.unique("feature")
        return values.unstack("method").reindex(index=features, columns=self.methods.index)

    def _method_cells(self) -> pd.DataFrame:
        table = self.methods
        cells = {"size": table["size"], "mean length": table["mean_length"].map(_number)}
        for name in ("mse", "mse_diff", "log_score", "log_score_diff") if self.folds else ():
            cells[name.replace("_", " ")] = list(map(_with_error, table[name], table[f"{name}_se"]))
        cells["seconds"] = ["-" if np.isnan(s) else f"{s:.2f}" for s in table["seconds"]]
        return pd.DataFrame(cells).set_axis(self._titles())

    def _coefficient_cells(self) -> pd.DataFrame:
        table = self.coefficients
        votes = table["selected"].groupby("feature", sort=False).sum()
        shown = votes.sort_values(ascending=False, kind="stable").index[:MOST_FEATURES]
        table = table[table.index.isin(shown, "feature")]
        cells = pd.Series([_interval(row) for row in table.itertuples()], table.index)
        return self._widen(cells).fillna("-").set_axis(self._titles(), axis=1).rename_axis(None)

    def _titles(self) -> list[str]:
        marked = self.methods["target"] == SELECTED_MODEL
        return [f"{label} (s)" if mark else label for label, mark in marked.items()]

    def _captions(self) -> tuple[str, str, list[str]]:
        held_out = f"Methods, scored on {self.folds} folds (standard errors in brackets)"
        notes = list(self.notes)
        if (hidden := len(self.coefficients.index.unique("feature")) - MOST_FEATURES) > 0:
            notes.append(f"{hidden} less often selected features are in .coefficients.")
        if (self.methods["target"] == SELECTED_MODEL).any():
            notes.append(
                "(s): for the coefficients in the model that this method selected. They differ "
                "from those in the full model, and so the intervals answer another question."
            )
        intervals = f"Estimates and {100 * self.coverage:g}% intervals (* selected)"
        return held_out if self.folds else "Methods", intervals, notes

    def __repr__(self) -> str:
        first, second, notes = self._captions()
        coefficients = self._coefficient_cells().to_string(line_width=100).replace("  \\\n", "\n")
        parts = [f"{first}\n{self._method_cells().to_string()}", f"{second}\n{coefficients}"]
        text = "\n\n".join(parts + [fill(note, 100) for note in notes])
        return "\n".join(line.rstrip() for line in text.splitlines())

    def _repr_html_(self) -> str:
        first, second, notes = self._captions()
        parts = [f"<p>{first}</p>", self._method_cells().to_html()]
        parts += [f"<p>{second}</p>", self._coefficient_cells().to_html()]
        return "".join(parts + [f"<p>{escape(note)}</p>" for note in notes])


def _number(value: float) -> str:
    return "-" if np.isnan(value) else rounded(value)


def _with_error(value: float, error: float) -> str:
    return f"{rounded(value, error)} ({rounded(error, error)})" if error > 0 else _number(value)


def _interval(row: Any) -> str:
    if np.isnan(row.length):
        return "- "
    estimate, lower, upper = (
        rounded(value, row.length) for value in (row.estimate, row.lower, row.upper)
    )
    return f"{estimate} [{lower}, {upper}]{'*' if row.selected else ' '}"
