"""Inclusion probabilities as lam varies."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import xarray as xr

from ..coordinates import Coordinates
from ..penalties import PenaltyLike, PrunedLasso
from ..regression import Regression
from ..result import ROWS, Result
from ..traces.containers import Trace
from .loss import Loss
from .projection import progress_bar
from .settings import Settings, read_grid
from .tuning import largest_useful_lam


def inclusion_path(
    result: Trace,
    lams: int | Sequence[float] = 25,
    *,
    penalty: PenaltyLike | None = None,
    progressbar: bool = True,
) -> xr.Dataset:
    """The inclusion probability of each coefficient at each lam, largest lam first.

    Parameters
    ----------
    result
        A result of `immerse`; its dense draws are projected again.
    lams
        The values, or how many to spread from the empty model to well below the chosen lam.
    penalty
        The map, if it was one of your own.
    """
    reader = Result(result)
    losses = saved_losses(reader, Settings.from_json(reader.settings, penalty))
    if np.ndim(lams) == 0:
        if not isinstance(lams, int | np.integer) or lams < 2:
            raise ValueError(
                f"lams must be a list of values or a count of 2 or more; got {lams!r}."
            )
        chosen = reader.record["lam"].values.ravel()
        useful = max(largest_useful_lam(loss, loss.mean) for loss in losses) or 1.0
        top, least = 1.5 * max(useful, *chosen), chosen[chosen > 0].min(initial=useful / 10)
        # Further down nearly every term is in, which is slow and shows nothing.
        is_pruned = isinstance(losses[0].settings.penalty, PrunedLasso)
        reach = 1.5 if reader.is_wide else 2 if is_pruned else 5
        lams = np.geomspace(top, least / reach, lams).tolist()
    grid, regressions = read_grid(lams), [loss.coordinates.regression for loss in losses]
    shares = np.zeros((len(grid), len(losses), regressions[0].beta.shape[1]))
    with progress_bar(sum(len(r.beta) for r in regressions) * len(grid), progressbar) as bar:
        for k, (loss, regression) in enumerate(zip(losses, regressions)):
            for draws in loss.chunks():
                dense = loss.coordinates.inward(regression.beta[draws], regression.free[draws])
                problem = loss.problem(dense, 0.0, draws)
                for step, lam in enumerate(grid):
                    u = loss.solve(replace(problem, lam=lam)).coefficients
                    problem = replace(problem, start=u)
                    shares[step, k] += loss.coordinates.scaling.support(u).sum(axis=0)
                    bar.update(len(u))
            shares[:, k] /= len(regression.beta)
            if column := reader.settings["blocks"][k]["intercept_column"]:
                shares[:, k, column[0]] = 1
    names = reader.layout.coefficients
    steps = [reader.labelled(reader.by_entry(share, names, 0.0), names) for share in shares]
    return xr.concat(steps, "lam").assign_coords(lam=grid)


def saved_losses(reader: Result, settings: Settings) -> list[Loss]:
    """Each coefficient vector's loss, with its dense draws, from what the result holds."""
    reader.whole_posterior()
    dense, specification, losses = reader.dense(reader.layout.names), reader.specification, []
    dense, p = dense.reshape(-1, dense.shape[-1]), len(specification.terms)
    noises, inflations = (
        np.ravel(reader.record["noise"]),
        np.reshape(reader.record["inflation"].values, (-1, p)),
    )
    for k, (stats, block) in enumerate(zip(reader.statistics(), reader.settings["blocks"])):
        beta, free = np.split(dense[:, reader.entries[k]], [p], axis=1)
        if ROWS in reader.groups:
            free = np.zeros((len(beta), 1)) if block["intercept_column"] else free
            regression = Regression(
                stats.coding,
                beta,
                free,
                np.r_[beta.mean(axis=0), free.mean(axis=0)],
                specification.family,
            )
            coordinates = Coordinates(reader.with_rows(regression, k), settings.options)
        else:
            options = replace(settings.options, centre=block["centre"], absorbed=block["absorbed"])
            coordinates = Coordinates.of_statistics(stats, options, beta)
        losses.append(Loss(coordinates, settings, float(np.nan_to_num(noises[k])), inflations[k]))
    return losses
