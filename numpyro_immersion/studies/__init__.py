"""Simulation studies of coverage, length, selection and time."""

from .data import DataSet
from .methods import Named, Pipeline
from .runner import run
from .settings import RandomDesign, Setting

__all__ = ["DataSet", "Named", "Pipeline", "RandomDesign", "Setting", "run"]
