"""Inclusion probabilities as lam varies."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from ..penalties import PenaltyLike
from ..traces.containers import Trace
from ..traces.layout import with_coords
from ..traces.result import DENSE, Result
from .pipeline import chunks, indicators, progress_bar
from .record import restore_recipe
from .tuning import largest_useful_lam, read_grid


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
    recipe, blocks = restore_recipe(reader, penalty)
    projectors = [recipe.projector(block.stats, block.centre, block.gain) for block in blocks]
    beta = reader.layout.read_coefficients(reader.groups[DENSE])
    means = [one.scaling.inward(mean) for one, mean in zip(projectors, beta.mean(axis=0))]
    if np.ndim(lams) == 0:
        if not isinstance(lams, int | np.integer) or lams < 2:
            raise ValueError(
                f"lams must be a list of values or a count of 2 or more; got {lams!r}."
            )
        chosen = np.r_[
            reader.record["lam"].values.ravel(), reader.record["lam_inclusion"].values.ravel()
        ]
        useful = max(map(largest_useful_lam, projectors, means)) or 1.0
        top, least = 1.5 * max(useful, *chosen), chosen[chosen > 0].min(initial=useful / 10)
        lams = np.geomspace(top, least / (2 if reader.is_wide else 5), lams).tolist()
    grid = read_grid(lams)

    counts = np.zeros((len(grid), *beta.shape[1:]))
    with progress_bar(beta[..., 0].size * len(grid), progressbar) as bar:
        for k, (block, projector) in enumerate(zip(blocks, projectors)):
            for rows in chunks(len(beta), beta.shape[-1]):
                theta, u = projector.scaling.inward(beta[rows, k]), None
                for step, lam in enumerate(grid):
                    u = projector.project(theta, lam, u).coefficients
                    counts[step, k] += indicators(projector, block, u).sum(axis=0)
                    bar.update(len(theta))
    steps = [reader.layout.write(reader.posterior, share) for share in counts / len(beta)]
    variables = {
        name: xr.Variable.concat([step[name] for step in steps], "lam") for name in steps[0]
    }
    return with_coords(variables, reader.posterior).assign_coords(lam=grid)
