"""Coverage on the user's own design, by simulation from their fitted model."""

import os
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ..design.coding import Coding
from ..design.families import GAUSSIAN, STUDENT_T
from ..design.scaling import Options, Scaling
from ..design.statistics import summarise_rows
from ..design.tables import Table, TableLike, as_floats
from ..errors import ConvergenceError, caution, listing
from ..immersion.blocks import Block
from ..immersion.record import restore_recipe
from ..models.sandwich import influence
from ..penalties import PenaltyLike
from ..reports.summary import SummaryTable, summary
from ..traces.containers import Trace, unpack
from ..traces.inputs import observed_name
from ..traces.layout import flatten
from ..traces.observations import read_rows
from ..traces.result import Result
from ..traces.specification import Rows
from .replay import FittedModel, Refit, Replay
from .runner import run
from .settings import Setting

# How far the stand-in's draws may be from the user's: in their mean, in sds, and in their sd.
SHIFT, STRETCH = 0.5, 1.25
COLUMNS = ("truth", "coverage", "coverage_mcse", "length", "length_mcse")
COLUMNS_OF_SELECTION = ("inclusion", "selected", "selected_mcse")


def check_coverage(
    result: Trace,
    X: TableLike,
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
    result : a result of `immerse` with one vector of coefficients
    X : the rows that it was fitted to
    coverage, calibration : as in `summary`
    replications : the number of simulated responses
    truth : "dense" is the dense posterior mean, whose many small effects are the hard case for a
        sparse method. "sparse" is the selected predictors, refitted without shrinkage. "auto" is
        "dense", or "sparse" with more predictors than rows. Or one value for each coefficient.
    errors : "model" simulates from the likelihood. "residuals" gives a Gaussian model's own
        residuals random signs, which keeps unequal variances and heavy tails.
    refit : a function `(y, seed) -> trace` that samples your own model. Without it, a result of
        `sample_conjugate` is rerun as it was made, and a flat prior stands in for any other: exact
        draws if Gaussian, and else the normal approximation at the maximum likelihood fit.
    draws : in each replication, without `refit`; by default as many as the result has
    penalty : the map, if it was one of your own
    y, weights, offset, trials : as given to `immerse`; y only if the result does not hold it
    seed, executor, checkpoint, progressbar : as in `studies.run`

    Returns
    -------
    A data frame with the rows of `summary`, and the columns `truth`, `coverage`, `length`,
    `inclusion` and `selected`: averages over the replications. `_mcse` marks Monte Carlo errors.
    """
    reader = Result(result)
    if reader.layout.block_dim:
        raise ValueError(
            f"The result has a coefficient vector for each {reader.layout.block_dim!r}, and only "
            "one vector can be checked. Simulate that model with studies.run."
        )
    table = summary(result, coverage, calibration)
    recipe, (block,) = restore_recipe(reader, penalty)
    rows = _read_rows(reader, block, X, y=y, weights=weights, offset=offset, trials=trials)
    model, settings = _fitted_model(reader, block, rows, errors), reader.settings
    if refit is None and model.family is STUDENT_T:
        raise ValueError("A Student-t model has no quick dense draws. Pass your sampler as refit=.")
    has_intercept = reader.layout.intercept is not None
    replay = Replay(
        model,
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
    kind, beta, intercept = _read_truth(reader, table, rows, truth)
    source = "your sampler" if refit else "sample_conjugate"
    if refit is None and reader.sampler is None:
        source = "a flat prior" + " (normal approximation)" * model.family.discrete
        _compare_stand_in(reader, replay, table.index)

    study = run(
        {"your design": Setting(rows.X, beta, model, intercept=intercept)},
        {"immersion": replay},
        replications,
        coverage=coverage,
        seed=seed,
        executor=executor,
        checkpoint=checkpoint,
        count_failures=model.family.discrete and refit is None,
        progressbar=progressbar,
    ).isel(setting=0, procedure=0)
    used = replications - int(study["failures"])
    if not used:
        raise ValueError("No simulated response could be fitted. Pass your sampler as refit=.")
    columns = {name: study[name].values for name in (*COLUMNS, *COLUMNS_OF_SELECTION)}
    checked = SummaryTable(columns, index=table.index)
    noise = "the residuals" if errors == "residuals" else f"the {model.family_name} likelihood"
    checked.attrs = {
        "coverage": float(coverage),
        "calibration": table.attrs["calibration"],
        "replications": used,
        "truth": kind,
        "caption": f"{100 * coverage:g}% intervals, {table.attrs['calibration']} calibration; "
        f"{used} responses from the {kind} truth and {noise}; dense draws from {source}",
    }
    return checked


def _read_rows(reader: Result, block: Block, X: TableLike, **by_row: Any) -> Rows:
    specification, groups = reader.specification, reader.groups
    if specification.extra_terms and by_row["offset"] is None:
        raise ValueError(
            f"Besides the intercept and X, the model has {specification.extra_terms}. Pass their "
            "value for each row as offset=; the simulation takes it as known."
        )
    observed = groups.variables("observed_data")
    if isinstance(by_row["y"], str) or (by_row["y"] is None and len(observed) == 1):
        by_row["y"] = observed.get(str(observed_name(groups, by_row["y"])))
    if by_row["weights"] is None and reader.sampler:
        by_row["weights"] = groups.variables("constant_data").get("weights")
    rows = read_rows(specification, reader.posterior, X, **by_row)
    if rows.offset is not None and rows.offset.ndim == 2:
        rows = rows._replace(offset=rows.offset.mean(axis=0))
    discrete = specification.family.discrete
    if discrete and rows.weights is not None:
        raise ValueError(
            f"The weights of a {specification.family_name} model count repeated rows, whose "
            "responses would differ in a new sample. Fit and check the repeated rows themselves."
        )
    # A generalised linear model's statistics carry Fisher weights, so only their count compares.
    stats, stored = summarise_rows(_table(rows), rows.X[:, 0], rows.weights), block.stats
    slack = 1e-5 * (np.ptp(rows.X, axis=0) + abs(stats.mean[:-1]))
    if stats.n != stored.n or (not discrete and (abs(stats.mean - stored.mean)[:-1] > slack).any()):
        raise ValueError(
            "This is not the design that the result was made from. Pass the same X and weights "
            "as to immerse."
        )
    return rows


def _table(rows: Rows) -> Table:
    return Table(rows.X, Coding.numeric(range(rows.X.shape[1]), named=False), None)


def _fitted_model(reader: Result, block: Block, rows: Rows, errors: str) -> FittedModel:
    specification = reader.specification
    fixed = {
        role: float(np.median(reader.draws([source]))) if isinstance(source, str) else source
        for role, source in specification.parameters.items()
    }
    if specification.family is GAUSSIAN and "sigma" not in fixed:
        fixed["sigma"] = float(reader.record["sigma"])
    given = replace(specification, parameters=dict(fixed)).parameter_draws(reader.posterior, rows)
    specification.require(given)
    model = FittedModel(specification.family_name, rows, {k: v[0] for k, v in given.items()})
    if errors == "model":
        return model
    if errors != "residuals":
        raise ValueError(f"errors must be 'model' or 'residuals'; got {errors!r}.")
    if specification.family.discrete or rows.y is None:
        raise ValueError("errors='residuals' needs a continuous response, held or passed as y=.")
    y = rows.y - model.offset
    scaling = Scaling(summarise_rows(_table(rows), y, rows.weights), Options(block.centre))
    fit = influence(scaling, rows.X, y, rows.weights)
    # A residual is smaller than its error by this factor.
    return replace(model, residuals=fit.residuals / np.sqrt(1 - fit.leverage))


def _read_truth(
    reader: Result, table: pd.DataFrame, rows: Rows, truth: Any
) -> tuple[str, np.ndarray, float]:
    """Its kind, its coefficients, and the intercept that keeps the fitted mean."""
    p, has_intercept = len(table), reader.layout.intercept is not None
    mean = reader.dense(reader.layout.names).mean(axis=(0, 1))
    eta = rows.X @ mean[:p] + mean[p:].sum()
    weights = np.ones(len(eta)) if rows.weights is None else rows.weights
    kind = truth if isinstance(truth, str) else "given"
    if kind == "auto":
        kind = "sparse" if reader.is_wide else "dense"
    if not isinstance(truth, str):
        beta = _given_truth(truth, table.index, reader.specification.coding.names)
    elif kind == "dense":
        beta = mean[:p]
    elif kind == "sparse":
        beta, selected = np.zeros(p), table["selected"].to_numpy()
        design = np.column_stack([rows.X[:, selected], np.full(len(eta), float(has_intercept))])
        design *= np.sqrt(weights)[:, None]
        lengths = np.linalg.norm(design, axis=0).clip(min=1e-300)
        beta[selected] = (np.linalg.lstsq(design / lengths, eta * np.sqrt(weights))[0] / lengths)[
            :-1
        ]
    else:
        raise ValueError(f"truth must be 'auto', 'dense', 'sparse' or numbers; got {truth!r}.")
    return kind, beta, has_intercept * float(np.average(eta - rows.X @ beta, weights=weights))


def _given_truth(truth: Any, labels: pd.Index, names: list[str]) -> np.ndarray:
    if isinstance(truth, dict | pd.Series):
        position = {key: j for keys in (names, labels) for j, key in enumerate(keys)}
        if unknown := [key for key in dict(truth) if str(key) not in position]:
            raise ValueError(f"truth names {listing(unknown)}; there are {listing(names, 20)}.")
        beta = np.zeros(len(labels))
        beta[[position[str(key)] for key in dict(truth)]] = list(dict(truth).values())
        return beta
    if np.shape(truth) != (len(labels),):
        raise ValueError(f"truth needs a value for each of the {len(labels)} coefficients.")
    return as_floats(truth, "truth")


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
