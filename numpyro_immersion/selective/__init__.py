"""Frequentist intervals that stay valid after the lasso has chosen the model.

Their target is the coefficient in the selected model, not in the full one.
"""

from .lasso import intervals
from .polyhedra import polyhedral_intervals
from .targets import true_values
from .truncated import TruncatedNormal

__all__ = ["TruncatedNormal", "intervals", "polyhedral_intervals", "true_values"]
