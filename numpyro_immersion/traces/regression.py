"""One checked regression: what `immerse` knows once it has read a trace."""

from collections.abc import Callable
from dataclasses import dataclass

import xarray as xr

from ..design.statistics import SufficientStats
from .containers import Groups
from .specification import Rows, Specification

# From a projected posterior to new values of the variables that were derived from the dense one.
Recompute = Callable[[xr.Dataset], dict[str, xr.Variable]]


@dataclass(frozen=True)
class Regression:
    groups: Groups
    specification: Specification
    terms: list[str]  # the term of each column
    source_order: list[str]  # X's own columns, in the user's order
    rows: Rows | None
    derived: list[str]  # the posterior's variables that were computed from the coefficients
    # Whether the rows give the whole linear predictor, so that the likelihood can be recomputed.
    reproducible: bool = True
    stats: SufficientStats | None = None  # given in place of rows, or known without reading them
    exact_mean: xr.Dataset | None = None
    recompute: Recompute | None = None

    @property
    def posterior(self) -> xr.Dataset:
        return self.groups["posterior"]

    @property
    def has_response(self) -> bool:
        return self.stats is not None or (self.rows is not None and self.rows.y is not None)

    @property
    def has_random_terms(self) -> bool:
        """Whether the linear predictor has, or may have, further terms that vary by draw."""
        if self.rows is not None and self.rows.offset is not None and self.rows.offset.ndim == 2:
            return True
        return self.specification.extra_terms not in (None, OFFSET)


OFFSET, RANDOM_EFFECTS = "an offset", "random effects or other terms"


def describe_offset(rows: Rows | None) -> str | None:
    if rows is None or rows.offset is None:
        return None
    return OFFSET if rows.offset.ndim == 1 else RANDOM_EFFECTS
