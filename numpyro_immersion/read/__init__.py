"""From a trace and the user's arguments to plain arrays.

There are three ways: ask the model; take X and the names, and confirm them; or use the draws alone.
"""

from dataclasses import replace
from typing import Any

import xarray as xr
from numpyro.infer import MCMC

from ..design.statistics import SufficientStats
from ..design.tables import TableLike, as_frame, read_labels, read_table
from ..errors import caution, listing
from ..result import FIT, IMMERSION, PROJECTED
from ..traces.containers import Groups, Trace, saved_name, unpack
from ..traces.layout import own_dims
from ..traces.specification import Specification
from .agreement import check_agreement
from .bambi import read_bambi
from .base import Model, Reading, Request, UnusableError, check_draws
from .described import read_described, stored_design
from .draws import read_draws
from .formula import Formula, new_frame
from .formula_model import BambiModel
from .matching import match_design
from .numpyro import NumPyroProgram
from .own import read_own
from .probed import read_program
from .program import ProgramModel
from .pymc import PyMCProgram
from .table import TableModel

__all__ = ["Model", "Reading", "Request", "model_for_new_rows", "read", "source_of"]

# What a model says for itself.
DESCRIBED = ("family_parameters", "weights", "offset", "trials", "index")


def source_of(model: Any) -> str:
    packages = {kind.__module__.partition(".")[0] for kind in type(model).__mro__}
    if known := packages & {"bambi", "pymc"}:
        return known.pop()
    if not callable(model):
        raise TypeError(
            f"model must be a NumPyro model function, a PyMC model or a Bambi model; got "
            f"{type(model).__name__}. For any other model, pass X or only coefficients=."
        )
    return "numpyro"


def read(trace: Trace, request: Request) -> Reading:
    groups, request = unpack(trace), _with_sampler_model(request, trace)
    if groups.bare:
        intercept = request.intercept
        request = replace(
            request,
            coefficients=list(map(saved_name, request.names)) or None,
            intercept=saved_name(intercept) if isinstance(intercept, str) else intercept,
        )
    if IMMERSION in groups or PROJECTED in groups["posterior"].attrs:
        raise ValueError("This trace is already a result of immerse. Pass the dense trace.")
    if (request.model_args or request.model_kwargs) and request.model is None:
        raise ValueError("model_args and model_kwargs belong to a NumPyro model. Pass model= too.")
    check_draws(groups["posterior"], [])
    if request.model is not None:
        reading = _ask_model(groups, request, is_samplers=isinstance(trace, MCMC))
    elif FIT in groups and (own := read_own(groups, request)):
        reading = own
    elif request.X is not None or stored_design(groups) is not None:
        reading = read_described(groups, request)
    else:
        reading = read_draws(groups, request, "there is no X and no model")
    if reason := reading.specification.draws_alone:
        if request.cluster is not None:
            raise ValueError(
                f"cluster= needs the likelihood, but {reason}. Pass the model as model=."
            )
        if request.X is not None or request.model is not None:
            remedy = " Pass the fitted model as model=." if request.model is None else ""
            caution(
                f"Only the draws were used, since {reason}. The intervals are the trace's own "
                f"credible intervals.{remedy}"
            )
    return _named_after_columns(reading) if groups.bare else reading


def _with_sampler_model(request: Request, trace: Any) -> Request:
    """Take the model and its arguments from an `MCMC`, unless the user describes the rows."""
    if not isinstance(trace, MCMC) or request.model_args or request.model_kwargs:
        return request
    model = getattr(trace.sampler, "model", None)
    described = request.given(*DESCRIBED) or isinstance(request.X, SufficientStats)
    if model is None or described or request.model not in (None, model):
        return request
    # NumPyro has no public record of a run's arguments; ArviZ reads these too.
    return replace(request, model=model, model_args=trace._args, model_kwargs=trace._kwargs)


def _ask_model(groups: Groups, request: Request, is_samplers: bool) -> Reading:
    if given := request.given(*DESCRIBED):
        raise ValueError(f"The model supplies {listing(given)}. Leave that out, or model=.")
    source, posterior = source_of(request.model), groups["posterior"]
    response = request.y if isinstance(request.y, str) else None
    try:
        if source == "bambi":
            reading = read_bambi(groups, request)
        elif source == "pymc":
            reading = read_program(groups, request, PyMCProgram(request.model, response, posterior))
        else:
            arguments = request.model_args, request.model_kwargs, response, posterior
            reading = read_program(groups, request, NumPyroProgram(request.model, *arguments))
    except UnusableError as error:
        named = request.coefficients, request.intercept
        match = None if request.X is None else match_design(posterior, request.X, *named)[0]
        return read_draws(groups, request, str(error), match)
    if reading.model is None:
        return reading
    check_agreement(reading, request, is_samplers)
    return reading if request.cluster is None else _with_clusters(reading, request)


