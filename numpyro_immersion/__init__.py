"""Sparse posteriors and calibrated intervals from any regression trace."""

from . import baselines, datasets, penalties, selective, studies
from .comparison.compare import compare
from .design.statistics import SufficientStats, sufficient_stats
from .errors import ConvergenceError, ImmersionWarning
from .immersion.immerse import immerse
from .immersion.path import inclusion_path
from .immersion.project import project
from .models.conjugate import conjugate_model
from .models.exact import sample_conjugate
from .models.glm import glm_model, sample_glm
from .plots import (
    plot_coefficient,
    plot_forest,
    plot_inclusion,
    plot_models,
    plot_path,
    plot_submodels,
    plot_tuning,
)
from .reports.credibility import credibility_level
from .reports.discoveries import discoveries
from .reports.limits import limiting_coverage
from .reports.prediction import predict
from .reports.regions import credible_region
from .reports.selection import inclusion_probabilities, model_probabilities
from .reports.submodels import submodels
from .reports.summary import intervals, summary
from .reports.validation import kfold, loo
from .studies.check import check_coverage

__all__ = [
    "ConvergenceError",
    "ImmersionWarning",
    "SufficientStats",
    "baselines",
    "check_coverage",
    "compare",
    "conjugate_model",
    "credibility_level",
    "credible_region",
    "datasets",
    "discoveries",
    "glm_model",
    "immerse",
    "inclusion_path",
    "inclusion_probabilities",
    "intervals",
    "kfold",
    "limiting_coverage",
    "loo",
    "model_probabilities",
    "penalties",
    "plot_coefficient",
    "plot_forest",
    "plot_inclusion",
    "plot_models",
    "plot_path",
    "plot_submodels",
    "plot_tuning",
    "predict",
    "project",
    "sample_conjugate",
    "sample_glm",
    "selective",
    "studies",
    "submodels",
    "sufficient_stats",
    "summary",
]
