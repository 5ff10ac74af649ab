"""The reference of a linear model: least squares."""

import numpy as np

from ..coordinates import Coordinates
from .distribution import Reference
from .sandwich import Chunk, by_cluster, by_row, root_of


def least_squares(coordinates: Coordinates) -> Reference:
    scaling, rows, whitening = coordinates.scaling, coordinates.rows, coordinates.whitening
    error = scaling.least_squares_noise() / np.sqrt(scaling.n)
    contrasts, weight = coordinates.outward(whitening), scaling.stats.weight
    point = np.r_[scaling.least_squares, free_fit(coordinates)]
    centre, claimed = coordinates.outward(point), error * contrasts
    if rows is None or rows.y is None:
        df = np.full(len(centre), float(scaling.residual_df))
        kind = "least squares, assuming equal variances"
        return Reference(kind, centre, claimed, claimed, df, coordinates.aliases())

    repeats = rows.counts if coordinates.are_repeats and rows.clusters is None else np.ones(rows.n)

    def chunk(part: slice) -> Chunk:
        design, root = coordinates.design(part), np.sqrt(coordinates.weights[part] / weight)
        residuals = (coordinates.response[part] - design @ point) * root / error
        whitened = design @ whitening.T * root[:, None]
        return whitened, residuals / np.sqrt(repeats[part]), np.empty((len(root), 0))

    if rows.clusters is None:
        meat, df = by_row(chunk, contrasts, repeats)
    else:
        meat, df = by_cluster(chunk(slice(None)), contrasts, rows.clusters)
    kind = f"least squares with {describe(rows.clusters)}"
    return Reference(kind, centre, root_of(meat) @ claimed, claimed, df, coordinates.aliases())


def free_fit(coordinates: Coordinates) -> np.ndarray:
    """The second part of the least-squares point, which the coefficients do not affect."""
    scaling = coordinates.scaling
    if not scaling.options.absorbed:
        return scaling.stats.mean[-1:][: int(scaling.options.centre)]
    basis, weights = coordinates.design()[:, coordinates.size :], coordinates.weights
    return (weights * coordinates.response) @ basis / weights.sum()


def describe(clusters: np.ndarray | None) -> str:
    return "HC2 errors" if clusters is None else f"CR2 errors ({len(np.unique(clusters))} clusters)"