def _with_clusters(reading: Reading, request: Request) -> Reading:
    regression, *others = reading.regressions
    assert regression.rows is not None
    if others or regression.rows.effects or regression.rows.has_unknown_terms:
        raise ValueError(
            "cluster= cannot be combined with random effects, or a coefficient vector for each "
            "group. Give the clusters a random effect in the model, and leave cluster= out."
        )
    data, cluster = Formula(request.model).data if reading.from_formula else None, request.cluster
    if data is not None and isinstance(cluster, str):
        if cluster not in data:
            raise ValueError(f"The model's data has no column {cluster!r}; it has {listing(data)}.")
        cluster = data[cluster]
    labels = read_labels(
        cluster, "cluster", None if data is None else data.index, regression.rows.n
    )
    return replace(
        reading, regressions=[replace(regression, rows=replace(regression.rows, clusters=labels))]
    )


def _named_after_columns(reading: Reading) -> Reading:
    posterior, layout = reading.posterior, reading.specification.layout
    coding = reading.specification.coding
    dims = [dim for dim in own_dims(posterior, layout.coefficients[0]) if dim != layout.block_dim]
    if not coding.named or len(layout.coefficients) > 1 or len(dims) != 1:
        return reading
    labelled = posterior.assign_coords({dims[0]: coding.names})
    return replace(reading, groups=reading.groups.with_posterior(labelled))


def model_for_new_rows(
    specification: Specification,
    posterior: xr.Dataset,
    request: Request,
    group_effects: bool | str = True,
    needs_response: bool = False,
) -> Model:
    """The model of a result, on the rows of `request.X` or of the model's own new arguments."""
    source = None if request.model is None else source_of(request.model)
    if source and (given := request.given(*DESCRIBED)):
        raise ValueError(f"The model supplies {listing(given)}. Leave that out, or model=.")
    if (request.model_args and source != "numpyro") or (
        request.model_kwargs and source in (None, "bambi")
    ):
        raise ValueError("model_args and model_kwargs belong to a NumPyro model, given as model=.")
    if group_effects not in (True, False, "sample"):
        raise ValueError(f"group_effects must be True, False or 'sample'; got {group_effects!r}.")
    if group_effects is not True and source != "bambi":
        raise ValueError("group_effects= needs a Bambi model. Without one, pass offset=0.")
    if specification.family is None:
        raise ValueError(
            "This needs the likelihood, and the result has none, since "
            f"{specification.draws_alone}. Call immerse again with the fitted model as model=; or "
            "predict with the model's own library, from the result's draws."
        )
    if source == "bambi":
        formula, frame = Formula(request.model), new_frame(request.X)
        return BambiModel(formula, specification, frame, group_effects, needs_response)
    if source == "pymc":
        data = _new_data(request.model, request.X, specification) | dict(request.model_kwargs or {})
        arguments = specification.response, posterior, data
        return ProgramModel(PyMCProgram(request.model, *arguments, needs_response), specification)
    if source == "numpyro":
        args = request.model_args if request.X is None else (request.X, *request.model_args)
        fitted = specification.response, posterior
        program = NumPyroProgram(
            request.model, args, request.model_kwargs, *fitted, observed=needs_response
        )
        return ProgramModel(program, specification)
    if request.X is None:
        raise ValueError("Pass the new rows as X_new, or a model with its new arguments.")
    if specification.needs_model:
        raise ValueError(
            "The model builds or transforms its own X, so new rows must go through it. Pass it as "
            "model=, with the new data."
        )
    if specification.extra_terms and request.offset is None:
        raise ValueError(
            f"Besides the intercept and X, the model has {specification.extra_terms}. Pass their "
            "value for the new rows as offset=, offset=0 to leave them out, or the model as model=."
        )
    return TableModel.read(specification, posterior, request)


def _new_data(model: Any, X: TableLike, specification: Specification) -> dict[str, Any]:
    """New values of a PyMC model's `pm.Data`: by name, or for its one matrix."""
    known = {variable.name: variable for variable in model.data_vars}
    matrices = [name for name, variable in known.items() if variable.ndim == 2]
    if isinstance(X, dict) and X.keys() <= known.keys():
        data = dict(X)
    elif isinstance(X, dict) and len(matrices) != 1:
        unknown = listing(X.keys() - known.keys())
        raise ValueError(f"The model has no pm.Data called {unknown}; it has {listing(known)}.")
    else:
        frame = None if X is None else as_frame(X)
        data = {name: frame[name] for name in known if frame is not None and name in frame}
        data |= {matrices[0]: X} if X is not None and len(matrices) == 1 else {}
    coding = specification.coding
    for name in [name for name in matrices if name in data]:
        frame, is_named = as_frame(data[name]), coding.named
        is_named &= known[name].get_value().shape[1] == len(coding.columns)
        if is_named and frame is not None and (len(matrices) == 1 or {*coding.sources} <= {*frame}):
            data[name] = read_table(frame, coding).values
        elif frame is not None:
            beside = [column for column in frame if column in data and data[name] is X]
            data[name] = read_table(frame.drop(columns=beside)).values
    if X is not None and not data:
        raise ValueError(
            "New rows go into a PyMC model through its pm.Data, of which it has "
            f"[{listing(known)}]. Pass a dict of their new values."
        )
    return data
