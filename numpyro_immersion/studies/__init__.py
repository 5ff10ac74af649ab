"""Simulation studies of coverage, length, selection and time."""

from ..comparison.methods import Named
from .data import DataSet
from .methods import Pipeline
from .runner import run
from .settings import RandomDesign, Setting

__all__ = ["DataSet", "Named", "Pipeline", "RandomDesign", "Setting", "run"]
