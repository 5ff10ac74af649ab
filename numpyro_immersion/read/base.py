"""What every source of a regression takes and gives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np
import xarray as xr

from ..design.limits import check_entries
from ..design.scaling import constant_columns
from ..design.statistics import SufficientStats
from ..design.tables import TableLike
from ..errors import listing
from ..families import Family, Law
from ..families.links import LINKS
from ..regression import Parameter, Regression, Rows
from ..traces.containers import Groups
from ..traces.layout import by_draw, draw_count, flatten, in_order_of, labels, spread_draws
from ..traces.specification import Specification

CHECKED_DRAWS = 16
# A difference in log likelihood that settles which of two readings is meant.
DECISIVE = 2.0


class UnusableError(Exception):
    """The likelihood cannot be used, for the reason given. The draws alone can."""


@dataclass(frozen=True)
class Request:
    """The arguments that describe a regression; None where they were left out."""

    X: TableLike = None
    y: TableLike = None
    coefficients: str | Sequence[str] | None = None
    intercept: str | bool | None = None
    family: str | None = None
    link: str | None = None
    family_parameters: Mapping[str, str | float] | None = None
    weights: TableLike = None
    offset: TableLike = None
    trials: TableLike = None
    index: TableLike = None
    cluster: TableLike = None
    model: Any = None
    model_args: Sequence[Any] = ()
    model_kwargs: Mapping[str, Any] | None = None

    @property
    def names(self) -> list[str]:
        given = self.coefficients
        return [given] if isinstance(given, str) else list(given or [])

    def given(self, *fields: str) -> list[str]:
        return [name for name in fields if getattr(self, name) is not None]


class Model(Protocol):
    """A model with its data. Each source of models has one."""

    def law(self, posterior: xr.Dataset, draws: Any = slice(None)) -> Law:
        """The distribution of each row under these draws, be they dense or projected."""

    def recompute(self, dense: xr.Dataset, projected: xr.Dataset) -> dict[str, xr.Variable]:
        """New values of the variables that were computed from those that the projection moved."""

    def reads(self, variable: str | None) -> bool:
        """Whether `law` depends on this variable of the posterior."""


@dataclass(frozen=True)
class Reading:
    """A trace, read."""

    groups: Groups
    specification: Specification
    regressions: list[Regression]  # one for each coefficient vector
    model: Model | None = None  # None where the rows are unknown
    # The variables that were computed from the coefficients, and would be stale.
    derived: list[str] = field(default_factory=list)
    source_order: list[str] = field(default_factory=list)  # X's own columns, in the user's order
    # Where each column of the random effects' design is among the followers' entries.
    effect_entries: np.ndarray | None = None
    from_formula: bool = False

    @property
    def posterior(self) -> xr.Dataset:
        return self.groups["posterior"]


def check_draws(posterior: xr.Dataset, names: Sequence[str]) -> None:
    if not (draws := draw_count(posterior)):
        raise ValueError("The posterior has no draws.")
    check_entries(draws, sum(posterior.variables[name].size for name in names) // draws)
    for name in names:
        values = flatten(posterior, [name])
        if not np.isfinite([values.min(), values.max()]).all():
            bad = np.argwhere(~np.isfinite(values))
            chain, draw, entry = bad[0]
            raise ValueError(
                f"The draws of {name!r} have {len(bad)} missing or infinite values, first "
                f"{labels(posterior, [name])[entry]} in chain {chain}, draw {draw}. Drop those "
                "draws, or sample again."
            )


def observed_name(groups: Groups, y: TableLike = None) -> str | None:
    """The observed variable that is the response, if that is clear."""
    observed = groups.variables("observed_data")
    if isinstance(y, str):
        if y not in observed:
            raise ValueError(f"The trace has no observed {y!r}; it has {listing(observed)}.")
        return y
    # A `numpyro.factor` is stored as an observation of size zero.
    names = [name for name, values in observed.items() if values.size and values.ndim]
    if y is not None and len(names) > 1:
        names = [name for name in names if np.array_equal(observed[name], y)]
    elif len(names) > 1:
        raise ValueError(f"The trace observes {listing(names)}. Name the response, as y='...'.")
    return names[0] if len(names) == 1 else None


def stored_log_likelihood(groups: Groups, response: str | None, rows: int) -> np.ndarray | None:
    """The trace's own, at the checked draws."""
    stored, posterior = groups.variables("log_likelihood").get(str(response)), groups["posterior"]
    if stored is None:
        return None
    dataset = in_order_of(stored.to_dataset(name="y"), posterior, "log_likelihood")
    values = by_draw(dataset, ["y"], spread_draws(posterior, CHECKED_DRAWS))
    return values if values.shape[1] == rows else None


