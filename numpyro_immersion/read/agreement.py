"""Check that a model, with the data that it now holds, is the one behind a trace."""

import numpy as np

from ..families import Law, as_family
from ..traces.layout import by_draw, spread_draws
from .base import CHECKED_DRAWS, Reading, Request, reproduces, stored_log_likelihood
from .confirmation import MOST_DRAWS, chance_factor, efficiency, lack_of_mixing, variance_given
from .program import ProgramModel, site_values
from .pymc import PyMCProgram

ADVICE = "Pass it with the data that the trace was fitted to."


def check_agreement(reading: Reading, request: Request, is_samplers: bool) -> None:
    """`is_samplers` says that the model and its data came from the sampler itself."""
    specification, posterior = reading.specification, reading.posterior
    family, response = specification.family, specification.response
    assert family is not None and reading.model is not None
    if request.family and as_family(request.family).name != family.name:
        raise ValueError(
            f"The model's family is {family.name}, not {request.family!r}. Leave family= out."
        )
    if request.link not in (None, family.link):
        raise ValueError(
            f"The model's link is {family.link}, not {request.link!r}. Leave link= out."
        )
    law = reading.model.law(posterior, spread_draws(posterior, CHECKED_DRAWS))
    observed = reading.groups.variables("observed_data").get(str(response))
    if law.y is None:
        law = law.with_response(np.ravel(request.y if observed is None else observed).astype(float))
    assert law.y is not None
    counted = law.counts > 0
    for y in observed, None if isinstance(request.y, str) else request.y:
        # A trace may hold y in single precision.
        if y is not None and (
            np.size(y) != law.y.size
            or not np.allclose(np.ravel(y)[counted], law.y[counted], 1e-6, 0)
        ):
            raise ValueError(
                f"The model's {response!r} differs from the y that was observed. {ADVICE}"
            )
    if (stored := stored_log_likelihood(reading.groups, response, len(law.y))) is not None:
        if not (reproduces(law, stored) or reproduces(law._replace(weights=None), stored)):
            raise ValueError(f"The model does not reproduce the trace's log_likelihood. {ADVICE}")
    elif not is_samplers and not specification.layout.block_dim and counted.all():
        _check_fit(reading, law)
        _check_spread(reading, law)


def _check_fit(reading: Reading, law: Law) -> None:
    regression = reading.regressions[0]
    assert regression.rows is not None
    p = regression.beta.shape[1]
    eta = (regression.rows.X @ regression.mean[:p]).reshape(len(law.eta), 1, -1)
    flat = law._replace(eta=law.eta - (eta - eta.mean(axis=-1, keepdims=True)))
    # Each draw's own spread costs about a half for each parameter.
    if (flat.log_likelihood() - law.log_likelihood()).sum(axis=1).mean() > p + 10:
        cause = lack_of_mixing(reading.posterior, reading.specification.layout.names)
        remedy = f"The likely cause is that {cause}. Sample again." if cause else ADVICE
        raise ValueError(
            f"Under this model the draws fit y worse than no predictors would. {remedy}"
        )


def _check_spread(reading: Reading, law: Law) -> None:
    """Under any posterior, a parameter's variance given others is at least one over the mean
    curvature of the log density. Draws that are tighter came from more rows than the model holds.
    """
    model, posterior, layout = reading.model, reading.posterior, reading.specification.layout
    if not isinstance(model, ProgramModel) or layout.intercept is None:
        return
    # Only a PyMC model's data can change after its fit, and only in its pm.Data.
    program = model.program
    if not isinstance(program, PyMCProgram) or not program.arguments:
        return
    values = site_values(posterior, spread_draws(posterior, CHECKED_DRAWS))
    if (prior := program.prior_precision(layout.intercept, values)) is None:
        return
    some = spread_draws(posterior, 10 * MOST_DRAWS)
    level, beta = (
        by_draw(posterior, names, some) for names in ([layout.intercept], layout.coefficients)
    )
    if len(beta) <= 2 * beta.shape[1] + 2 or not np.ptp(level):
        return
    variance = variance_given(level[:, 0], beta)
    below, middle, above = (
        law._replace(eta=law.eta + step * np.sqrt(variance)).log_likelihood().sum(axis=1).mean()
        for step in (-1, 0, 1)
    )
    width = 2 * middle - below - above + prior * variance
    if width * chance_factor(len(beta) * efficiency(posterior, layout.coefficients)) < 1:
        raise ValueError(
            f"The draws are too tight to have come from the {len(law.counts)} rows that the model "
            "now holds. If its pm.Data were replaced for a prediction, set them back."
        )
