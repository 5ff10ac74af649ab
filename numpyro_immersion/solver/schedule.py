"""How a draw's iterations are split into stages, with Newton steps between them."""

from .rules import RadialRule, Rule

FIRST_STAGE, LATER_STAGE, MOST_STAGES = 150, 24, 200


def stages(rule: Rule, max_iter: int) -> list[int]:
    """The iterations in each stage. Newton steps need more than a proximal step, so a user's
    penalty has a single stage.
    """
    if not isinstance(rule, RadialRule) or max_iter <= FIRST_STAGE:
        return [max_iter]
    later = min((max_iter - FIRST_STAGE) // LATER_STAGE, MOST_STAGES)
    return [FIRST_STAGE] + [LATER_STAGE] * later
