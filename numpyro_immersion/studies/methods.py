"""The library's own analysis, as a method of a study."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from inspect import signature
from typing import Any

from ..comparison.methods import Task
from ..errors import listing
from ..immersion.immerse import immerse
from ..immersion.settings import read_lam, read_penalty
from ..penalties import PenaltyLike
from ..reports.regions import credible_region
from ..reports.summary import summary


@dataclass(frozen=True)
class Pipeline:
    """Dense draws, `immerse`, and any number of reports from that one fit.

    Parameters
    ----------
    penalty, lam
        As in `immerse`.
    calibration
        As in `summary`. Each of a list is scored, as "method/calibration".
    regions
        Norms for `credible_region`, each scored as "method/norm region".
    draws, robust
        The dense sample, which is shared by all pipelines that agree on these two.
    options
        Other arguments of `immerse`, such as `groups`.
    """

    penalty: PenaltyLike = "auto"
    lam: str | float = "auto"
    calibration: str | Sequence[str] = "auto"
    regions: Sequence[str] = ()
    draws: int = 999
    robust: bool = False
    options: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        read_penalty(self.penalty, read_lam(self.lam))
        if unknown := set(self.options) - set(signature(immerse).parameters):
            raise ValueError(
                f"options has {listing(sorted(unknown))}, which immerse does not take."
            )

    def __call__(self, data: Task) -> Any:
        options = {"seed": data.seed, "progressbar": False, **self.options}
        dense = data.dense(self.draws, self.robust)
        result = immerse(dense, data.X, penalty=self.penalty, lam=self.lam, **options)
        if isinstance(self.calibration, str) and not self.regions:
            return summary(result, data.coverage, self.calibration)
        answers: dict[str, Any] = {
            name: summary(result, data.coverage, name) for name in _several(self.calibration)
        }
        for norm in _several(self.regions):
            answers[f"{norm} region"] = credible_region(result, data.coverage, norm=norm)
        return answers


def _several(names: str | Sequence[str]) -> Sequence[str]:
    return [names] if isinstance(names, str) else names