def reproduces(law: Law, stored: np.ndarray) -> bool:
    """Whether the law gives this pointwise log likelihood, to single precision."""
    assert law.y is not None
    own = law.log_likelihood()
    # Single precision loses digits to a large y: in its residual, or in its log factorial.
    size = abs(law.y) * np.log1p(abs(law.y)) / law.given.get("sigma", 1.0)
    # Samplers clip probabilities, which flattens the far tail.
    clipped = law.family.separable & (np.maximum(own, stored) < -12)
    with np.errstate(invalid="ignore"):
        agrees = abs(own - stored) <= 5e-3 + 2e-6 * size + 5e-3 * abs(stored)
    return bool((agrees | clipped).all())


def scalar_parameter(
    link: str, posterior: xr.Dataset, source: str | float, block: np.ndarray | None = None
) -> Parameter:
    """A number, a variable with one value, or one with a value for each block."""
    if not isinstance(source, str):
        known = LINKS[link].forward(np.array([source], float))
        return Parameter(link, by_draw(posterior, []), np.empty((1, 0)), known)
    draws = LINKS[link].forward(by_draw(posterior, [source]))
    design = np.ones((1, 1)) if draws.shape[1] == 1 else np.eye(draws.shape[1])[block]
    return Parameter(link, draws, design, np.zeros(1))


def regressions_of(
    specification: Specification,
    posterior: xr.Dataset,
    rows: Rows | None = None,
    parameters: dict[str, Parameter] | None = None,
    block: np.ndarray | None = None,
    stats: SufficientStats | None = None,
    exact: xr.Dataset | None = None,
) -> list[Regression]:
    """Cross from the labelled draws to plain arrays. `exact` holds the means, if they are known."""
    layout, results = specification.layout, []
    beta, free = by_draw(posterior, layout.coefficients), by_draw(posterior, layout.free)
    mean = (
        np.r_[beta.mean(axis=0), free.mean(axis=0)]
        if exact is None
        else flatten(exact, layout.names)
    )
    family: Family | None = None if specification.draws_alone else specification.family
    for number, (own, unpenalised) in enumerate(zip(*layout.entries(posterior))):
        regression = Regression(
            specification.coding,
            beta[:, own] if layout.block_dim else beta,
            free[:, unpenalised - beta.shape[1]],
            mean[np.r_[own, unpenalised]],
            family,
            parameters or {},
            rows,
            stats,
            pooled=bool(layout.block_dim) and not specification.per_outcome,
            is_block=bool(layout.block_dim),
            chains=posterior.sizes["chain"],
        )
        if block is not None and rows is not None:
            if np.count_nonzero(rows.counts[block == number]) < 2:
                raise ValueError(
                    f"Coefficient vector {number} has fewer than two rows of data, which is too "
                    "few to project it. Drop it from the trace, or project the population's."
                )
            if free.shape[1] and not unpenalised.size:
                offset = rows.offset + rows.free @ free.mean(axis=0)
                shared = replace(rows, free=rows.free[:, :0], offset=offset, has_unknown_terms=True)
                regression = replace(regression, rows=shared)
            regression = regression.take(np.flatnonzero(block == number))
        if regression.rows is not None and not regression.rows.counts.all():
            kept = regression.take(np.flatnonzero(regression.rows.counts))
            regression = replace(kept, stats=stats)
        results.append(_with_intercept_column(regression))
    return results


def _with_intercept_column(regression: Regression) -> Regression:
    """In a model with no intercept of its own, a constant column of X is one."""
    rows, stats = regression.rows, regression.stats
    if regression.free.shape[1] or (rows is None and stats is None):
        return regression
    if stats is not None:
        level, constant = stats.mean[:-1], constant_columns(stats)
    elif rows is not None:
        ends = (rows.X.min(axis=0), rows.X.max(axis=0))
        low, level = (np.ravel(a.toarray() if hasattr(a, "toarray") else a) for a in ends)
        constant = level - low <= 1e-14 * abs(level)
    if not (columns := np.flatnonzero(constant & (level != 0))).size:
        return regression
    return replace(
        regression,
        free=np.zeros((len(regression.beta), 1)),
        mean=np.r_[regression.mean, 0],
        rows=rows and replace(rows, free=np.ones((rows.X.shape[0], 1))),
        intercept_column=(int(columns[0]), float(level[columns[0]])),
    )
