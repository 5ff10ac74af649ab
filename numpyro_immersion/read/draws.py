"""Read any model at all, from its draws alone."""

from dataclasses import replace

from ..errors import listing
from ..traces.containers import Groups
from ..traces.layout import size
from ..traces.specification import Specification
from .base import Reading, Request, check_draws, regressions_of
from .derived import find_derived, find_followers
from .matching import (
    COEFFICIENT_NAMES,
    INTERCEPT_NAMES,
    Match,
    find_variable,
    match_labels,
    require_variables,
)


def read_draws(
    groups: Groups, request: Request, reason: str, match: Match | None = None, rows: int = -1
) -> Reading:
    """`reason` says why the likelihood is unknown, and `rows` is their number if that is known."""
    posterior = groups["posterior"]
    if match is None:
        match = _find(groups, request, reason)
    elif match.layout.block_dim:
        match = match_labels(posterior, match.layout.coefficients, match.layout.intercept)
    check_draws(posterior, match.layout.names)
    observed = [values.size for values in groups.variables("observed_data").values()]
    derived = find_derived(posterior, match.layout, max([rows, *observed]), [])
    layout = replace(
        match.layout, followers=tuple(find_followers(posterior, match.layout, derived))
    )
    specification = Specification(
        layout, *match[1:], draws_alone=reason, reference_levels=match.coding.reference_levels
    )
    regression = replace(
        regressions_of(specification, posterior)[0], observations=max([rows, *observed])
    )
    return Reading(groups, specification, [regression], derived=derived)


def _find(groups: Groups, request: Request, reason: str) -> Match:
    posterior, intercept = groups["posterior"], request.intercept
    usual = [str(name) for name in posterior if str(name).lower() in COEFFICIENT_NAMES]
    names = request.names or [name for name in usual if size(posterior, [name]) > 1]
    if len(names) != 1 and not request.names:
        raise ValueError(
            f"Only the draws can be used, since {reason}. Name the coefficients among "
            f"{listing(posterior, 20)} with coefficients=; or pass X, or the model as model=."
        )
    require_variables(posterior, [*names, *([intercept] if isinstance(intercept, str) else [])])
    if intercept in (None, True):
        # An unknown likelihood may have a positive alpha of its own.
        signed = INTERCEPT_NAMES[:-2] + tuple(
            n for n in INTERCEPT_NAMES[-2:] if n in posterior and (posterior[n] < 0).any()
        )
        intercept = find_variable(posterior, signed, names, None)
    return match_labels(posterior, names, intercept if isinstance(intercept, str) else None)
