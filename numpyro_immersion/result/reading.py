"""A result as reports read it: flat arrays in the saved order."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from ..design.labels import positions
from ..design.moments import unstack_statistics
from ..design.statistics import SufficientStats
from ..errors import listing
from ..reference import Reference
from ..regression import Regression
from ..traces.containers import Trace, unpack
from ..traces.layout import (
    coordinate,
    flatten,
    in_order_of,
    labels,
    own_dims,
    unflatten,
    with_coords,
)
from ..traces.specification import Specification
from .arrays import read_references, read_rows
from .format1 import migrate
from .names import (
    DENSE,
    ESTIMATE,
    FIT,
    FORMAT_VERSION,
    IMMERSION,
    PROJECTED,
    REFERENCE,
    ROWS,
    SELECTION,
    STATISTICS,
)


class Result:
    """A result of `immerse`, or a trace from one of the library's samplers, for reading.

    Arrays come flat: the last axis runs over the entries of the variables that were asked for. They
    follow the saved labels, however the trace has been reordered since. Entries that it has lost
    are NaN, and `present` says which.
    """

    def __init__(
        self, trace: Trace, *, immersed: bool = True, specification: Specification | None = None
    ) -> None:
        """A trace that the library did not make comes with its `specification`."""
        self.groups = unpack(trace)
        self.is_immersed = IMMERSION in self.groups
        self._groups: dict[str, xr.Dataset] = {}
        self._labels: dict[str, dict[str, list[str]]] = {}
        if specification is not None:
            self.record = xr.Dataset(attrs={"method": "the trace's own draws"})
        elif self.is_immersed or (FIT in self.groups and not immersed):
            specification = self._read_record(IMMERSION if self.is_immersed else FIT)
        elif PROJECTED in self.groups["posterior"].attrs:
            raise ValueError("This is only the posterior of a result. Pass the whole result.")
        else:
            raise ValueError("This is not a result of immerse. Call immerse(trace, X) first.")
        self.specification, self.layout = specification, specification.layout
        if lost := [name for name in self.layout.names if name not in self.groups["posterior"]]:
            raise ValueError(
                f"The posterior has lost {listing(lost)}. Pass the whole result, and choose with "
                "var_names=."
            )
        self.posterior = self.group("posterior")

    def _read_record(self, name: str) -> Specification:
        if (version := self.groups[name].attrs["format_version"]) > FORMAT_VERSION:
            raise ValueError(
                f"This trace was saved in format {version}, and this release reads formats up to "
                f"{FORMAT_VERSION}. Upgrade numpyro_immersion."
            )
        if version == 1:
            self.groups, self.references = migrate(self.groups, name)
        self.record = self.groups[name]
        self._labels = json.loads(self.record.attrs["labels"])
        return Specification.from_json(json.loads(self.record.attrs["specification"]))

    def group(self, name: str) -> xr.Dataset:
        """A group with its coefficients in the saved order, and with the posterior's draws."""
        if name not in self._groups:
            dataset = self.groups[name]
            if name != "posterior" and "draw" in dataset.dims:
                dataset = in_order_of(dataset, self.groups["posterior"], f"the {name} group")
            for variable, dims in self._labels.items():
                if variable in dataset:
                    dataset = _in_saved_order(dataset, variable, dims)
            self._groups[name] = dataset
        return self._groups[name]

    def present(self, names: Sequence[str]) -> np.ndarray:
        """Which entries the trace still has."""
        return ~np.isnan(flatten(self.posterior, names)[0, 0].astype(float))

    def whole_posterior(self) -> xr.Dataset:
        names = self.layout.names
        if (
            not (present := self.present(names)).all()
            and self.posterior is not self.groups["posterior"]
        ):
            raise ValueError(
                f"This needs every coefficient, but the trace has lost "
                f"{listing(np.array(self.labels(names))[~present])}. Pass it whole."
            )
        return self.posterior

    @cached_property
    def settings(self) -> dict[str, Any]:
        return json.loads(self.record.attrs["settings"])

    @property
    def sampler(self) -> dict[str, Any] | None:
        """The arguments of the library's sampler behind the dense draws, if one made them."""
        if self.is_immersed:
            return self.settings["sampler"]
        return json.loads(self.record.attrs.get("sampler", "null"))

    @property
    def is_wide(self) -> bool:
        return self.is_immersed and self.settings["wide"]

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
        """One value for each entry, as variables with the trace's own coordinates."""
        dataset = with_coords(unflatten(values, self.posterior, names), self.posterior)
        own = self.groups["posterior"]
        if self.posterior is own:
            return dataset
        shared = [str(dim) for dim in dataset.dims if dim in own.dims]
        return dataset.isel(
            {d: positions(coordinate(own, d), coordinate(dataset, d), d) for d in shared}
        )

    def draws(self, names: Sequence[str]) -> np.ndarray:
        """(chain, draw, entries)."""
        return flatten(self.posterior, names).astype(float, copy=False)

    def dense(self, names: Sequence[str]) -> np.ndarray:
        return self.from_group(DENSE, names).astype(float, copy=False)

    def estimate(self, names: Sequence[str]) -> np.ndarray:
        """The sparse estimate, another method's own estimate, or else the posterior mean."""
        group = ESTIMATE if self.is_immersed else FIT
        known = self.group(group) if group in self.groups else self.record
        return np.concatenate(
            [
                flatten(known, [n]) if n in known else self.draws([n]).mean(axis=(0, 1))
                for n in names
            ]
        )

    def selected(self, names: Sequence[str]) -> np.ndarray:
        """Whether each entry is in the model, in each draw."""
        return self.from_group(SELECTION, names) != 0

    def from_group(self, group: str, names: Sequence[str]) -> np.ndarray:
        """From `group` where it has the variable, and from the posterior where it has not."""
        stored = self.group(group) if group in self.groups else self.posterior
        parts = [flatten(stored if name in stored else self.posterior, [name]) for name in names]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)

    @cached_property
    def entries(self) -> np.ndarray:
        """Each block's coefficients and then its free parameters, among those of `layout.names`."""
        return np.hstack(self.layout.entries(self.posterior))

    def is_calibrated(self, name: str) -> bool:
        """Whether a variable is part of some coefficient vector's own regression."""
        return name in self.layout.names and self.places([name])[0] in self.entries

    def places(self, names: Sequence[str]) -> np.ndarray:
        """Where these variables' entries are among those of `layout.names`; -1 for other ones."""
        ends = np.cumsum([len(self.labels([name])) for name in self.layout.names])
        known = dict(zip(self.layout.names, np.split(np.arange(ends[-1]), ends[:-1])))
        return np.concatenate(
            [known[n] if n in known else np.full(len(self.labels([n])), -1) for n in names]
        )

    def by_entry(self, values: Any, names: Sequence[str], fill: Any) -> np.ndarray:
        """Values of each block's first entries, (blocks, columns), among those of `names`."""
        values = np.asarray(values).reshape(len(self.entries), -1)
        placed = np.full(
            len(self.labels(self.layout.names)) + 1, fill, np.result_type(values, np.array(fill))
        )
        placed[self.entries[:, : values.shape[1]]] = values
        return placed[self.places(names)]

    def terms(self, names: Sequence[str], *, labelled: bool = False) -> list[str]:
        """The term of each entry. With `labelled`, one that stands alone keeps its own label."""
        own, blocks = self.specification.terms, len(self.entries)
        shared = {
            term
            for term, count in Counter(own).items()
            if count > 1 or (self.specification.coding.named and not labelled)
        }
        groups = (
            coordinate(self.posterior, self.layout.block_dim) if self.layout.block_dim else [""]
        )
        named = [
            [(f"{t}[{g}]" if blocks > 1 else t) if t in shared else "" for t in own] for g in groups
        ]
        found = self.by_entry(np.array(named, object), names, "")
        return [term or label for term, label in zip(found, self.labels(names))]

    def statistics(self) -> list[SufficientStats]:
        return unstack_statistics(self.groups[STATISTICS]) if STATISTICS in self.groups else []

    @cached_property
    def references(self) -> list[Reference]:
        """One for each coefficient vector; none where the data or the likelihood were unknown."""
        return read_references(self.groups[REFERENCE]) if REFERENCE in self.groups else []

    def unidentified(self, names: Sequence[str], weights: np.ndarray | None = None) -> np.ndarray:
        """Which entries, or rows of `weights` on them, can change and leave the fit as it is."""
        blocks = [reference.aliases for reference in self.references]
        if "aliases" in self.record:
            blocks = [self.record["aliases"].values]
        places, width = self.places(names), len(self.labels(self.layout.names))
        found = np.zeros(len(places if weights is None else weights), bool)
        for entries, own in zip(self.entries, blocks):
            aliases = np.zeros((len(own), width + 1))
            aliases[:, entries] = own
            aliases = aliases[:, places]
            if weights is not None:
                aliases = abs(aliases @ weights.T) > 1e-6 * (abs(aliases) @ abs(weights.T))
            found |= aliases.any(axis=0)
        return found

    def with_rows(self, regression: Regression, block: int) -> Regression:
        """The regression with the rows that the result kept of it."""
        return read_rows(self.group(ROWS), regression, block)


def _in_saved_order(dataset: xr.Dataset, name: str, dims: dict[str, list[str]]) -> xr.Dataset:
    for dim, saved in dims.items():
        if dim not in dataset[name].dims:
            raise ValueError(
                f"{name!r} has lost its dimension {dim!r}. Select with a list, as in "
                f"sel({dim}=[...])."
            )
        if (found := coordinate(dataset, dim)) != saved:
            order = positions(saved, found, dim)
            if (order >= 0).sum() < len(found):
                raise ValueError(
                    f"The labels of {dim!r} are not those of the fit, {listing(saved)}. Relabel "
                    "the trace before immerse."
                )
            values = dataset[dim].values[order] if (order >= 0).all() else saved
            dataset = (
                dataset.assign_coords({dim: found})
                .reindex({dim: saved})
                .assign_coords({dim: values})
            )
    if own_dims(dataset, name) != list(dims):
        dataset = dataset.assign({name: dataset[name].transpose(..., *dims)})
    return dataset
