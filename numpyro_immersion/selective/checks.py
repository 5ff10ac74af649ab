"""Checks of the scalar arguments that the entry points share."""

from collections.abc import Collection
from numbers import Real
from typing import Any

import numpy as np

from ..errors import listing


def require_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"Unknown {name} {value!r}. Choose from {listing(choices)}.")


def number(name: str, value: Any, above: float = -np.inf, under: float = np.inf) -> float:
    """`value` as a float, which must lie strictly between the limits."""
    scalar = np.asarray(value).item() if np.ndim(value) == 0 else None
    if (
        isinstance(scalar, bool)
        or not isinstance(scalar, Real)
        or not above < float(scalar) < under
    ):
        limits = [f"above {above:g}"] * (above > -np.inf) + [f"under {under:g}"] * (under < np.inf)
        wanted = f"a finite number {' and '.join(limits)}".strip()
        raise ValueError(f"{name} must be {wanted}; got {value!r}.")
    return float(scalar)
