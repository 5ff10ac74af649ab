"""The regression that a trace describes: enough to predict from its draws."""

from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from ..design.coding import Coding
from ..design.families import Family, as_family
from .layout import Layout, per_block


class Rows(NamedTuple):
    """Checked observations. With several outcomes, each row stands once for each outcome."""

    X: np.ndarray  # as the model saw it
    y: np.ndarray | None = None
    block: np.ndarray | None = None  # each row's coefficient vector
    offset: np.ndarray | None = None  # (rows,) or (draws, rows)
    trials: np.ndarray | None = None
    weights: np.ndarray | None = None


@dataclass(frozen=True)
class Specification:
    layout: Layout
    coding: Coding  # X's columns, in the order of the coefficients
    family_name: str = "gaussian"
    # For each of the family's parameters, the name of its variable or its fixed value.
    parameters: dict[str, str | float] = field(default_factory=dict)
    # What the model subtracted from the columns of the user's X.
    shift: list[float] | None = None
    per_outcome: bool = False
    # Why the linear predictor is more than intercept + X beta, if it is.
    extra_terms: str | None = None
    response: str | None = None  # its name in `observed_data`, or its site
    # Whether the model makes X from its arguments in a way that only it knows.
    needs_model: bool = False

    @property
    def family(self) -> Family:
        return as_family(self.family_name)

    @property
    def variables(self) -> list[str]:
        """All the posterior's variables that the likelihood is read from."""
        return [*self.layout.names, *(v for v in self.parameters.values() if isinstance(v, str))]

    def linear_predictor(
        self, posterior: xr.Dataset, rows: Rows, draws: Any = slice(None)
    ) -> np.ndarray:
        """Its value for the chosen `draws`, as (draws, rows)."""
        beta = self.layout.read_coefficients(posterior)[draws]
        if rows.block is None:
            eta = beta[:, 0] @ rows.X.T
        else:
            eta = np.empty((len(beta), len(rows.X)))
            for block in np.unique(rows.block):
                eta[:, rows.block == block] = beta[:, block] @ rows.X[rows.block == block].T
        if (intercept := self.layout.read_intercept(posterior)) is not None:
            eta += by_row(intercept[draws], rows)
        if rows.offset is not None:
            eta += rows.offset[draws] if rows.offset.ndim == 2 else rows.offset
        return eta

    def parameter_draws(
        self, posterior: xr.Dataset, rows: Rows, draws: Any = slice(None)
    ) -> dict[str, np.ndarray]:
        """Those of the family's parameters that are known, to broadcast against (draws, rows)."""
        given = {
            role: by_row(per_block(posterior, source)[draws], rows)
            if isinstance(source, str)
            else np.full((1, 1), source)
            for role, source in self.parameters.items()
        }
        if rows.trials is not None:
            given["trials"] = rows.trials[None]
        if rows.weights is not None and "sigma" in given:
            given["sigma"] = given["sigma"] / np.sqrt(np.where(rows.weights > 0, rows.weights, 1))
        return given

    def log_likelihood(
        self, posterior: xr.Dataset, rows: Rows, draws: Any = slice(None)
    ) -> np.ndarray:
        """Weights are precisions in a family with a sigma, and multiplicities in the others."""
        assert rows.y is not None
        given = self.parameter_draws(posterior, rows, draws)
        self.require(given)
        values = self.family.log_density(
            rows.y, self.linear_predictor(posterior, rows, draws), given
        )
        if rows.weights is None:
            return values
        return values * (rows.weights > 0 if "sigma" in given else rows.weights)

    def require(self, given: dict[str, np.ndarray]) -> None:
        for role in self.family.parameters:
            if role == "trials" and role not in given:
                raise ValueError("The binomial family needs trials=, the number for each row.")
            if role not in given:
                raise ValueError(
                    f"The {self.family_name} family's {role} was not found in the trace. Give "
                    f"immerse its variable or its value, as family_parameters={{{role!r}: ...}}."
                )

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "layout": asdict(self.layout), "coding": self.coding.to_json()}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Specification":
        layout = Layout(
            **{**saved["layout"], "coefficients": tuple(saved["layout"]["coefficients"])}
        )
        return cls(**{**saved, "layout": layout, "coding": Coding.from_json(saved["coding"])})


def by_row(values: np.ndarray, rows: Rows) -> np.ndarray:
    return values if values.shape[1] == 1 else values[:, rows.block]
