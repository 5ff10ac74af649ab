"""The transform: from a regression trace to its immersion posterior."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..design.tables import TableLike
from ..penalties import PenaltyLike, as_map
from ..solver import MAX_ITER
from ..threads import blas_for
from ..traces.containers import Groups, Trace, unpack
from ..traces.fitted import sampler_options
from ..traces.inputs import Inputs
from ..traces.models import with_sampler_model
from ..traces.reading import read_regression
from ..traces.refresh import refresh, wanted_groups
from ..traces.regression import Regression
from ..traces.result import IMMERSION, Coefficients, Projection, write_result
from .blocks import Block, read_blocks
from .pipeline import Outcome, Vectors, immerse_block, progress_bar
from .projector import Recipe
from .record import describe_recipe
from .structure import read_structure
from .tuning import read_grid, read_lam


def immerse(
    trace: Trace,
    X: TableLike = None,
    *,
    y: TableLike = None,
    coefficients: str | Sequence[str] | None = None,
    intercept: str | bool | None = None,
    penalty: PenaltyLike = "lasso",
    lam: str | float = "auto",
    standardize: bool = True,
    keep: str | Sequence[str | int] | None = None,
    groups: Any = None,
    penalty_factor: Any = None,
    heredity: bool = True,
    family: str | None = None,
    family_parameters: Mapping[str, str | float] | None = None,
    weights: TableLike = None,
    offset: TableLike = None,
    trials: TableLike = None,
    index: TableLike = None,
    model: Any = None,
    model_args: Sequence[Any] = (),
    model_kwargs: Mapping[str, Any] | None = None,
    folds: int | TableLike = 10,
    lam_grid: Sequence[float] | None = None,
    seed: int | None = 0,
    log_likelihood: bool | None = None,
    posterior_predictive: bool | None = None,
    max_iter: int = MAX_ITER,
    progressbar: bool = True,
) -> Trace:
    """Map each posterior draw of a regression's coefficients through a sparsifying map.

    With the lasso, a draw theta becomes the u that minimises
    `(theta - u)' C (theta - u) + lam * sum(abs(u))`, where C = X'X / n.

    Parameters
    ----------
    trace
        An ArviZ trace, a NumPyro `MCMC` object or a dict of samples. It is never changed.
    X
        The predictors, or their `SufficientStats`. By default, those that the trace holds.
    y
        The response, or its name in `observed_data`. By default, the trace's only observed
        variable. X is checked against it.
    coefficients
        The variable, or the variables in the order of X's columns. By default they are found by
        names and shapes.
    intercept
        Its variable, or False for none. It is never penalised.
    penalty
        A name, an object from `penalties`, or a function of a draw and the Gram matrix.
    lam
        A number (twice glmnet's lambda), "cp", "bic", "universal", "cv" or "cv-1se". "auto" uses Cp
        for draws and intervals, and the universal value for inclusion.
    standardize
        Whether lam acts on columns scaled to unit variance. Results are always in the units of X.
    keep
        Predictors that are never penalised.
    groups
        Predictors that enter or leave together: lists of names, a dict of such lists, or a label
        for each column. A factor is a group by default; False separates all columns.
    penalty_factor
        A multiplier of lam for each predictor, as a sequence or a dict.
    heredity
        Whether an interaction `a:b` brings `a` and `b` into the model with it.
    family
        "gaussian", "student_t", "bernoulli", "binomial", "poisson" or "negative_binomial". It may
        be left out where the trace shows it.
    family_parameters
        The variable or the value of "sigma", "nu" or "alpha", if not so named.
    weights, offset, trials
        For each row, as in the fitted model. `offset` may also have a value for each draw and row,
        which is how to supply random effects.
    index
        Each row's group, when there is a coefficient vector for each group.
    model
        The fitted Bambi model or NumPyro model function, which supplies X, y, the family, the terms
        and any offset or random effects. An `MCMC` object brings its own.
    model_args, model_kwargs
        The arguments with which a NumPyro model was fitted.
    folds, seed
        For cross-validation, the number of random folds or each row's fold. The seed also drives
        `posterior_predictive`.
    lam_grid
        The values among which a rule chooses.
    log_likelihood, posterior_predictive
        Whether to compute these groups for the sparse model. By default, if the trace had them.
    max_iter
        The most iterations for a draw; one that has not converged raises an error.
    progressbar
        Whether a long run shows one.

    Returns
    -------
    trace
        A new trace of the same kind, whose `posterior` holds the projected draws.
    """
    rule, grid = read_lam(lam), None if lam_grid is None else read_grid(lam_grid)
    mapping, source = as_map(penalty), unpack(trace)
    if IMMERSION in source:
        raise ValueError("This trace is already a result of immerse. Pass the dense trace.")
    if max_iter < 1:
        raise ValueError(f"max_iter must be at least 1; got {max_iter}.")
    inputs = Inputs(
        X, y, coefficients, intercept, family, family_parameters, weights, offset, trials, index
    )
    inputs = replace(inputs, model=model, model_args=model_args, model_kwargs=model_kwargs)
    regression = read_regression(source, with_sampler_model(inputs, trace))
    requests = {"log_likelihood": log_likelihood, "posterior_predictive": posterior_predictive}
    wanted = wanted_groups(regression, requests)
    structure = read_structure(regression, keep, groups, penalty_factor, heredity)
    recipe = Recipe(mapping, structure, bool(standardize), max_iter)
    with blas_for(len(structure.factors)):
        result = run_recipe(regression, recipe, rule, grid, folds, seed, progressbar)
    return refresh(result, regression, wanted, seed).pack()


def run_recipe(
    regression: Regression,
    recipe: Recipe,
    rule: str | float,
    grid: np.ndarray | None,
    folds: int | TableLike,
    seed: int | None,
    progressbar: bool,
) -> Groups:
    """Tune and project a checked regression."""
    blocks = read_blocks(regression, rule, folds, seed)
    layout = regression.specification.layout
    beta, exact = layout.read_coefficients(regression.posterior), regression.exact_mean
    mean = beta.mean(axis=0) if exact is None else layout.read_coefficients(exact)[0]
    with progress_bar(len(beta) * len(blocks), progressbar) as bar:
        outcomes = [
            immerse_block(regression, block, recipe, beta[:, k], mean[k], rule, grid, bar)
            for k, block in enumerate(blocks)
        ]
    settings = describe_recipe(recipe, blocks) | {
        "lam": rule,
        "lam_grid": None if grid is None else grid.tolist(),
        "folds": len(blocks[0].stats.folds),
        "sampler": sampler_options(regression.groups),
    }
    return write_result(regression, _gather(regression, blocks, outcomes, settings))


def _gather(
    regression: Regression, blocks: list[Block], outcomes: list[Outcome], settings: dict[str, Any]
) -> Projection:
    layout, exact = regression.specification.layout, regression.exact_mean
    intercept = layout.read_intercept(regression.posterior)
    mean_intercept = None if intercept is None else intercept.mean(axis=0)
    if exact is not None and (known := layout.read_intercept(exact)) is not None:
        mean_intercept = known[0]

    def stack(arrays: Sequence[np.ndarray], axis: int) -> np.ndarray:
        return np.expand_dims(arrays[0], axis) if len(arrays) == 1 else np.stack(arrays, axis)

    def join(parts: Sequence[Vectors], dense: np.ndarray | None) -> Coefficients:
        beta, shift = stack([p.beta for p in parts], -2), stack([p.shift for p in parts], -1)
        # An intercept that the blocks share is left alone: none of them was centred.
        return beta, None if dense is None else dense + shift[..., : dense.shape[-1]]

    debiased = [outcome.debiased for outcome in outcomes if outcome.debiased]
    tuning: dict[str, tuple[tuple[str, ...], Any]] = {
        "lam": (("block",), [outcome.tuning.lam for outcome in outcomes]),
        "lam_inclusion": (("block",), [outcome.tuning.lam_inclusion for outcome in outcomes]),
        "sigma": (("block",), [outcome.sigma for outcome in outcomes]),
        "scaled_lam": (("block", "column"), [outcome.scaled_lam for outcome in outcomes]),
    }
    for name in outcomes[0].tuning.curve:
        curves = [outcome.tuning.curve[name] for outcome in outcomes]
        length = max(map(len, curves))
        padded = [np.pad(c, (0, length - len(c)), constant_values=np.nan) for c in curves]
        tuning[name] = ("block", "curve"), padded
    return Projection(
        draws=join([outcome.draws for outcome in outcomes], intercept),
        estimate=join([outcome.estimate for outcome in outcomes], mean_intercept),
        debiased=join(debiased, intercept) if debiased else None,
        selected=stack([outcome.selected for outcome in outcomes], 1),
        solver={
            "residual": stack([outcome.residual for outcome in outcomes], 1),
            "iterations": stack([outcome.iterations for outcome in outcomes], 1),
        },
        tuning=tuning,
        settings=settings,
        stats=[block.stats for block in blocks],
    )
