"""One regression as plain arrays: all that the projection and the reference are computed from."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from .design.coding import Coding
from .design.statistics import SufficientStats
from .families import Family, Law
from .families.derivatives import information
from .families.links import LINKS


class Parameter(NamedTuple):
    """A parameter of the family. On its link's scale it is `draws @ design.T + offset`.

    `design` and `offset` have one row if all rows share them.
    """

    link: str
    draws: np.ndarray  # (draws, r), where r is 0 for a known value
    design: np.ndarray  # (rows, r)
    offset: np.ndarray  # (rows,)

    def at(self, coefficients: np.ndarray) -> np.ndarray:
        return LINKS[self.link].inverse(coefficients @ self.design.T + self.offset)

    @property
    def typical(self) -> np.ndarray:
        """Each row's value at the posterior mean."""
        return self.at(self.draws.mean(axis=0))

    def take(self, rows: np.ndarray) -> Parameter:
        design, offset = (a[rows] if len(a) > 1 else a for a in (self.design, self.offset))
        if (design == design[0]).all() and design.size:
            return Parameter(self.link, self.draws @ design[:1].T, np.ones((1, 1)), offset)
        return Parameter(self.link, self.draws, design, offset)


class RandomEffect(NamedTuple):
    """For each group, `width` effects that are jointly normal around zero."""

    design: Any  # sparse, (rows, groups * width)
    covariance: np.ndarray  # (width, width), a first guess


@dataclass(frozen=True)
class Rows:
    """Checked observations.

    A linear predictor of K columns has K times n rows of design, one column after another.
    """

    X: Any  # as the model saw it; dense or CSR
    free: np.ndarray  # the design of what is not penalised, such as the intercept
    n: int
    y: np.ndarray | None = None
    offset: np.ndarray | float = 0.0
    weights: np.ndarray | None = None  # of the rows' log densities
    data: dict[str, np.ndarray] = field(default_factory=dict)  # trials, or censoring limits
    effects: tuple[RandomEffect, ...] = ()
    # Whether the offset is only the mean of terms that vary by draw, and whose design is unknown.
    has_unknown_terms: bool = False
    clusters: np.ndarray | None = None
    # Where these are among the user's rows, and how many those are; None if they are all.
    positions: tuple[np.ndarray, int] | None = None

    @property
    def columns(self) -> int:
        return self.X.shape[0] // self.n

    @property
    def counts(self) -> np.ndarray:
        return np.ones(self.n) if self.weights is None else self.weights

    def take(self, rows: np.ndarray) -> Rows:
        """The rows at these positions."""
        long = (rows + self.n * np.arange(self.columns)[:, None]).ravel()
        y, weights, clusters = (
            None if a is None else a[rows] for a in (self.y, self.weights, self.clusters)
        )
        return Rows(
            self.X[long],
            self.free[long],
            len(rows),
            y,
            self.offset[long] if isinstance(self.offset, np.ndarray) else self.offset,
            weights,
            {role: values[rows] for role, values in self.data.items()},
            tuple(effect._replace(design=effect.design[long]) for effect in self.effects),
            self.has_unknown_terms,
            None if clusters is None else np.unique(clusters, return_inverse=True)[1],
            (rows, self.n)
            if self.positions is None
            else (self.positions[0][rows], self.positions[1]),
        )


@dataclass(frozen=True)
class Regression:
    """The draws of one coefficient vector, and what is known of the data behind them."""

    coding: Coding
    beta: np.ndarray  # (draws, p)
    free: np.ndarray  # (draws, r): the unpenalised parameters, which follow the coefficients
    mean: np.ndarray  # (p + r,): of both, exact where it is known
    family: Family | None = None  # None with the draws alone
    parameters: dict[str, Parameter] = field(default_factory=dict)
    rows: Rows | None = None
    stats: SufficientStats | None = None  # in place of the rows, or known without reading them
    # The constant column of X that is the intercept, and its value. A free parameter of zeros then
    # stands in for it.
    intercept_column: tuple[int, float] | None = None
    # Whether a prior ties this vector to others, so that its rows understate what is known of it.
    pooled: bool = False
    is_block: bool = False  # whether it is one of several
    chains: int = 1
    observations: int = 0  # their number, where only that is known of them

    @property
    def has_response(self) -> bool:
        return self.stats is not None or (self.rows is not None and self.rows.y is not None)

    @property
    def is_quadratic(self) -> bool:
        """Whether the divergence is one quadratic form for all draws, up to a factor."""
        sigma = self.parameters.get("sigma")
        return bool(self.family and self.family.quadratic and not (sigma and len(sigma.design) > 1))

    def given(self, draws: Any = None) -> dict[str, np.ndarray]:
        """The family's parameters and data, for these draws or at the posterior mean."""
        values = {
            role: parameter.typical if draws is None else parameter.at(parameter.draws[draws])
            for role, parameter in self.parameters.items()
        }
        return values | (self.rows.data if self.rows else {})

    def law(self, fits: np.ndarray) -> Law:
        """Under rows of coefficients and free parameters, with all else at the posterior mean."""
        rows, p = self.rows, self.beta.shape[1]
        assert rows is not None and self.family is not None
        eta = fits[:, :p] @ rows.X.T + fits[:, p:] @ rows.free.T + rows.offset
        return Law(
            self.family,
            eta.reshape(len(fits), -1, rows.n).swapaxes(0, 1),
            self.given(),
            rows.y,
            rows.weights,
        )

    def mean_information(self) -> float:
        """The Fisher information of a row's linear predictor, averaged at the posterior mean."""
        law = self.law(self.mean[None])
        return float(
            np.average(
                information(law.family, law.y, law.eta, law.given)[0, 0, 0], weights=law.weights
            )
        )

    def take(self, rows: np.ndarray) -> Regression:
        assert self.rows is not None
        parameters = {role: parameter.take(rows) for role, parameter in self.parameters.items()}
        return replace(self, rows=self.rows.take(rows), parameters=parameters, stats=None)
