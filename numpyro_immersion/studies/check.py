"""Coverage on the user's own design, by simulation from their fitted model."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ..design.families import STUDENT_T
from ..design.tables import TableLike
from ..errors import ConvergenceError, caution, listing
from ..immersion.record import restore_recipe
from ..penalties import PenaltyLike
from ..reports.summary import SummaryTable, summary
from ..traces.containers import Trace, unpack
from ..traces.inputs import Inputs
from ..traces.layout import flatten
from ..traces.result import Result
from .recovery import fitted_model, fitted_rows, read_truth
from .replay import Refit, Replay
from .runner import run
from .settings import Setting

# How far the stand-in's draws may be from the user's: in their mean, in sds, and in their sd.
SHIFT, STRETCH = 0.5, 1.25
COLUMNS = ("truth", "coverage", "coverage_mcse", "length", "length_mcse")
COLUMNS_OF_SELECTION = ("inclusion", "selected", "selected_mcse")


def check_coverage(
    result: Trace,
    X: TableLike = None,
    coverage: float = 0.95,
    calibration: str = "general",
    *,
    replications: int = 500,
    truth: str | TableLike = "auto",
    errors: str = "model",
    refit: Refit | None = None,
    draws: int | None = None,
    penalty: PenaltyLike | None = None,
    y: TableLike = None,
    weights: TableLike = None,
    offset: TableLike = None,
    trials: TableLike = None,
    model: Any = None,
    model_args: Sequence[Any] = (),
    model_kwargs: Mapping[str, Any] | None = None,
    seed: int = 0,
    executor: Any = None,
    checkpoint: str | os.PathLike | None = None,
    progressbar: bool = True,
) -> pd.DataFrame:
    """How often the intervals of `summary` cover, on your X and under your fitted model.

    Each replication simulates a response, draws a dense posterior, and chooses lam and projects
    with the result's own settings.

    Parameters
    ----------
    result
        A result of `immerse` with one vector of coefficients.
    X
        The rows that it was fitted to.
    coverage, calibration
        As in `summary`.
    replications
        The number of simulated responses.
    truth
        "dense" is the dense posterior mean, whose many small effects are the hard case for a sparse
        method. "sparse" is the selected predictors, refitted without shrinkage. "auto" is "dense",
        or "sparse" with more predictors than rows. Or one value for each coefficient.
    errors
        "model" simulates from the likelihood. "residuals" gives a Gaussian model's own residuals
        random signs, which keeps unequal variances and heavy tails.
    refit
        A function `(y, seed) -> trace` that samples your own model. Without it, a result of
        `sample_conjugate` is rerun as it was made, and a flat prior stands in for any other: exact
        draws if Gaussian, and else the normal approximation at the maximum likelihood fit.
    draws
        In each replication, without `refit`; by default as many as the result has.
    penalty
        The map, if it was one of your own.
    y, weights, offset, trials
        As given to `immerse`; y only if the result does not hold it.
    model, model_args, model_kwargs
        A Bambi or NumPyro model, which supplies X and those four.
    seed, executor, checkpoint, progressbar
        As in `studies.run`.

    Returns
    -------
    DataFrame
        A data frame with the rows of `summary`, and the columns `truth`, `coverage`, `length`,
        `inclusion` and `selected`: averages over the replications. `_mcse` marks Monte Carlo
        errors.
    """
    reader = Result(result)
    if reader.layout.block_dim:
        raise ValueError(
            f"The result has a coefficient vector for each {reader.layout.block_dim!r}, and only "
            "one vector can be checked. Simulate that model with studies.run."
        )
    table = summary(result, coverage, calibration)
    recipe, (block,) = restore_recipe(reader, penalty)
    inputs = Inputs(X, y, weights=weights, offset=offset, trials=trials, model=model)
    inputs = replace(inputs, model_args=model_args, model_kwargs=model_kwargs)
    rows = fitted_rows(reader, block, inputs)
    law, settings = fitted_model(reader, block, rows, errors), reader.settings
    if refit is None and law.family is STUDENT_T:
        raise ValueError("A Student-t model has no quick dense draws. Pass your sampler as refit=.")
    has_intercept = reader.layout.intercept is not None
    replay = Replay(
        law,
        reader.specification,
        refit,
        reader.sampler or {"intercept": has_intercept},
        reader.draws(reader.layout.coefficients)[..., 0].size if draws is None else draws,
        recipe,
        settings["lam"],
        None if settings["lam_grid"] is None else np.array(settings["lam_grid"]),
        settings["folds"],
        calibration,
    )
    if not isinstance(replay.draws, int | np.integer) or replay.draws < 2:
        raise ValueError(f"draws must be a whole number of at least 2; got {replay.draws!r}.")
    kind, beta, intercept = read_truth(reader, table, rows, truth)
    source = "your sampler" if refit else "sample_conjugate"
    if refit is None and reader.sampler is None:
        source = "a flat prior" + " (normal approximation)" * law.family.discrete
        _compare_stand_in(reader, replay, table.index)

    study = run(
        {"your design": Setting(rows.X, beta, law, intercept=intercept)},
        {"immersion": replay},
        replications,
        coverage=coverage,
        seed=seed,
        executor=executor,
        checkpoint=checkpoint,
        count_failures=law.family.discrete and refit is None,
        progressbar=progressbar,
    ).isel(setting=0, procedure=0)
    used = replications - int(study["failures"])
    if not used:
        raise ValueError("No simulated response could be fitted. Pass your sampler as refit=.")
    columns = {name: study[name].values for name in (*COLUMNS, *COLUMNS_OF_SELECTION)}
    checked = SummaryTable(columns, index=table.index)
    noise = "the residuals" if errors == "residuals" else f"the {law.family_name} likelihood"
    checked.attrs = {
        "coverage": float(coverage),
        "calibration": table.attrs["calibration"],
        "replications": used,
        "truth": kind,
        "caption": f"{100 * coverage:g}% intervals, {table.attrs['calibration']} calibration; "
        f"{used} responses from the {kind} truth and {noise}; dense draws from {source}",
    }
    return checked


def _compare_stand_in(reader: Result, replay: Replay, labels: pd.Index) -> None:
    """Warn if a flat prior, on the observed y, does not give the user's own posterior."""
    y = replay.model.rows.y
    if y is None or reader.is_wide:
        return
    own = reader.dense(reader.layout.coefficients)
    try:
        trace, _ = replace(replay, draws=4000).dense(y, 0)
    except ConvergenceError as error:
        raise ValueError(f"{error} Pass that sampler as refit=.") from error
    flat = flatten(unpack(trace)["posterior"], ["beta"])
    shift, own_sd = abs(own.mean(axis=(0, 1)) - flat.mean(axis=(0, 1))), own.std(axis=(0, 1))
    sd = flat.std(axis=(0, 1))
    differs = (shift > SHIFT * sd) | (own_sd > STRETCH * sd) | (sd > STRETCH * own_sd)
    if differs.any():
        caution(
            f"Your posterior of {listing(labels[differs])} is not that of the flat prior which "
            "stands in for your sampler, so this check says little about it. Pass refit=."
        )
