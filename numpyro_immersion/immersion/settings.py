"""All that defines a projection but the data, and how that is saved."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from ..design.scaling import Options
from ..errors import listing
from ..penalties import BY_NAME, PenaltyLike, as_map
from ..penalties.base import FunctionMap, Map, Penalty
from ..solver import MAX_ITER
from .structure import Structure

RULES = ("auto", "cp", "bic", "universal", "cv", "cv-1se")


@dataclass(frozen=True)
class Settings:
    penalty: Map
    structure: Structure
    lam: str | float = "auto"
    grid: np.ndarray | None = None
    standardize: bool = True
    max_iter: int = MAX_ITER

    @property
    def rule(self) -> str | None:
        """How lam is chosen; None if it was given."""
        if not isinstance(self.lam, str):
            return None
        return self.penalty.auto if self.lam == "auto" else self.lam

    @property
    def options(self) -> Options:
        # A user's own map sees the columns themselves, not a basis for each group.
        groups = None if isinstance(self.penalty, Penalty | FunctionMap) else self.structure.groups
        return Options(True, self.standardize, groups, self.structure.factors)

    def to_json(self) -> dict[str, Any]:
        penalty: Any = self.penalty
        name = next((name for name, kind in BY_NAME.items() if type(penalty) is kind), None)
        factors, groups, heredity = self.structure
        return {
            "penalty": name,
            "penalty_parameters": {
                k: np.asarray(v).item() for k, v in (asdict(penalty) if name else {}).items()
            },
            "penalty_label": repr(penalty),
            "jumps": penalty.jumps,
            "lam": self.lam,
            "rule": self.rule,
            "lam_grid": None if self.grid is None else self.grid.tolist(),
            "standardize": self.standardize,
            "max_iter": int(self.max_iter),
            "factors": factors.tolist(),
            "groups": None if groups is None else groups.tolist(),
            "heredity": heredity,
        }

    @classmethod
    def from_json(cls, saved: dict[str, Any], penalty: PenaltyLike | None) -> Settings:
        if penalty is None and saved["penalty"] is None:
            raise ValueError(
                f"The result was made with your own map, {saved['penalty_label']}, which it cannot "
                "hold. Pass that again as penalty=."
            )
        if penalty is None:
            penalty = BY_NAME[saved["penalty"]](**saved["penalty_parameters"])
        groups, grid = (
            None if saved[key] is None else np.array(saved[key]) for key in ("groups", "lam_grid")
        )
        structure = Structure(np.array(saved["factors"]), groups, saved["heredity"])
        return cls(
            as_map(penalty), structure, saved["lam"], grid, saved["standardize"], saved["max_iter"]
        )


def read_penalty(penalty: PenaltyLike, lam: str | float) -> Map:
    """The name "auto" means the pruned lasso, or the plain lasso once a lam is given."""
    if isinstance(penalty, str) and penalty.strip().lower() == "auto":
        penalty = "pruned_lasso" if lam == "auto" else "lasso"
    return as_map(penalty)


def read_lam(lam: object) -> str | float:
    if isinstance(lam, str) and (rule := lam.strip().lower().replace("_", "-")) in RULES:
        return rule
    value = np.asarray(lam)
    if not value.ndim and value.dtype.kind in "fiu" and 0 <= value < np.inf:
        return float(value)
    raise ValueError(
        f"lam must be a number of at least 0, or one of {listing(RULES)}; got {lam!r}."
    )


def read_grid(lams: object) -> np.ndarray:
    """A user's values of lam, largest first."""
    grid = np.asarray(lams, float)
    if grid.ndim != 1 or not grid.size or not ((grid >= 0) & (grid < np.inf)).all():
        raise ValueError("The values of lam must be a list of finite numbers, none negative.")
    return np.unique(grid)[::-1]
