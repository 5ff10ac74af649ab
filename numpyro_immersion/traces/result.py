"""The layout of a result: how it is written, and how reports read it."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from ..design.moments import stack_statistics, unstack_statistics
from ..design.statistics import SufficientStats
from ..errors import listing
from .containers import SAMPLE_DIMS, Groups, Trace, unpack
from .fitted import FIT, FORMAT_VERSION, SELECTION, STATISTICS, read_specification, sampler_options
from .layout import flatten, labels, unflatten, with_coords
from .regression import Regression

IMMERSION, DENSE, DEBIASED = "immersion", "dense_posterior", "debiased_posterior"
ESTIMATE, SOLVER = "estimate", "solver"
# Groups that describe the dense model's fit, and would be taken for the sparse model's.
STALE = {"log_likelihood", "log_prior", "posterior_predictive", "predictions"}
STALE |= {"predictions_constant_data", "unconstrained_posterior", FIT}

# Coefficients as (..., blocks, p), and the intercept as (..., blocks) or None.
Coefficients = tuple[np.ndarray, np.ndarray | None]


@dataclass(frozen=True)
class Projection:
    """All that `immerse` computes, as arrays."""

    draws: Coefficients
    estimate: Coefficients
    debiased: Coefficients | None
    selected: np.ndarray
    solver: dict[str, np.ndarray]  # each (draws, blocks)
    tuning: dict[str, tuple[tuple[str, ...], Any]]  # each with `block` as its first dimension
    settings: dict[str, Any]
    stats: Sequence[SufficientStats]


def write_result(regression: Regression, projection: Projection) -> Groups:
    groups, layout = regression.groups, regression.specification.layout
    posterior = regression.posterior.drop_vars(regression.derived).load()
    shape = [posterior.sizes[dim] for dim in SAMPLE_DIMS]

    def dataset(beta: np.ndarray, intercept: np.ndarray | None = None) -> xr.Dataset:
        return with_coords(layout.write(posterior, beta, intercept), posterior)

    def without_single_block(dims: tuple[str, ...], values: Any) -> xr.Variable:
        if layout.block_dim:
            return xr.Variable(dims, np.asarray(values))
        kept = [dim for dim in dims if dim != "block"]
        return xr.Variable(kept, np.squeeze(values, dims.index("block")))

    projected = layout.write(posterior, *projection.draws)
    for name, variable in projected.items():
        variable.attrs = dict(posterior.variables[name].attrs)
    copied = {k: v.variable.copy() for k, v in posterior.data_vars.items() if k not in projected}
    solver = {
        name: without_single_block((*SAMPLE_DIMS, "block"), values.reshape(*shape, -1))
        for name, values in projection.solver.items()
    }
    attrs = {
        "format_version": FORMAT_VERSION,
        "specification": json.dumps(regression.specification.to_json()),
        "settings": json.dumps(projection.settings),
    }
    tuning = {name: without_single_block(*entry) for name, entry in projection.tuning.items()}
    untouched = set(groups.datasets) - STALE - {"posterior", STATISTICS}
    datasets = {
        "posterior": posterior.assign(projected | copied),
        **{name: _own_copy(data) for name, data in groups.datasets.items() if name in untouched},
        DENSE: _own_copy(regression.posterior[[*layout.names, *regression.derived]]),
        SELECTION: dataset(projection.selected),
        ESTIMATE: dataset(*projection.estimate),
        SOLVER: with_coords(solver, posterior),
        IMMERSION: xr.Dataset(tuning, attrs=attrs),
        STATISTICS: stack_statistics(projection.stats),
    }
    if projection.debiased is not None:
        datasets[DEBIASED] = dataset(*projection.debiased)
    return Groups(datasets, dict(groups.attrs), groups.as_tree)


def _own_copy(dataset: xr.Dataset) -> xr.Dataset:
    """In memory, and sharing none of it with the user's trace or file."""
    return dataset.copy(data={k: np.array(v.variable) for k, v in dataset.data_vars.items()})


