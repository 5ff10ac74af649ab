"""Find columns that the data cannot tell apart."""

import numpy as np
from scipy.linalg.lapack import dpotrf

from ..solver import Geometry

# A column is tied when others explain all but this share of its variance.
TIE_TOLERANCE = 1e-11


def find_copies(geometry: Geometry) -> list[np.ndarray]:
    """The sets of columns that are multiples of each other, in O(np) work."""
    spread = np.sqrt(geometry.diagonal)
    # Copies have the same product with any vector, so sorting brings them together.
    probe = np.random.default_rng(0).normal(size=geometry.size)
    order = np.argsort(abs(geometry.times(probe / spread) / spread), kind="stable")
    pairs = np.column_stack([order[:-1], order[1:]])
    correlation = geometry.submatrices(pairs)[:, 0, 1] / spread[pairs].prod(axis=1)
    runs = np.split(order, np.flatnonzero(1 - correlation**2 > TIE_TOLERANCE) + 1)
    return sorted((np.sort(run) for run in runs if len(run) > 1), key=lambda run: run[0])


def find_dependent(gram: np.ndarray) -> np.ndarray:
    """Which columns take part in a linear dependence."""
    spread = np.sqrt(gram.diagonal())
    correlation = gram / spread / spread[:, None]
    factor, failed = dpotrf(correlation)
    if not failed and factor.diagonal().min() ** 2 > TIE_TOLERANCE:
        return np.zeros(len(gram), bool)
    values, vectors = np.linalg.eigh(correlation)
    return (vectors[:, values <= max(TIE_TOLERANCE, values[0])] ** 2).sum(axis=1) > 1e-8
