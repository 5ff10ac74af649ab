"""What a study simulates: a design, a truth and a law for the response."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import signal, stats

from ..design.labels import as_pandas, positions
from ..design.limits import check_predictors
from ..design.scaling import Scaling
from ..design.statistics import summarise_rows
from ..design.tables import Table, TableLike, as_floats, read_table, require_finite
from ..errors import listing
from ..families import Family, as_family

# From the linear predictor, the design matrix and a generator, to y.
type Response = Callable[[np.ndarray, np.ndarray, np.random.Generator], np.ndarray]


def _heteroscedastic(X: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    driver = stats.zscore(X[:, np.ptp(X, axis=0).astype(bool).argmax()])
    return np.sqrt(0.2 + 0.8 * driver**2) * rng.standard_normal(len(X))


# Each has mean 0 and, averaged over the rows, variance 1.
ERRORS: dict[str, Callable[[np.ndarray, np.random.Generator], np.ndarray]] = {
    "normal": lambda X, rng: rng.standard_normal(len(X)),
    "heavy_tailed": lambda X, rng: rng.standard_t(3, len(X)) / np.sqrt(3),
    "skewed": lambda X, rng: rng.standard_exponential(len(X)) - 1,
    "heteroscedastic": _heteroscedastic,
}
DISCRETE = {name: as_family(name) for name in ("logistic", "poisson")}


@dataclass(frozen=True)
class RandomDesign:
    """Standard normal predictors, of which columns j and k have correlation `correlation`^|j - k|.

    A setting draws it afresh for each data set. To hold X fixed, call it with a seed.
    """

    n: int
    p: int
    correlation: float = 0.0

    def __post_init__(self) -> None:
        if not all(isinstance(size, int | np.integer) and size > 0 for size in (self.n, self.p)):
            raise ValueError(f"n and p must be positive whole numbers; got {self.n}, {self.p}.")
        if not -1 < self.correlation < 1:
            raise ValueError(f"correlation must be between -1 and 1; got {self.correlation}.")
        check_predictors(self.p, self.n)

    def __call__(self, seed: int | np.random.Generator) -> np.ndarray:
        X = np.random.default_rng(seed).standard_normal((self.n, self.p))
        if not self.correlation:
            return X
        X[:, 1:] *= np.sqrt(1 - self.correlation**2)
        return signal.lfilter([1], [1, -self.correlation], X, axis=1)


@dataclass(frozen=True, eq=False)
class Setting:
    """One way to make data sets.

    Parameters
    ----------
    design
        X, the same in every data set, or a function from a NumPy generator to X.
    truth
        The leading coefficients; the others are zero.
    response
        The law of the errors, which is "normal", "heavy_tailed" (t on 3 degrees of freedom),
        "skewed" (exponential) or "heteroscedastic" (variance 0.2 + 0.8 z^2, with z the first
        predictor standardised); or "logistic" or "poisson"; or a function `(linear_predictor, X,
        rng) -> y`.
    sigma
        The standard deviation of the errors.
    intercept
        Its true value.
    in_standard_errors
        Whether `truth` counts each coefficient's least-squares standard errors.
    """

    design: TableLike | Callable[[np.random.Generator], TableLike]
    truth: TableLike
    response: str | Response = "normal"
    sigma: float = 1.0
    intercept: float = 0.0
    in_standard_errors: bool = False

    def __post_init__(self) -> None:
        if not callable(self.response) and self.response not in (*ERRORS, *DISCRETE):
            raise ValueError(
                f"response must be a function or one of {listing([*ERRORS, *DISCRETE])}; got "
                f"{self.response!r}."
            )
        if not (0 < self.sigma < np.inf and np.isfinite(self.intercept)):
            raise ValueError(
                f"sigma must be positive and the intercept finite; got {self.sigma} and "
                f"{self.intercept}."
            )
        if self.family and self.in_standard_errors:
            raise ValueError(
                f"The standard errors of a {self.response} regression depend on its coefficients. "
                "Give the truth itself."
            )
        if len(self.coefficients) != len(self.names):
            raise ValueError(
                f"truth has {len(self.coefficients)} values, but the design has only "
                f"{len(self.names)} columns."
            )

    @property
    def family(self) -> Family | None:
        """The likelihood, if it is not one of additive errors."""
        return DISCRETE.get(self.response) if isinstance(self.response, str) else None

    @cached_property
    def names(self) -> list[str]:
        return self.draw_design(np.random.default_rng(0))[1].coding.names

    @cached_property
    def coefficients(self) -> np.ndarray:
        """`truth` with its zeros."""
        truth = as_pandas(self.truth)
        if isinstance(truth, pd.Series):
            order = positions(self.names, map(str, truth.index), "truth")
            if (order < 0).any() or len(truth) != len(order):
                raise ValueError(f"truth is labelled, so its labels must be {listing(self.names)}.")
            truth = truth.iloc[order]
        given = as_floats(truth, "truth")
        if given.ndim != 1:
            raise ValueError(f"truth must be a list of coefficients; it has shape {given.shape}.")
        require_finite(given, "truth")
        return np.pad(given, (0, max(len(self.names) - len(given), 0)))

    @cached_property
    def _fixed_table(self) -> Table:
        return read_table(self.design)

    def draw_design(self, rng: np.random.Generator) -> tuple[TableLike, Table]:
        if not callable(self.design):
            return self.design, self._fixed_table
        X = self.design(rng)
        return X, read_table(X)

    def true_coefficients(self, table: Table) -> np.ndarray:
        if not self.in_standard_errors:
            return self.coefficients
        scaling = Scaling(summarise_rows(table, np.zeros(len(table.values))))
        if scaling.wide:
            raise ValueError(
                "Least squares has no standard errors on this design. Give the truth itself."
            )
        errors = np.linalg.norm(scaling.outward(scaling.whitening), axis=0) / np.sqrt(scaling.n)
        return self.coefficients * self.sigma * errors

    def draw_response(self, eta: np.ndarray, X: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if callable(self.response):
            return self.response(eta, X, rng)
        if self.family:
            return self.family.sample(eta, {}, rng)
        return eta + self.sigma * ERRORS[self.response](X, rng)
