"""Joint credible regions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..design.limits import MAX_ENTRIES
from ..errors import listing
from ..reference import Reference
from ..traces.containers import Trace
from ..traces.layout import flatten, labels
from .calibration import (
    CREDIBLE,
    FAR,
    calibrate,
    calibrating_draws,
    quantile,
    reference_of,
    resolve_calibration,
)
from .credibility import check_coverage
from .entries import short_label, subset_of
from .norms import EDGE, Norm, Seminorm, read_norm
from .reading import open_trace

# The radius of a ball around a reference comes from this many simulated errors, of which at
# least BEYOND must lie outside it.
REFERENCE_DRAWS, BEYOND = 20_000, 20
BOX_ONLY = ("orthogonal", "sharp")


@dataclass(frozen=True, eq=False, repr=False)
class Region:
    """The coefficient vectors whose `distance` from `centre` is at most `radius`.

    Attributes
    ----------
    centre
        A value for each coefficient, by label.
    radius
        In the region's norm; 1 for a rectangle.
    credibility
        The share of projected draws inside.
    coverage, calibration, norm
        How it was made.
    """

    centre: pd.Series
    radius: float
    credibility: float
    coverage: float
    calibration: str
    norm: str | Seminorm
    _measure: Norm
    _ends: np.ndarray | None = None  # a rectangle's, so that an end at zero is exactly there

    @property
    def bounds(self) -> pd.DataFrame:
        """Each coefficient's extremes in the region, which are simultaneous intervals."""
        if callable(self.norm):
            raise ValueError("The extent of your own seminorm's ball is unknown. Use contains.")
        reach = self.radius * self._measure.scale
        ends = (self.centre - reach, self.centre + reach) if self._ends is None else self._ends
        return pd.DataFrame(dict(zip(("lower", "upper"), ends)), index=self.centre.index)

    def distance(self, points: Any) -> np.ndarray | float:
        """How far each point is from the centre, in the region's norm. See `contains`."""
        return self._measure(self._read(points) - self.centre.to_numpy())[()]

    def contains(self, points: Any) -> np.ndarray | bool:
        """Whether each point is in the region.

        Parameters
        ----------
        points
            An array whose last axis follows `centre`; one number for all coefficients; or a dict,
            Series, data frame, DataArray or Dataset, which is read by name and may hold more.
        """
        inside = np.asarray(self.distance(points)) <= self.radius * EDGE
        return inside if inside.ndim else bool(inside)

    def __contains__(self, point: Any) -> bool:
        return bool(self.contains(point))

    def _read(self, points: Any) -> np.ndarray:
        wanted = list(self.centre.index)
        if isinstance(points, xr.DataArray):
            points = points.to_dataset(name=points.name or wanted[0].partition("[")[0])
        if isinstance(points, xr.Dataset):
            points = {
                label: values
                for name in map(str, points.data_vars)
                for label, values in zip(
                    labels(points, [name]), np.moveaxis(flatten(points, [name]), -1, 0)
                )
            }
        if isinstance(points, Mapping | pd.Series | pd.DataFrame):
            points = _by_name({str(key): value for key, value in points.items()}, wanted)
        values = np.asarray(points, float)
        if values.ndim and values.shape[-1] != len(wanted):
            raise ValueError(
                f"A point needs {len(wanted)} values, for {listing(wanted)}; got shape "
                f"{values.shape}. Or give the values by name."
            )
        if not np.isfinite(values).all():
            raise ValueError("The points hold NaN or infinite values.")
        return values

    def __repr__(self) -> str:
        shape = getattr(self.norm, "__name__", self.norm)
        kind = self.calibration
        if kind in (CREDIBLE, "none"):
            kind = "credible, with no coverage claimed"
        return (
            f"Region({100 * self.coverage:g}%, {kind}, norm={shape}, "
            f"radius={self.radius:.4g}, over {listing(self.centre.index)})"
        )


