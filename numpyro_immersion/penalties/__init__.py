"""The maps that `immerse` and `project` take as `penalty=`, by object or by name."""

from collections.abc import Callable
from typing import Any

from ..errors import listing
from .base import FunctionMap, Map, Penalty
from .concave import MCP, SCAD
from .convex import AdaptiveLasso, ElasticNet, Lasso, NonNegativeGarrote, RelaxedLasso
from .dantzig import Dantzig
from .pruned import PrunedLasso

__all__ = [
    "MCP",
    "SCAD",
    "AdaptiveLasso",
    "Dantzig",
    "ElasticNet",
    "Lasso",
    "NonNegativeGarrote",
    "Penalty",
    "PrunedLasso",
    "RelaxedLasso",
]

type PenaltyLike = str | Map | Callable[..., Any]

BY_NAME: dict[str, type[Map]] = {
    "pruned_lasso": PrunedLasso,
    "lasso": Lasso,
    "adaptive_lasso": AdaptiveLasso,
    "mcp": MCP,
    "scad": SCAD,
    "garrote": NonNegativeGarrote,
    "elastic_net": ElasticNet,
    "relaxed_lasso": RelaxedLasso,
    "dantzig": Dantzig,
}


def as_map(penalty: PenaltyLike) -> Map:
    if isinstance(penalty, str):
        name = penalty.strip().lower().replace("-", "_").replace(" ", "_")
        if name not in BY_NAME:
            raise ValueError(f"Unknown penalty {penalty!r}. Choose from {listing(BY_NAME, 20)}.")
        return BY_NAME[name]()
    if isinstance(penalty, type) and issubclass(penalty, Map):
        return penalty()
    if isinstance(penalty, Map):
        return penalty
    if callable(penalty):
        return FunctionMap(penalty)
    raise TypeError(f"penalty must be a name, a penalty or a function; got {penalty!r}.")
