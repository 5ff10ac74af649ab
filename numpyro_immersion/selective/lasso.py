"""The front door: select with the lasso, and infer validly afterwards."""

import numpy as np
import pandas as pd

from ..design.scaling import Options, Scaling
from ..design.statistics import SufficientStats, sufficient_stats, summarise_rows
from ..design.tables import TableLike, read_table, read_vector
from .checks import number, require_choice
from .methods import METHODS, Request
from .pivots import Tails
from .selection import refuse_ties
from .table import tabulate
from .targets import TARGET, Contrasts

# Keeps our random numbers apart from those of a user who simulates y from the same seed.
STREAM = 1803_01665


def intervals(
    X: TableLike,
    y: TableLike = None,
    lam: float | None = None,
    *,
    sigma: float | None = None,
    coverage: float = 0.95,
    condition: str = "model",
    intercept: bool = True,
    standardize: bool = True,
    method: str = "polyhedral",
    contrasts: Contrasts | None = None,
    lower_share: float = 0.5,
    null: float = 0.0,
    fraction: float = 0.5,
    max_size: int | None = None,
    seed: int | None = 0,
) -> pd.DataFrame:
    """Confidence intervals for the coefficients in the model that the lasso selects.

    The target is the least-squares coefficient of the response's mean on the selected columns. It
    is not the full model's coefficient, and no linear model need be true. The noise must be
    independent and Gaussian with one variance.

    Parameters
    ----------
    X, y : array or data frame, and array
        Each dummy of a factor is selected by itself. `SufficientStats` can stand for both, except
        with the methods "randomized", "fission" and "split".
    lam : float, optional
        The penalty in mean((y - X u)^2) + lam |u|_1, as in `immerse`. It must not be tuned on y.
        The default is 2 sigma sqrt(2 log(p) / n), times the largest column's spread when
        `standardize` is false. An estimated sigma keeps it valid: it comes from the full model's
        residuals, which are independent of all that the lasso and the estimates see.
    sigma : float, optional
        The noise's standard deviation. By default it is estimated from the full least-squares
        fit, which needs more rows than coefficients. The intervals then widen as Student's do.
    coverage : float
    condition : {"model", "signs"}
        Condition on the selected model, or on its signs too, which is faster but usually longer.
        It applies to the methods "polyhedral", "umau" and "randomized".
    intercept, standardize : bool
        Whether to fit an unpenalised intercept, and to penalise columns at unit variance.
    method : {"polyhedral", "umau", "randomized", "fission", "split", "posi"}
        The interval of Lee, Sun, Sun & Taylor (2016); its uniformly most accurate unbiased
        version; selection on a randomised response, then conditioning or data fission; data
        splitting; the simultaneous interval of Berk et al. (2013).
    contrasts : dict or DataFrame, optional
        Targets in place of the single coefficients, as in `{"a - b": {"a": 1, "b": -1}}`. They may
        depend on the selected model, and may name selected predictors only.
    lower_share : float
        The share of 1 - coverage spent at the lower end. 1 gives a lower bound alone.
    null : float
        The value that `p_value` tests.
    fraction : float
        The share of the rows ("split") or of the information ("randomized", "fission") that the
        selection uses.
    max_size : int, optional
        For "posi": the largest model to protect, fixed beforehand.
    seed : int, optional
        For the split, the added noise, or the simulation of the PoSI constant.

    Returns
    -------
    DataFrame
        One row for each selected predictor or contrast; none if nothing is selected. The columns
        are `estimate`, `sd`, `lower`, `upper`, `p_value`, and the length diagnostics
        `length_ratio`, `infinite_expected_length`, `max_length` and `length_q99_bound`. `attrs`
        holds the `target`, `lam`, `sigma`, the `selected` names and the `rows` inferred from.

    References
    ----------
    Lee, Sun, Sun and Taylor (2016), Annals of Statistics 44, 907-927.

    Kivaranovic and Leeb, arXiv 1803.01665.

    Examples
    --------
    >>> ni.selective.intervals(*ni.datasets.diabetes()).attrs["selected"]
    ['sex', 'bmi', 'map', 'hdl', 'ltg']
    """
    require_choice("method", method, METHODS)
    require_choice("condition", condition, ("model", "signs"))
    tails = Tails(coverage, lower_share)
    if method in ("umau", "posi"):
        tails.require_equal(method)
    if isinstance(lam, str):
        raise ValueError(
            f"lam={lam!r} is not available here: a lam that is tuned on y voids the guarantee. "
            "Give a number that was fixed beforehand, or leave lam out."
        )
    lam = None if lam is None else number("lam", lam, above=0)
    sigma = None if sigma is None else number("sigma", sigma, above=0)
    null, fraction = number("null", null), number("fraction", fraction, above=0, under=1)
    if max_size is not None and not (isinstance(max_size, int | np.integer) and max_size > 0):
        raise ValueError(f"max_size must be a whole number above 0; got {max_size!r}.")

    if isinstance(X, SufficientStats) or y is None:
        rows, stats = None, sufficient_stats(X, y)
    else:
        design = read_table(X)
        rows = design, read_vector(y, "y", design)
        stats = summarise_rows(*rows)
    scaling = Scaling(stats, Options(centre=bool(intercept), standardize=bool(standardize)))
    refuse_ties(scaling)
    df = np.inf if sigma else scaling.residual_df
    sigma = sigma or _estimate_sigma(scaling)

    request = Request(
        scaling=scaling,
        rows=rows,
        method=method,
        condition=condition,
        lam=lam,
        sigma=sigma,
        df=df,
        tails=tails,
        null=null,
        contrasts=contrasts,
        fraction=fraction,
        max_size=max_size,
        rng=np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(STREAM,))),
    )
    selection, outcome, usual_sd, own_attrs = METHODS[method](request)
    attrs = {
        "target": TARGET,
        "method": method,
        "condition": None,
        "lam": selection.lam,
        "sigma": sigma,
        "sigma_estimated": bool(np.isfinite(df)),
        "intercept": bool(intercept),
        "n": stats.n,
        "rows": None,
        "selected": list(selection.lasso),
        "lasso": selection.lasso,
        "contrasts": selection.contrasts,
    }
    table = tabulate(outcome, list(selection.contrasts), tails, usual_sd, **attrs | own_attrs)
    table.index.name = "in the selected model"
    return table


def _estimate_sigma(scaling: Scaling) -> float:
    if scaling.wide:
        raise ValueError(
            f"sigma is missing, and with {scaling.geometry.size} predictors and {scaling.n} rows "
            "least squares leaves no residuals to estimate it from. Pass sigma=, from knowledge "
            "or data that this selection does not use."
        )
    return scaling.least_squares_noise()