def _by_name(given: dict[str, Any], wanted: list[str]) -> np.ndarray:
    keys = [label if label in given else short_label(label) for label in wanted]
    shared = pd.Index(keys).duplicated(keep=False)
    if missing := [w for w, key, twice in zip(wanted, keys, shared) if twice or key not in given]:
        raise ValueError(f"The point has no value for {listing(missing)}.")
    return np.stack(np.broadcast_arrays(*(np.asarray(given[key], float) for key in keys)), axis=-1)


def credible_region(
    result: Trace,
    coverage: float = 0.95,
    calibration: str = "auto",
    *,
    norm: str | Seminorm = "max",
    subset: str | int | Sequence[str | int] | None = None,
    standardize: bool = True,
    var_names: str | Sequence[str] | None = None,
    filter_vars: str | None = None,
) -> Region:
    """A region that holds several coefficients at once.

    Parameters
    ----------
    result
        A result of `immerse`. Any other trace gets its own credible region.
    coverage
        The frequentist coverage that the region as a whole aims for.
    calibration
        "auto" is a ball around the reference's centre, enlarged if need be to hold the estimate.
        "general" is the ball around the sparse estimate that holds this share of the dense draws,
        and "none" of the projected draws. "debiased" is centred on the dense draws' mean.
        "orthogonal" and "sharp" give rectangles.
    norm
        "max", "l1", "l2", "ellipsoid" (of the covariance), "rectangle" (k intervals, each
        at `coverage ** (1 / k)`), or a function of one vector of differences in X's units.
    subset
        The coefficients, as labels (`"beta[bmi]"`), predictors (`"bmi"`) or positions.
    standardize
        Whether "max", "l1" and "l2" measure each coefficient in its own standard error.
        Otherwise they use X's units, as Pal & Ghosal do.
    var_names, filter_vars
        As in `summary`.

    Returns
    -------
    Region
        A region with `contains`, `distance`, `centre`, `radius`, `bounds` and `credibility`.

    Examples
    --------
    >>> X, y = ni.datasets.diabetes()
    >>> result = ni.immerse(ni.sample_conjugate(X, y), X)
    >>> ni.credible_region(result, norm="ellipsoid", subset=["tc", "ldl", "hdl"]).contains(0)
    False
    """
    check_coverage(coverage)
    reader, norm = open_trace(result), read_norm(norm, "rectangle")
    names = reader.names(var_names, filter_vars)
    calibration, entries = resolve_calibration(reader, calibration), reader.labels(names)
    present = np.flatnonzero(reader.present(names))
    chosen = present[subset_of(subset, [entries[k] for k in present])].tolist()
    if calibration in BOX_ONLY and norm not in ("max", "rectangle"):
        raise ValueError(
            f"The {calibration!r} calibration works on one coefficient at a time, so its region is "
            "a rectangle. Use norm='rectangle', or the default calibration."
        )
    labelled = [entries[k] for k in chosen]
    _require_bounded(~reader.unidentified(names)[chosen], labelled)
    draws, ends = _flat(reader.draws(names), chosen), None
    if calibration in BOX_ONLY or norm == "rectangle":
        norm, level = "rectangle", coverage ** (1 / len(chosen))
        ends = np.array(calibrate(reader, names, level, calibration))[:, chosen]
        _require_bounded(np.isfinite(ends).all(axis=0), labelled)
        centre, radius, measure = ends.mean(axis=0), 1.0, Norm("max", (ends[1] - ends[0]) / 2)
    elif norm == "ellipsoid" and reader.is_wide and len(chosen) >= reader.statistics()[0].n - 1:
        raise ValueError(
            f"An ellipsoid over {len(chosen)} coefficients needs more rows of data than that. "
            "Choose a subset, or another norm."
        )
    elif calibration == "auto":
        own = reference_of(reader, names, chosen)
        _require_bounded(own.identified, labelled)
        centre = own.centre
        measure, radius = _ball(own, norm, standardize, coverage)
        radius = max(radius, float(measure(reader.estimate(names)[chosen] - centre)))
    else:
        is_own = calibration == CREDIBLE
        reference = _flat(
            reader.dense(names) if is_own else calibrating_draws(reader, names), chosen
        )
        _require_bounded(abs(reference[0]) < FAR / 2, labelled)
        measure, mean = _measure(norm, reference, standardize), reference.mean(axis=0)
        centre = reader.estimate(names)[chosen] if calibration in ("general", "none") else mean
        if calibration == "none":
            radius = float(quantile(measure(draws - centre)[None], coverage)[0])
        else:
            radius = _radius(measure, reference, centre, coverage)
        if calibration == "general" and reader.settings["jumps"]:
            # As with intervals, a map that jumps gets a ball that holds the debiased one.
            reach = measure(mean - centre) + _radius(measure, reference, mean, coverage)
            radius = max(radius, float(reach))
    credibility = float((measure(draws - centre) <= radius * EDGE).mean())
    middle = pd.Series(centre, labelled, name="centre")
    return Region(middle, radius, credibility, float(coverage), calibration, norm, measure, ends)


