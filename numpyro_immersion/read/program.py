"""A probabilistic program with its data, as a function of the posterior's variables.

NumPyro and PyMC each supply a `Program`. All that is asked of them is to run.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from ..errors import listing
from ..families import FAMILIES, Family, Law
from ..traces.layout import as_variables, flatten, own_dims
from ..traces.specification import Specification

# The outputs, besides the family's parameters and data. LOCATION is what the link acts on, and
# OTHERS is the log density of all else that is observed. A site's value is at SITE + its name, and
# the mean of its prior at ANCHOR + its name.
LOCATION, Y, WEIGHTS, LOG_DENSITY, OTHERS = "location", "y", "weights", "log density", "others"
SITE, ANCHOR = "site ", "anchor "
type Arrays = dict[str, np.ndarray]
type Parts = tuple[str, dict[str, Any]]


class Program(ABC):
    response: str
    shape: tuple[int, ...]  # of the response
    likelihood: str  # the family's name; "choice" for either family of categories
    latent: list[str]  # the sampled sites that the posterior holds, in the model's order
    computed: list[str]  # its deterministic sites
    missing: list[str]  # the sampled sites that it lacks
    arguments: list[Any]  # the data, among which may be X

    @abstractmethod
    def __call__(
        self,
        values: Arrays,
        held: Collection[str] = (),
        anchors: Arrays | None = None,
        outputs: Collection[str] | None = None,
    ) -> Arrays:
        """The outputs as (draws, entries), in float64. Inputs have one row, or one for each draw.

        Deterministic sites are recomputed unless `held`. With `anchors`, a sampled site that is
        not held moves as far as its prior's mean has moved from its anchor. That is how centred
        random effects follow their mean.
        """

    @abstractmethod
    def is_pooled(self, name: str) -> bool:
        """Whether this site's prior depends on other sites."""

    @property
    def families(self) -> list[Family]:
        names = ["ordinal", "categorical"] if self.likelihood == "choice" else [self.likelihood]
        return [FAMILIES[name](link) for name in names for link in FAMILIES[name].links]

    def law(self, family: Family, outputs: Arrays) -> Law:
        given = {
            role: outputs[role] for role in (*family.parameters, *family.data) if role in outputs
        }
        location, n = outputs[LOCATION], int(np.prod(self.shape))
        if family.vector:
            location = np.moveaxis(location.reshape(len(location), n, -1), -1, 0)
        with np.errstate(all="ignore"):
            eta = family.predictor(location, given).reshape(-1, len(outputs[LOCATION]), n)
        y, weights = (outputs[name][0] if name in outputs else None for name in (Y, WEIGHTS))
        if y is not None and weights is not None:
            y = np.where(weights > 0, y, y[weights.argmax()])
        return Law(family, eta, given, y, weights)


def as_rows(values: np.ndarray) -> np.ndarray:
    """A site's draws as (draws, entries)."""
    return values.reshape(len(values), -1)


def site_values(posterior: xr.Dataset, draws: Any = slice(None)) -> Arrays:
    """The posterior's variables as (draws, ...), with reals in float64."""
    values = {}
    for name, variable in posterior.data_vars.items():
        if "draw" in variable.dims and variable.size and variable.dtype.kind in "fiub":
            shape = [posterior.sizes[dim] for dim in own_dims(posterior, str(name))]
            chosen = flatten(posterior, [str(name)]).reshape(-1, *shape)[draws]
            values[str(name)] = chosen.astype(float) if variable.dtype.kind == "f" else chosen
    return values


@dataclass(frozen=True)
class ProgramModel:
    program: Program
    specification: Specification
    derived: tuple[str, ...] = ()

    @property
    def _held(self) -> list[str]:
        return [*self.specification.layout.names, *filter(None, [self.specification.dispersion])]

    def law(self, posterior: xr.Dataset, draws: Any = slice(None)) -> Law:
        program, family = self.program, self.specification.family
        known = {*program.latent, *program.computed}
        if family not in program.families or not set(self.specification.layout.names) <= known:
            raise ValueError("This is not the model that the result came from. Pass that one.")
        assert family is not None
        wanted = [LOCATION, Y, WEIGHTS, *family.parameters, *family.data]
        law = program.law(family, program(site_values(posterior, draws), self._held, None, wanted))
        if np.isnan(law.eta).any():
            raise ValueError(
                f"The result lacks the model's sites {listing(program.missing)}."
                if program.missing
                else "The model's linear predictor has missing values. Check the new data."
            )
        return law

    def recompute(self, dense: xr.Dataset, projected: xr.Dataset) -> dict[str, xr.Variable]:
        values, program = site_values(dense), self.program
        anchors = None
        if set(self.derived) & set(program.latent):
            anchors = program(values, self._held, None, [ANCHOR + name for name in program.latent])
        moved = values | site_values(projected)
        outputs = program(moved, self._held, anchors, [SITE + name for name in self.derived])
        variables: dict[str, xr.Variable] = {}
        for name in self.derived:
            if not (program.missing and np.isnan(outputs[SITE + name]).any()):
                variables |= as_variables(outputs[SITE + name], dense, [name])
        return variables

    def reads(self, variable: str | None) -> bool:
        return variable in (*self.program.latent, *self.program.computed)
