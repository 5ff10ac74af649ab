"""Coverage on the user's own design, by simulation from their fitted model."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ..design.tables import TableLike
from ..errors import listing
from ..immersion.settings import Settings
from ..penalties import PenaltyLike
from ..read import Request
from ..reports.summary import summary
from ..reports.table import Table
from ..result import Result
from ..traces.containers import Trace
from ..traces.layout import draw_count
from .recovery import read_truth, recover
from .replay import Refit, Replay, Simulator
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
    calibration: str = "auto",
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
    cluster: TableLike = None,
    model: Any = None,
    model_args: Sequence[Any] = (),
    model_kwargs: Mapping[str, Any] | None = None,
    seed: int = 0,
    executor: Any = None,
    checkpoint: str | os.PathLike | None = None,
    progressbar: bool = True,
) -> pd.DataFrame:
    """How often the intervals of `summary` cover, on your X and under your fitted model.

    Each replication simulates a response, with new random effects if the model has any. It then
    draws a dense posterior, makes a reference, and projects with the result's own settings.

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
        A function `(y, seed) -> trace` that samples your own model. Without it,
        `sample_conjugate` and `sample_glm` are rerun as they were called. For any other sampler,
        normal draws around the reference stand in for a flat prior.
    draws
        In each replication, without `refit`; by default as many as the result has.
    penalty
        The map, if it was one of your own.
    y, weights, offset, trials, cluster
        As given to `immerse`; y only if the result does not hold it.
    model, model_args, model_kwargs
        The fitted model, which supplies X, y, the weights, the offset and the trials.
    seed, executor, checkpoint, progressbar
        As in `studies.run`.

    Returns
    -------
    DataFrame
        A data frame with the rows of `summary`, and the columns `truth`, `coverage`, `length`,
        `inclusion` and `selected`: averages over the replications. `_mcse` marks Monte Carlo
        errors.

    Examples
    --------
    >>> X, y = ni.datasets.diabetes()
    >>> sparse = ni.immerse(ni.sample_conjugate(X, y, draws=100), X)
    >>> checked = ni.check_coverage(sparse, X, replications=5)
    >>> float(checked.loc["beta[bmi]", "selected"])
    1.0
    """
    reader = Result(result)
    if reader.layout.block_dim:
        raise ValueError(
            f"The result has a coefficient vector for each {reader.layout.block_dim!r}, and only "
            "one vector can be checked. Simulate that model with studies.run."
        )
    table = summary(result, coverage, calibration)
    if not reader.references:
        raise ValueError(
            "This result has no reference, and its intervals claim no coverage. Call immerse with "
            "X and y, or with the fitted model as model=."
        )
    request = Request(
        X,
        y,
        weights=weights,
        offset=offset,
        trials=trials,
        cluster=cluster,
        model=model,
        model_args=model_args,
        model_kwargs=model_kwargs,
    )
    draws = draw_count(reader.posterior) if draws is None else draws
    if not isinstance(draws, int | np.integer) or draws < 2:
        raise ValueError(f"draws must be a whole number of at least 2; got {draws!r}.")
    reading = recover(reader, request)
    regression = reading.regressions[0]
    assert regression.family is not None and regression.rows is not None
    kind, point = read_truth(reader, regression, table, truth)
    replay = Replay(
        reading,
        refit,
        reader.sampler,
        int(draws),
        Settings.from_json(reader.settings, penalty),
        reader.settings["folds"] or 10,
        calibration,
    )
    source = "the library's sampler" if reader.sampler else "a flat prior"
    source = "your sampler" if refit else source
    if refit is None and reader.sampler is None and table.attrs["calibration"] != "auto":
        _compare_stand_in(reader, table.index)
    p = len(table)
    # The simulator knows the design, so the study needs one only for its names and its truth.
    setting = Setting(np.ones((1, p)), point[:p], Simulator.of(regression, point, errors))
    study = run(
        {"your design": setting},
        {"immersion": replay},
        replications,
        coverage=coverage,
        seed=seed,
        executor=executor,
        checkpoint=checkpoint,
        progressbar=progressbar,
    ).isel(setting=0, procedure=0)
    columns = {name: study[name].values for name in (*COLUMNS, *COLUMNS_OF_SELECTION)}
    checked = Table(columns, index=table.index)
    noise = "the residuals" if errors == "residuals" else f"the {regression.family.name} likelihood"
    checked.attrs = {
        "coverage": float(coverage),
        "calibration": table.attrs["calibration"],
        "replications": replications,
        "truth": kind,
        "caption": f"{100 * coverage:g}% intervals, {table.attrs['calibration']} calibration; "
        f"{replications} responses from the {kind} truth and {noise}; dense draws from {source}",
    }
    return checked


def _compare_stand_in(reader: Result, labels: pd.Index) -> None:
    """A calibration that works from the draws is only as good as their own prior."""
    if reader.is_wide:
        return
    own = reader.dense(reader.layout.coefficients)
    reference = reader.references[0].take(np.arange(len(labels)))
    shift, own_sd = abs(own.mean(axis=(0, 1)) - reference.centre), own.std(axis=(0, 1))
    sd = np.linalg.norm(reference.model_root, axis=0)
    differs = (shift > SHIFT * sd) | (own_sd > STRETCH * sd) | (sd > STRETCH * own_sd)
    if differs.any():
        raise ValueError(
            f"Your posterior of {listing(labels[differs])} is not that of a flat prior, and this "
            "calibration depends on the prior. Pass your sampler as refit=, or check the default "
            "calibration."
        )
