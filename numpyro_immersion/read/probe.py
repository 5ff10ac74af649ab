"""Ask a program how its linear predictor depends on each site, by moving the site and looking.

The dependence is linear, or else of no use, so differences give the design exactly.
"""

from collections.abc import Collection, Sequence

import numpy as np
import xarray as xr
from scipy import sparse

from ..design.limits import check_entries, check_predictors, check_table
from ..errors import listing
from ..families import Family
from ..families.links import LINKS, OF_PROBABILITIES
from ..threads import batches
from ..traces.layout import spread_draws
from .base import CHECKED_DRAWS, UnusableError
from .matching import COEFFICIENT_NAMES
from .program import ANCHOR, LOCATION, Arrays, Program, site_values

# Loose enough for a model that computes in single precision.
TOLERANCE = 1e-3
# A probability nearer than this to 0 or 1 has lost the digits of the model's linear predictor.
SATURATED = 1e-3
BATCH_ENTRIES = 2**22


def is_close(first: np.ndarray, second: np.ndarray | float, tolerance: float = TOLERANCE) -> bool:
    """Equal wherever both are known, against the largest of them."""
    gap = abs(first - second)
    known = np.isfinite(gap)
    return bool(
        known.any()
        and gap[known].max() <= tolerance * abs(np.broadcast_to(first, gap.shape)[known]).max()
    )


def not_linear(what: str) -> UnusableError:
    return UnusableError(f"the model's mean is not linear in {what} under a link that we know")


