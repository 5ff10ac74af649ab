"""Read a fitted model of either kind, and check that the trace is its own."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpyro.infer import MCMC

from ..design.families import as_family
from ..design.statistics import SufficientStats
from ..errors import caution, listing
from .bambi_model import read_bambi
from .consistency import Fit, is_contradicted, stored_log_likelihood
from .containers import Groups
from .inputs import Inputs
from .numpyro_model import read_numpyro
from .regression import Regression

# What a model says for itself.
DESCRIBED = ("family_parameters", "weights", "offset", "trials", "index")


def is_bambi(model: Any) -> bool:
    """Whether it is a Bambi model; if not, it is a NumPyro model, or else refused."""
    packages = {kind.__module__.partition(".")[0] for kind in type(model).__mro__}
    if "bambi" not in packages and ("pymc" in packages or not callable(model)):
        raise TypeError(
            f"model must be a Bambi model or a NumPyro model function; got {type(model).__name__}. "
            "For any other model, PyMC's included, pass X in its place."
        )
    return "bambi" in packages


def with_sampler_model(inputs: Inputs, trace: Any) -> Inputs:
    """Take the model and its arguments from an `MCMC`, unless the user describes the rows."""
    if not isinstance(trace, MCMC) or inputs.model_args or inputs.model_kwargs:
        return inputs
    model = getattr(trace.sampler, "model", None)
    described = any(getattr(inputs, name) is not None for name in DESCRIBED)
    described |= isinstance(inputs.X, SufficientStats)
    if model is None or described or inputs.model not in (None, model):
        return inputs
    return replace(inputs, model=model, model_args=trace._args, model_kwargs=trace._kwargs)


def read_model(groups: Groups, inputs: Inputs) -> Regression:
    if given := [name for name in DESCRIBED if getattr(inputs, name) is not None]:
        raise ValueError(f"The model supplies {listing(given)}. Leave that out, or model=.")
    regression = (read_bambi if is_bambi(inputs.model) else read_numpyro)(groups, inputs)
    specification, rows = regression.specification, regression.rows
    assert rows is not None and rows.y is not None and specification.response
    if inputs.family and as_family(inputs.family) is not specification.family:
        raise ValueError(
            f"The model's family is {specification.family_name}, not {inputs.family!r}. Leave "
            "family= out."
        )
    observed = groups.variables("observed_data").get(specification.response)
    for y in observed, None if isinstance(inputs.y, str) else inputs.y:
        if y is not None and not _is_same(np.ravel(y), rows.y):
            raise ValueError(
                f"The model's {specification.response!r} differs from the y that was observed. "
                "Pass the model with the data that the trace was fitted to."
            )
    _check_fit(Fit(specification, regression.posterior, rows), groups)
    return regression


def _is_same(first: np.ndarray, second: np.ndarray) -> bool:
    """Equal to single precision, in which a trace may hold y."""
    return first.shape == second.shape and np.allclose(first, second, rtol=1e-6, atol=0)


def _check_fit(fit: Fit, groups: Groups) -> None:
    advice = "Check that it has the formula or the arguments, and the data, of the fit."
    stored = stored_log_likelihood(groups, fit.specification.response, fit.rows)
    if stored is not None and not fit.reproduces(stored):
        raise ValueError(f"The model does not reproduce the trace's log_likelihood. {advice}")
    if stored is None and is_contradicted(fit):
        caution(
            f"Under this model the draws fit y worse than a converged posterior would. {advice}"
        )
