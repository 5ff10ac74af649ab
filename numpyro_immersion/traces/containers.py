"""Traces of any kind as plain dictionaries of datasets, and back."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from importlib.metadata import version
from typing import Any

import numpy as np
import xarray as xr
from numpyro.infer import MCMC

from ..threads import free_dropped_trees

# An `InferenceData` (ArviZ 0.23) or a `DataTree` (ArviZ 1).
type Trace = Any

SAMPLE_DIMS = ("chain", "draw")
MOST_CHAINS = 64
# What NumPyro's automatic guides add to their samples and their parameters.
GUIDE_SITES = r"(^|_)auto_(latent|loc|scale|scale_tril|cov_factor)$"


@cache
def arviz_uses_trees() -> bool:
    return not version("arviz").startswith("0.")


@dataclass(frozen=True)
class Groups:
    """A trace's groups by name. The datasets may share the user's memory: never write to them."""

    datasets: dict[str, xr.Dataset]
    attrs: dict[str, Any] = field(default_factory=dict)
    as_tree: bool = field(default_factory=arviz_uses_trees)
    # Whether the draws came as bare arrays, so that their coordinates are not the user's.
    bare: bool = False

    def __getitem__(self, name: str) -> xr.Dataset:
        return self.datasets[name]

    def __contains__(self, name: str) -> bool:
        return name in self.datasets

    def variables(self, name: str) -> dict[str, xr.DataArray]:
        """The variables of a group, or none if the trace lacks it."""
        return {str(key): a for key, a in self[name].data_vars.items()} if name in self else {}

    def with_posterior(self, posterior: xr.Dataset) -> Groups:
        return replace(self, datasets=self.datasets | {"posterior": posterior})

    def pack(self) -> Trace:
        if self.as_tree:
            free_dropped_trees(sum(data.nbytes for data in self.datasets.values()))
            # Twice as fast as DataTree.from_dict, which copies every node again.
            tree = xr.DataTree(xr.Dataset(attrs=self.attrs))
            tree.children = {name: xr.DataTree(data) for name, data in self.datasets.items()}
            return tree
        # Imported late: ArviZ 0.23 takes seconds to load, and it changes matplotlib's state.
        import arviz

        return arviz.InferenceData(attrs=self.attrs, **self.datasets)


def unpack(trace: Any) -> Groups:
    """Read a trace, a posterior dataset, a NumPyro `MCMC` or a dictionary of samples."""
    if isinstance(trace, Groups):
        return trace
    if isinstance(trace, xr.DataTree):
        inherit = bool(trace.coords)
        nodes = {name: node.to_dataset(inherit=inherit) for name, node in trace.children.items()}
        attrs = {str(key): value for key, value in trace.attrs.items()}
        groups = Groups(nodes or {"posterior": trace.to_dataset()}, attrs, True)
    elif type(trace).__name__ == "InferenceData":
        groups = Groups({name: trace[name] for name in trace.groups()}, dict(trace.attrs), False)
    elif isinstance(trace, xr.Dataset):
        groups = Groups({"posterior": trace})
    elif isinstance(trace, xr.DataArray):
        groups = Groups({"posterior": trace.to_dataset(name=trace.name or "beta")})
    elif isinstance(trace, MCMC):
        groups = _from_mcmc(trace)
    elif isinstance(trace, Mapping):
        groups = Groups({"posterior": draws_dataset(_with_chains(trace))}, bare=True)
    else:
        raise TypeError(
            "The trace must be an ArviZ trace, a NumPyro MCMC object or a dict of samples; got "
            f"{type(trace).__name__}. Open a saved trace with arviz.from_netcdf."
        )
    if "posterior" not in groups:
        raise ValueError("The trace has no posterior group. Sample the posterior first.")
    datasets = {name: _by_chain(dataset) for name, dataset in groups.datasets.items()}
    if not set(SAMPLE_DIMS) <= set(datasets["posterior"].dims):
        raise ValueError("The posterior needs the dimensions chain and draw, or sample.")
    return replace(groups, datasets=datasets)


def saved_name(site: str) -> str:
    """Neither a DataTree nor a netCDF file can hold the slash that `handlers.scope` puts in."""
    return site.replace("/", "_")


def draws_dataset(
    samples: Mapping[str, np.ndarray],
    dims: Mapping[str, tuple[str, ...]] | None = None,
    coords: Mapping[str, Any] | None = None,
) -> xr.Dataset:
    """Arrays of shape (chain, draw, ...) as a dataset, labelled as ArviZ would."""
    if len({values.shape[:2] for values in samples.values()}) != 1:
        shapes = {name: values.shape[1:] for name, values in samples.items()}
        raise ValueError(
            f"Every variable must have the same number of draws on its first axis; got {shapes}."
        )
    variables = {}
    sizes: dict[str, int] = {}
    for name, values in samples.items():
        own = (dims or {}).get(name, [f"{name}_dim_{k}" for k in range(values.ndim - 2)])
        variables[name] = ((*SAMPLE_DIMS, *own), values)
        sizes.update(zip((*SAMPLE_DIMS, *own), values.shape))
    labels = {dim: (coords or {}).get(dim, np.arange(size)) for dim, size in sizes.items()}
    return xr.Dataset(variables, labels)


def _with_chains(samples: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Samples as (chain, draw, ...). One number, such as a fitted `param`, is in every draw."""
    kept = [name for name in samples if not re.search(GUIDE_SITES, name)]
    arrays = {saved_name(name): np.asarray(samples[name]) for name in kept}
    shapes = [array.shape for array in arrays.values() if array.ndim]
    if not shapes:
        raise ValueError("The samples have no draws. Put them along the first axis.")
    first = shapes[0][:2]
    has_chains = len(first) == 2 and first[0] <= min(first[1], MOST_CHAINS)
    has_chains &= all(shape[:2] == first for shape in shapes)
    has_chains &= len(shapes) > 1 or len(shapes[0]) > 2
    leading = first if has_chains else (1, first[0])
    return {
        name: np.full(leading, array) if not array.ndim else array if has_chains else array[None]
        for name, array in arrays.items()
    }


def _from_mcmc(mcmc: MCMC) -> Groups:
    sites = mcmc.get_samples(group_by_chain=True)
    samples = {saved_name(name): np.asarray(values) for name, values in sites.items()}
    datasets = {"posterior": draws_dataset(samples)}
    extra = mcmc.get_extra_fields(group_by_chain=True)
    if "diverging" in extra:
        datasets["sample_stats"] = draws_dataset({"diverging": np.asarray(extra["diverging"])})
    return Groups(datasets, bare=True)


def _by_chain(dataset: xr.Dataset) -> xr.Dataset:
    """Give draws that were stacked on `sample`, or taken from one chain, both sample dimensions."""
    if "sample" in dataset.dims and "draw" not in dataset.dims:
        index = dataset.indexes.get("sample")
        levels = list(getattr(index, "names", []))
        if sorted(map(str, levels)) == list(SAMPLE_DIMS) and index is not None:
            complete = np.prod([index.get_level_values(name).nunique() for name in levels])
            if index.is_unique and len(index) == complete:
                return dataset.unstack("sample").transpose(*SAMPLE_DIMS, ...)
        dataset = dataset.drop_vars(["sample", *SAMPLE_DIMS], errors="ignore").rename(sample="draw")
        dataset = dataset.assign_coords(draw=np.arange(dataset.sizes["draw"]))
    if "draw" in dataset.dims and "chain" not in dataset.dims:
        dataset = dataset.expand_dims("chain" if "chain" in dataset.coords else {"chain": [0]})
    return dataset