class Probe:
    def __init__(self, program: Program, family: Family, posterior: xr.Dataset) -> None:
        self.program, self.family, self.rng = program, family, np.random.default_rng(0)
        self.values = site_values(posterior, spread_draws(posterior, CHECKED_DRAWS))
        self.sites = [
            n for n in (*program.latent, *program.computed) if self.values[n].dtype == float
        ]
        self.outputs = program(self.values)
        self.law = program.law(family, self.outputs)
        self.anchors = {k: v for k, v in self.outputs.items() if k.startswith(ANCHOR)}
        self.wanted = [LOCATION, *family.parameters]
        self.rows = self.law.eta[:, 0].size
        self.saturates = family.link in OF_PROBABILITIES

    def size(self, name: str) -> int:
        return self.values[name][0].size

    def eta(
        self,
        moved: Arrays,
        held: Collection[str],
        draws: Sequence[int] | slice = slice(None),
        mask: bool = False,
    ) -> np.ndarray:
        """The linear predictor with some sites `moved`, as (draws or moves, rows of design).

        With `mask` it is NaN where it cannot be read off a probability.
        """
        values, anchors = ({k: v[draws] for k, v in a.items()} for a in (self.values, self.anchors))
        outputs = self.program(values | moved, held, anchors, self.wanted)
        eta = self.program.law(self.family, outputs).eta.swapaxes(0, 1).reshape(-1, self.rows)
        if mask and self.saturates:
            with np.errstate(over="ignore"):
                eta = np.where(
                    abs(LINKS[self.family.link].inverse(eta) - 0.5) < 0.5 - SATURATED, eta, np.nan
                )
        return eta

    def spread(self, name: str) -> np.ndarray:
        """A size for a move of each entry."""
        values = self.values[name]
        sd, size = values.std(axis=0), abs(values).mean(axis=0)
        return np.where(sd > 1e-6 * size, sd, np.where(size > 0, 1e-2 * size, 1e-3))

    def dependence(self, name: str, held: Collection[str] = ()) -> str:
        """It is "none", "fixed" (linear), "scaled" (linear, by a design that varies) or "other"."""
        move = self.spread(name) * self.rng.uniform(1, 3, self.values[name].shape[1:])
        changes = []
        for draw in 0, -1:
            moves = self.values[name][draw] + np.multiply.outer([0, 1, -2], move)
            base, up, down = self.eta({name: moves}, [name, *held], [draw], mask=True)
            if not np.nanmax(abs(up - base), initial=0) > 1e-12 * np.nanmax(abs(base), initial=0):
                changes.append(np.zeros(self.rows))
            elif is_close(down - base, -2 * (up - base), 10 * TOLERANCE):
                changes.append(up - base)
            else:
                return "other"
        if not np.any(changes):
            return "none"
        return "fixed" if is_close(changes[0], changes[1], 10 * TOLERANCE) else "scaled"

    def is_level(self, name: str, held: Collection[str] = ()) -> bool:
        """Whether moving all its entries alike moves all rows alike."""
        move = np.full(self.values[name].shape[1:], self.spread(name).mean())
        if self.family.vector:
            # Cutpoints, or the categories' intercepts, each move a column of their own.
            move = self.spread(name) * self.rng.uniform(1, 2, move.shape)
        moves = self.values[name][0] + np.multiply.outer([0, 1], move)
        eta = self.eta({name: moves}, [name, *held], [0], mask=True)
        base, moved = eta.reshape(2, len(self.law.eta), -1)
        change = np.ma.masked_invalid(moved - base)
        return is_close(change.filled(np.nan), change.mean(axis=1, keepdims=True).filled(np.nan))

    def find_coefficients(self) -> list[str]:
        usual = [
            n for n in self.sites if n.lower() in COEFFICIENT_NAMES and self.values[n].ndim > 1
        ]
        linear = [name for name in usual if self.dependence(name) == "fixed"]
        if len(linear) == 1 and (self.size(linear[0]) == 1 or not self.is_level(linear[0])):
            return linear
        candidates = [n for n in self.sites if self.size(n) < self.rows or n in self.program.latent]
        slopes = [n for n in candidates if self.dependence(n) == "fixed" and not self.is_level(n)]
        # Of b = deterministic(10 * raw), only b counts.
        slopes = [name for name in slopes if self.dependence(name, slopes) != "none"]
        slopes = [n for n in slopes if not self.is_indexed(n, slopes)] or slopes
        if not slopes or (usual and not linear):
            raise not_linear("the coefficients")
        if len(slopes) > 1 and any(self.values[name].ndim > 1 for name in slopes):
            raise ValueError(
                f"The model is linear in each of {listing(slopes)}. Name those to be projected "
                "with coefficients=."
            )
        return slopes

    def is_indexed(self, name: str, held: Collection[str]) -> bool:
        """Whether it has an entry for each group, of which a row uses one."""
        return self.size(name) > 1 and self.grouping(name, {}, held) is not None

    def changes(
        self, name: str, moves: np.ndarray, base: Arrays, held: Collection[str]
    ) -> np.ndarray:
        """What each of these moves of a site adds to the linear predictor at `base`."""
        start = base.get(name, self.values[name][:1])
        moved = start + np.concatenate([0 * moves[:1], moves])
        eta = self.eta(base | {name: moved}, held, [0])
        return eta[1:] - eta[0]

    def slopes(
        self, name: str, directions: np.ndarray, base: Arrays, held: Collection[str]
    ) -> np.ndarray:
        """The derivative along each direction, as (directions, rows of design)."""
        axes, values = tuple(range(1, directions.ndim)), self.values[name]
        scale = self.spread(name) + abs(values).mean(axis=0) * (self.family.link == "identity")
        steps = np.where(directions != 0, scale / abs(directions).max(axes, keepdims=True), np.inf)
        steps = steps.min(axes, keepdims=True)
        if self.saturates or (self.is_rough and self.family.link.startswith("log")):
            # A quarter on the link's scale is far above rounding, and short of saturation.
            reach = abs(self.changes(name, directions * steps, base, held)).max(axis=1)
            factors = np.divide(0.25, reach, np.ones(len(reach)), where=reach > 1e-12)
            steps = steps * factors.reshape(steps.shape)
        return self.changes(name, directions * steps, base, held) / steps.reshape(-1, 1)

    def design(
        self, name: str, base: Arrays, held: Collection[str], entries: np.ndarray | None = None
    ) -> np.ndarray:
        """A column for each entry of a site, or for each column of `entries`, moved together."""
        size, shape = self.size(name), self.values[name].shape[1:]
        entries = np.arange(size)[None] if entries is None else entries
        check_predictors(entries.shape[1], self.rows)
        check_table(self.rows, entries.shape[1])
        columns = []
        for part in batches(entries.shape[1], BATCH_ENTRIES // max(size, self.rows)):
            directions = np.zeros((part.stop - part.start, size))
            np.put_along_axis(directions, entries[:, part].T, 1, axis=1)
            columns.append(self.slopes(name, directions.reshape(-1, *shape), base, held))
        X = np.vstack(columns).T
        if not np.isfinite(X).all():
            raise UnusableError(f"the model's mean is not finite once {name!r} is moved")
        # Rounding must not make a constant column vary.
        rounding = (1e-5 if self.is_rough else 1e-11) * abs(X).max(axis=0)
        return np.where(np.ptp(X, axis=0) <= rounding, X.mean(axis=0), X)

    @property
    def is_rough(self) -> bool:
        """Whether the model computes in single precision."""
        location = self.outputs[LOCATION]
        return bool((location == location.astype("float32")).all())

    def grouping(
        self, name: str, base: Arrays, held: Collection[str]
    ) -> tuple[int, np.ndarray] | None:
        """The axis of a site along which each row uses one place, and that place; -1 for none."""
        shape, n = self.values[name].shape[1:], self.law.eta.shape[-1]
        mixture = self.rng.uniform(1, 2, shape)
        for axis, count in enumerate(shape):
            if count < 2:
                continue
            others = mixture.take([0], axis)
            weights = np.array([np.ones(count), np.arange(count) / count, self.rng.random(count)])
            directions = np.array(
                [
                    others * np.expand_dims(w, tuple(k for k in range(len(shape)) if k != axis))
                    for w in weights
                ]
            )
            whole, counted, check = self.slopes(name, directions, base, held).reshape(3, -1, n)
            best = abs(whole).argmax(axis=0), np.arange(n)
            whole, counted, check = whole[best], counted[best], check[best]
            used = abs(whole) > 1e-7 * abs(whole).max()
            place = np.round(count * np.divide(counted, whole, np.zeros(n), where=used))
            place = np.nan_to_num(place).clip(0, count - 1).astype(int)
            if used.any() and is_close(check, whole * weights[2, place]):
                return axis, np.where(used, place, -1)
        return None

    def effect_design(
        self, name: str, base: Arrays, held: Collection[str]
    ) -> tuple[sparse.csr_array, np.ndarray]:
        """A random effect's design, and its entries as (groups, effects of a group)."""
        entries: np.ndarray = np.arange(self.size(name)).reshape(self.values[name].shape[1:])
        if (found := self.grouping(name, base, held)) is None:
            check_entries(self.size(name), self.rows, "rows of a random effect's design")
            return sparse.csr_array(self.design(name, base, held)), entries.reshape(-1, 1)
        entries = np.moveaxis(entries, found[0], 0).reshape(entries.shape[found[0]], -1)
        values, width = self.design(name, base, held, entries), entries.shape[1]
        place = np.tile(found[1].clip(min=0), len(self.law.eta))
        columns = place[:, None] * width + np.arange(width)
        arrays = values.ravel(), columns.ravel(), np.arange(self.rows + 1) * width
        return sparse.csr_array(arrays, (self.rows, entries.size)), entries
