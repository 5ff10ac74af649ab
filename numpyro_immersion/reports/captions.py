"""The lines under a table or a plot: what its numbers are, and what they lack."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..errors import caution, listing
from ..result import Result
from ..traces.diagnostics import diagnose
from ..traces.specification import OFFSET
from .calibration import CREDIBLE

NO_CLAIM = "credible intervals, with no coverage claimed"
# Methods whose draws are no posterior, and whose intervals are confidence intervals.
BOOTSTRAP = "bootstrap lasso"
FREQUENTIST = {"least squares": "least-squares fit", BOOTSTRAP: BOOTSTRAP}
# Among p coefficients, chains that are fine exceed this R-hat by chance, by up to CHANCE + 2 log p
# over their length.
WORST_R_HAT, CHANCE = 1.05, 15


def describe(
    result: Result, names: Sequence[str], coverage: float, calibration: str
) -> dict[str, Any]:
    """The settings behind a report, and a caption that states them."""
    attrs: dict[str, Any] = {"coverage": float(coverage), "calibration": calibration}
    lines = [describe_intervals(result, coverage, calibration)]
    if calibration == "auto":
        attrs["reference"] = result.references[0].kind
    if not result.is_immersed:
        if (unknown := result.unidentified(names) & result.present(names)).any():
            lines.append(
                "Not identified, being constant or combinations of other columns: "
                f"{listing(np.array(result.labels(names))[unknown])}."
            )
        return attrs | {"method": result.record.attrs["method"], "caption": "\n".join(lines)}
    others = [name for name in names if not result.is_calibrated(name)]
    if others and calibration != CREDIBLE:
        lines.append(f"Those of {listing(others)} are {NO_CLAIM}.")
    lines.append(describe_map(result))
    if result.layout.coefficients[0] in names:
        lines += _columns_of_note(result)
    attrs["penalty"] = result.settings["penalty_label"].removesuffix("()")
    return attrs | {"lam": result.record["lam"].values.tolist(), "caption": "\n".join(lines)}


def describe_intervals(result: Result, coverage: float, calibration: str) -> str:
    level = f"{100 * coverage:g}%"
    if not result.is_immersed:
        if method := FREQUENTIST.get(result.record.attrs["method"]):
            return f"{level} intervals of the {method}."
        return f"The trace's own {level} {NO_CLAIM}."
    if calibration == CREDIBLE:
        return f"The trace's own {level} {NO_CLAIM}, since {why_no_reference(result)}."
    if calibration == "auto":
        kind = result.references[0].kind
        return f"{level} intervals for the full model's coefficients, calibrated by {kind}."
    if calibration == "none":
        return f"The projected draws' {level} {NO_CLAIM}."
    if result.is_wide and result.references:
        return f"{level} intervals by the {calibration} calibration."
    return f"{level} intervals by the {calibration} calibration, which trusts the trace's spread."


def check_chains(draws: np.ndarray, labels: Sequence[str], r_hat: Any = None) -> list[str]:
    """Warn if the chains of these draws, (chain, draw, entries), disagree; and give that line."""
    r_hat = np.nan_to_num(diagnose(draws).r_hat if r_hat is None else r_hat, nan=1)
    if r_hat.max() <= WORST_R_HAT + (CHANCE + 2 * np.log(len(labels))) / draws.shape[1]:
        return []
    note = (
        f"The chains disagree: R-hat reaches {r_hat.max():.3g}, for {labels[r_hat.argmax()]}. "
        "Sample again before you rely on these numbers."
    )
    caution(note)
    return [note]


def is_exact(result: Result) -> bool:
    """Whether the dense draws are independent ones from `sample_conjugate`."""
    return "prior_precision" in (result.sampler or {})


def describe_map(result: Result) -> str:
    settings, lam = result.settings, result.record["lam"].values
    if settings["terms"]:
        return "Projected onto the named terms."
    if settings["penalty"] == "pruned_lasso" and result.record["noise"].all():
        threshold = span(lam / 2 / result.record["noise"].values)
        return f"Pruned lasso: each draw keeps the terms that pass {threshold} standard errors."
    text = f"{settings['penalty_label'].removesuffix('()')}, lam = {span(lam)}"
    if isinstance(rule := settings.get("rule", settings["lam"]), str):
        text += f" ({rule})"
    # Only format 1 has a second lam.
    if "lam_inclusion" in result.record and (result.record["lam_inclusion"].values != lam).any():
        text += f"; inclusion is at lam = {span(result.record['lam_inclusion'].values)}"
    return text + "."


def span(values: Any) -> str:
    return " to ".join(dict.fromkeys(f"{value:.3g}" for value in (np.min(values), np.max(values))))


def why_no_reference(result: Result) -> str:
    specification = result.specification
    if specification.draws_alone:
        return f"only the draws were used ({specification.draws_alone})"
    if "lam_inclusion" in result.record:
        return "this result was saved without what a calibration needs"
    if result.is_wide:
        return "the rows are too few for the coefficients of this model"
    if specification.extra_terms not in (None, OFFSET):
        return "the design of the model's other terms is unknown"
    return "the likelihood could not be fitted" if specification.response else "there is no y"


def _columns_of_note(result: Result) -> list[str]:
    names, p = result.layout.coefficients, len(result.specification.terms)

    def among_entries(by_block: Any) -> np.ndarray:
        return result.by_entry(by_block, names, False) & result.present(names)

    intercepts = np.zeros((len(result.entries), p), bool)
    for k, block in enumerate(result.settings["blocks"]):
        if block["intercept_column"]:
            intercepts[k, block["intercept_column"][0]] = True
    notes = {"The intercept is": among_entries(intercepts)}
    if result.references:
        unknown = among_entries([~reference.identified[:p] for reference in result.references])
        aliases = [reference.aliases[:, :p] != 0 for reference in result.references]
        constant = unknown & among_entries([a[a.sum(axis=1) == 1].any(axis=0) for a in aliases])
        notes["Constant, and so set to zero:"] = constant
        notes["Not identified, being combinations of other columns:"] = unknown & ~constant
    labels = np.array(result.labels(names))
    return [f"{start} {listing(labels[mask])}." for start, mask in notes.items() if mask.any()]
