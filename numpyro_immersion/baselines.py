"""Other methods for the same regression. Each returns a trace that `summary` and `predict` read."""

from .comparison.bayesian import bayesian_lasso, horseshoe, regularised_horseshoe
from .comparison.frequentist import bootstrap_lasso, least_squares
from .comparison.kernel import BlockedGibbs
from .comparison.models import bayesian_lasso_model, horseshoe_model, regularised_horseshoe_model

__all__ = [
    "BlockedGibbs",
    "bayesian_lasso",
    "bayesian_lasso_model",
    "bootstrap_lasso",
    "horseshoe",
    "horseshoe_model",
    "least_squares",
    "regularised_horseshoe",
    "regularised_horseshoe_model",
]
