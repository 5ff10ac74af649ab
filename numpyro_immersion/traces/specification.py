"""What is saved of a regression: enough to label its reports and to predict from its draws."""

from dataclasses import dataclass, field
from typing import Any

from ..design.coding import Coding
from ..families import Family, as_family
from .layout import Layout

OFFSET, RANDOM_EFFECTS = "an offset", "random effects or other terms"


@dataclass(frozen=True)
class Specification:
    layout: Layout
    coding: Coding  # X's columns, in the order of the coefficients
    terms: list[str]  # the term of each column
    family: Family | None = None
    # The variable or the value of each of the family's parameters that has one.
    parameters: dict[str, str | float] = field(default_factory=dict)
    # Why the likelihood is unknown, where only the draws were used.
    draws_alone: str | None = None
    # What the model subtracted from the columns of the user's X.
    shift: list[float] | None = None
    per_outcome: bool = False
    # Whether whole numbers in `index=` are labels of the groups, and not their positions.
    index_holds_labels: bool | None = None
    # Why the linear predictor is more than intercept + X beta, if it is.
    extra_terms: str | None = None
    response: str | None = None  # its name in `observed_data`, or its site
    # Whether the model makes its linear predictor in a way that only it knows.
    needs_model: bool = False
    reference_levels: dict[str, str] = field(default_factory=dict)

    @property
    def dispersion(self) -> str | None:
        """The variable that takes up what a projection drops."""
        source = self.parameters.get(self.family.dispersion or "") if self.family else None
        return source if isinstance(source, str) else None

    def to_json(self) -> dict[str, Any]:
        return {
            "coefficients": list(self.layout.coefficients),
            "intercept": self.layout.intercept,
            "block_dim": self.layout.block_dim,
            "unpenalised": list(self.layout.others),
            "followers": list(self.layout.followers),
            "coding": self.coding.to_json(),
            "terms": self.terms,
            "family": self.family and self.family.name,
            "link": self.family and self.family.link,
            "parameters": self.parameters,
            "draws_alone": self.draws_alone,
            "shift": self.shift,
            "per_outcome": self.per_outcome,
            "index_holds_labels": self.index_holds_labels,
            "extra_terms": self.extra_terms,
            "response": self.response,
            "needs_model": self.needs_model,
            "reference_levels": self.reference_levels,
        }

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Specification:
        return cls(
            Layout(
                tuple(saved["coefficients"]),
                saved["intercept"],
                saved["block_dim"],
                tuple(saved["unpenalised"]),
                tuple(saved["followers"]),
            ),
            Coding.from_json(saved["coding"]),
            saved["terms"],
            saved["family"] and as_family(saved["family"], saved["link"]),
            saved["parameters"],
            saved["draws_alone"],
            saved["shift"],
            saved["per_outcome"],
            saved["index_holds_labels"],
            saved["extra_terms"],
            saved["response"],
            saved["needs_model"],
            saved["reference_levels"],
        )
