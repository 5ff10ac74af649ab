"""The lines under a table or a plot: what its numbers are, and what they lack."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..errors import listing
from ..result import Result
from .calibration import CREDIBLE


def describe(
    result: Result, names: Sequence[str], coverage: float, calibration: str
) -> dict[str, Any]:
    """The settings behind a report, and a caption that states them."""
    attrs: dict[str, Any] = {"coverage": float(coverage), "calibration": calibration}
    level = f"{100 * coverage:g}%"
    if calibration == CREDIBLE:
        lines = [
            f"The trace's own {level} credible intervals, with no claim to coverage{_why(result)}."
        ]
    elif calibration == "auto":
        attrs["reference"] = kind = result.references[0].kind
        lines = [f"{level} intervals for the full model's coefficients, calibrated by {kind}."]
    else:
        lines = [
            f"{level} intervals by the {calibration} calibration, which trusts the trace's prior and likelihood."
        ]
    if calibration != CREDIBLE and (
        others := [name for name in names if not result.is_calibrated(name)]
    ):
        lines.append(f"Those of {listing(others)} are credible intervals.")
    if not result.is_immersed:
        method = result.record.attrs["method"]
        if method in ("least squares", "bootstrap lasso"):
            lines = [
                f"{level} intervals of the {method.removeprefix('least squares') or 'least-squares fit'}."
            ]
        return attrs | {"method": method, "caption": "\n".join(lines)}
    lam, settings = result.record["lam"].values.tolist(), result.settings
    penalty = settings["penalty_label"].removesuffix("()")
    lines.append(describe_map(result))
    if result.layout.coefficients[0] in names:
        lines += _columns_of_note(result)
    return attrs | {"penalty": penalty, "lam": lam, "caption": "\n".join(lines)}


def describe_map(result: Result) -> str:
    settings, lam = result.settings, result.record["lam"].values
    if settings["terms"]:
        return "Projected onto the named terms."
    if settings["penalty"] == "pruned_lasso" and result.record["noise"].all():
        return f"Pruned lasso: a draw keeps a term at {span(lam / 2 / result.record['noise'].values)} standard errors."
    rule = settings.get("rule", settings["lam"])
    text = (
        f"{settings['penalty_label'].removesuffix('()')}, lam = {span(lam)}"
        + f" ({rule})" * isinstance(rule, str)
    )
    # Only format 1 has a second lam.
    if "lam_inclusion" in result.record and (result.record["lam_inclusion"].values != lam).any():
        text += f"; inclusion is at lam = {span(result.record['lam_inclusion'].values)}"
    return text + "."


def span(values: Any) -> str:
    return " to ".join(dict.fromkeys(f"{value:.3g}" for value in (np.min(values), np.max(values))))


def _why(result: Result) -> str:
    if not result.is_immersed:
        return ""
    if reason := result.specification.draws_alone:
        return f". Only the draws were used, since {reason}"
    if "lam_inclusion" in result.record:
        return ", since this result was saved without what a calibration needs"
    if result.specification.extra_terms not in (None, "an offset") and not result.layout.followers:
        return ", since the design of the model's other terms is unknown"
    return (
        ", since the rows are too few for the coefficients"
        if result.is_wide or result.specification.response
        else ", since there is no y"
    )


def _columns_of_note(result: Result) -> list[str]:
    names, lines = result.layout.coefficients, []
    labels, present, p = (
        np.array(result.labels(names)),
        result.present(names),
        len(result.specification.terms),
    )
    intercepts = np.zeros((len(result.entries), p), bool)
    for k, block in enumerate(result.settings["blocks"]):
        if block["intercept_column"]:
            intercepts[k, block["intercept_column"][0]] = True
    if intercepts.any():
        lines.append(
            f"The intercept is {listing(labels[result.by_entry(intercepts, names, False)])}."
        )
    if result.references:
        unknown = (
            result.by_entry([~r.identified[:p] for r in result.references], names, False) & present
        )
        alone = [
            (r.aliases[np.count_nonzero(r.aliases[:, :p], axis=1) == 1, :p] != 0).any(axis=0)
            for r in result.references
        ]
        constant = result.by_entry(alone, names, False) & unknown
        if constant.any():
            lines.append(f"Constant, and so set to zero: {listing(labels[constant])}.")
        if (tied := unknown & ~constant).any():
            lines.append(
                f"Not identified, being combinations of other columns: {listing(labels[tied])}."
            )
    return lines