def _flat(draws: np.ndarray, chosen: list[int]) -> np.ndarray:
    return draws.reshape(-1, draws.shape[-1]).take(chosen, axis=1)


def _require_bounded(bounded: np.ndarray, labels: list[str]) -> None:
    if not bounded.all():
        raise ValueError(
            f"The data do not identify {listing(np.array(labels)[~bounded])}, so the region is "
            "unbounded. Leave them out with subset=."
        )


def _ball(
    reference: Reference, norm: str | Seminorm, standardize: bool, coverage: float
) -> tuple[Norm, float]:
    """An ellipsoid has the model's shape, since a robust covariance is too noisy to invert."""
    if norm == "ellipsoid":
        measure = Norm.ellipsoid(reference.model_root.T @ reference.model_root)
    else:
        scaled = standardize and not callable(norm)
        measure = Norm(norm, reference.errors if scaled else np.ones(len(reference.centre)))
    size, needed = len(reference.centre), int(BEYOND / (1 - coverage))
    if needed * max(size, len(reference.root)) > MAX_ENTRIES // 4:
        raise ValueError(
            f"A ball at a coverage of {coverage:.10g} needs {needed:,} simulated errors of {size} "
            "coefficients, which is too many. Lower the coverage, or use norm='rectangle'."
        )
    errors = reference.sample_errors(max(min(REFERENCE_DRAWS, 2**24 // size), needed))
    return measure, float(quantile(measure(errors)[None], coverage)[0])


def _measure(norm: str | Seminorm, reference: np.ndarray, standardize: bool) -> Norm:
    count, size = reference.shape
    if norm == "ellipsoid":
        if count < 2 * size + 2:
            raise ValueError(
                f"An ellipsoid over {size} coefficients needs at least {2 * size + 2} draws, and "
                f"there are {count}. Draw more, or choose a subset or another norm."
            )
        deviations = reference - reference.mean(axis=0)
        return Norm.ellipsoid(deviations.T @ deviations / (count - 1))
    scaled = standardize and not callable(norm)
    return Norm(norm, reference.std(axis=0) if scaled else np.ones(size))


def _radius(measure: Norm, reference: np.ndarray, centre: np.ndarray, coverage: float) -> float:
    if measure.whitener is None:
        return float(quantile(measure(reference - centre)[None], coverage)[0])
    # A draw that helped to shape the ellipsoid lies too near its centre, so each is measured in
    # the covariance of the others (Sherman and Morrison's update).
    count, offsets = len(reference), measure.coordinates(reference - centre)
    own = offsets - offsets.mean(axis=0)
    room = ((count - 1) ** 2 / count - (own**2).sum(axis=1)).clip(min=1e-12)
    squares = (offsets**2).sum(axis=1) + (offsets * own).sum(axis=1) ** 2 / room
    return float(np.sqrt(quantile(squares[None], coverage)[0] * (count - 2) / (count - 1)))