class Result:
    """A result of `immerse`, or the trace of one of the library's other methods, for reading.

    Arrays come flat: the last axis runs over the entries of the variables that were asked for.
    """

    def __init__(self, trace: Trace, *, immersed: bool = True) -> None:
        self.groups = unpack(trace)
        self.is_immersed = IMMERSION in self.groups
        if not self.is_immersed and (immersed or FIT not in self.groups):
            raise ValueError("This is not a result of immerse. Call immerse(trace, X) first.")
        self.record = self.groups[IMMERSION if self.is_immersed else FIT]
        self.specification = read_specification(self.record)
        self.layout, self.posterior = self.specification.layout, self.groups["posterior"]

    @cached_property
    def settings(self) -> dict[str, Any]:
        return json.loads(self.record.attrs["settings"])

    @property
    def sampler(self) -> dict[str, Any] | None:
        """The arguments of `sample_conjugate` behind the dense draws, if it made them."""
        return self.settings.get("sampler") if self.is_immersed else sampler_options(self.groups)

    @property
    def has_selection(self) -> bool:
        return SELECTION in self.groups

    @property
    def is_wide(self) -> bool:
        return DEBIASED in self.groups

    def names(
        self, var_names: str | Sequence[str] | None = None, filter_vars: str | None = None
    ) -> list[str]:
        """The variables that ArviZ's two arguments choose; the coefficients by default."""
        if var_names is None:
            return list(self.layout.coefficients)
        if filter_vars not in (None, "like", "regex"):
            raise ValueError(f"filter_vars must be None, 'like' or 'regex'; got {filter_vars!r}.")
        known = [str(name) for name in self.posterior.data_vars]

        def matches(pattern: str) -> list[str]:
            regex = pattern if filter_vars == "regex" else re.escape(pattern)
            test = re.search if filter_vars else re.fullmatch
            if not (found := [name for name in known if test(regex, name)]):
                raise ValueError(
                    f"No variable matches {pattern!r}; there are {listing(known, 20)}."
                )
            return found

        patterns = [var_names] if isinstance(var_names, str) else list(var_names)
        negated = [pattern for pattern in patterns if pattern[:1] == "~" and pattern not in known]
        wanted = [
            name for pattern in patterns if pattern not in negated for name in matches(pattern)
        ]
        unwanted = {name for pattern in negated for name in matches(pattern[1:])}
        if not (names := [name for name in dict.fromkeys(wanted or known) if name not in unwanted]):
            raise ValueError("var_names leaves no variable.")
        return names

    def labels(self, names: Sequence[str]) -> list[str]:
        return labels(self.posterior, names)

    def labelled(self, values: np.ndarray, names: Sequence[str]) -> xr.Dataset:
        """One value for each entry, as variables with the posterior's coordinates."""
        return with_coords(unflatten(values, self.posterior, names), self.posterior)

    def draws(self, names: Sequence[str]) -> np.ndarray:
        """(chain, draw, entries)."""
        return flatten(self.posterior, names).astype(float, copy=False)

    def dense(self, names: Sequence[str]) -> np.ndarray:
        return self._read(DENSE, names)

    def reference(self, names: Sequence[str]) -> np.ndarray:
        """The draws that calibrate: the dense ones, or the debiased ones of a wide design."""
        return self._read(DEBIASED if self.is_wide else DENSE, names)

    def estimate(self, names: Sequence[str]) -> np.ndarray:
        """The sparse estimate, another method's own estimate, or else the posterior mean."""
        known = self.groups[ESTIMATE] if self.is_immersed else self.record
        parts = [
            flatten(known, [name]) if name in known else self.draws([name]).mean(axis=(0, 1))
            for name in names
        ]
        return np.concatenate(parts)

    def selected(self, names: Sequence[str]) -> np.ndarray:
        """Whether each entry is in the model, in each draw."""
        return self._read(SELECTION, names, dtype=None) != 0

    def by_coefficient(self, variable: str, names: Sequence[str]) -> np.ndarray:
        """A recorded (block, column) array, with zeros for entries that are not coefficients."""
        values = self.record[variable].values.reshape(self.layout.blocks(self.posterior), -1)
        written = self.layout.write(self.posterior, values)
        return np.concatenate(
            [
                written[n].values.ravel() if n in written else np.zeros(len(self.labels([n])))
                for n in names
            ]
        )

    def statistics(self) -> list[SufficientStats]:
        return unstack_statistics(self.groups[STATISTICS])

    def _read(self, group: str, names: Sequence[str], dtype: type | None = float) -> np.ndarray:
        """From `group` where it has the variable, and from the posterior where it has not."""
        stored = self.groups.datasets.get(group, self.posterior)
        if any(stored.sizes[dim] != self.posterior.sizes[dim] for dim in SAMPLE_DIMS):
            raise ValueError(
                f"The posterior and {group} groups have different draws. Subset the whole result, "
                "as in result.sel(draw=...), or subset the trace before immerse."
            )
        parts = [flatten(stored if name in stored else self.posterior, [name]) for name in names]
        return np.asarray(parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1), dtype)
