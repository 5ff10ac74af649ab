"""ArviZ's importance weights, and its record of a predictive score, in either version."""

from typing import Any

import numpy as np
import xarray as xr

from .containers import SAMPLE_DIMS, Groups, arviz_uses_trees

# The `ELPDData` of the installed ArviZ.
type Score = Any


def pointwise_log_likelihood(groups: Groups, response: str | None, remedy: str) -> xr.DataArray:
    stored = groups.variables("log_likelihood")
    name = response if response in stored else next(iter(stored)) if len(stored) == 1 else None
    if name is None:
        raise ValueError(remedy)
    return stored[name].transpose(*SAMPLE_DIMS, ...).astype(float)


def smoothed_weights(log_likelihood: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From (draws, rows), the leave-one-out log weights up to a factor, and each row's Pareto k."""
    # Imported late, as everywhere: ArviZ is slow to load.
    import arviz

    # A row of weight zero, or one that every draw predicts with certainty, reweights nothing.
    varies = np.ptp(log_likelihood, axis=0) > 1e-9
    log_weights, pareto_k = np.zeros(log_likelihood.shape), np.zeros(len(varies))
    by_row = np.ascontiguousarray(log_likelihood.T[varies])
    if not varies.any():
        return log_weights, pareto_k
    if arviz_uses_trees():
        smoothed, shapes = xr.DataArray(by_row, dims=("row", "sample")).azstats.psislw(dim="sample")
        smoothed = smoothed.transpose("row", "sample")
    else:
        smoothed, shapes = arviz.psislw(-by_row)
    log_weights[:, varies], pareto_k[varies] = np.transpose(np.asarray(smoothed)), shapes
    return log_weights, pareto_k


def largest_good_k(draws: int) -> float:
    """The limit of Vehtari et al. (2024), which ArviZ uses too."""
    return float(min(1 - 1 / np.log10(max(draws, 2)), 0.7))


def as_score(
    held_out: xr.DataArray,
    fitted: np.ndarray,
    draws: int,
    *,
    folds: int | None = None,
    pareto_k: xr.DataArray | None = None,
) -> Score:
    """From each row's log predictive density when it is held out, and when it is not."""
    import arviz

    elpd, good_k = float(held_out.sum()), largest_good_k(draws)
    se, p = float(np.sqrt(held_out.size * held_out.var())), float(fitted.sum()) - elpd
    warning = pareto_k is not None and bool((pareto_k > good_k).any())
    common = {"n_samples": draws, "n_data_points": held_out.size, "warning": warning}
    if not arviz_uses_trees():
        # ArviZ 0.23 compares only scores that are called loo or waic, and reads them by position.
        entries = {"elpd_loo": elpd, "se": se, "p_loo": p, **common, "loo_i": held_out}
        entries |= {} if pareto_k is None else {"pareto_k": pareto_k}
        entries |= {"scale": "log", "good_k": good_k}
        return arviz.ELPDData(data=list(entries.values()), index=list(entries))
    from arviz_stats.utils import ELPDDataLOO, ELPDDataLOOKFold

    record: dict[str, Any] = {"elpd": elpd, "se": se, "p": p, "scale": "log", "elpd_i": held_out}
    record |= common | {"pareto_k": pareto_k, "good_k": None if folds else good_k}
    return ELPDDataLOOKFold(**record, n_folds=folds) if folds else ELPDDataLOO(**record)
