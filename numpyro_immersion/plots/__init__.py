"""Pictures of results. Each takes `ax` and returns it; matplotlib is imported on first use."""

from .coefficient import plot_coefficient
from .forest import plot_forest
from .selection import plot_inclusion, plot_models
from .submodels import plot_submodels
from .tuning import plot_path, plot_tuning

__all__ = [
    "plot_coefficient",
    "plot_forest",
    "plot_inclusion",
    "plot_models",
    "plot_path",
    "plot_submodels",
    "plot_tuning",
]
