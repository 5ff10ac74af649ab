"""Names and numbers as they are shown."""

from collections import Counter
from collections.abc import Sequence

from ..read.matching import COEFFICIENT_NAMES
from ..reports.entries import short_label
from ..reports.table import rounded

LONGEST = 32


def literal(text: str) -> str:
    """Text that matplotlib will not take for mathematics."""
    return text.replace("$", r"\$")


def predictor_names(labels: Sequence[str]) -> list[str]:
    """`beta[bmi]` as `bmi`, where the variable's name tells nothing."""
    variables = {label.partition("[")[0] for label in labels if "[" in label}
    names = [short_label(label) for label in labels]
    # A factor's levels would lose their factor among the other terms of a formula.
    is_one_vector = len(variables) == 1 and (
        variables <= COEFFICIENT_NAMES
        or all("[" in label or label in ("intercept", "sigma") for label in labels)
    )
    return names if is_one_vector and len(set(names)) == len(names) else list(labels)


def display_names(names: Sequence[str]) -> list[str]:
    """Each on one short line. A cut never makes two different names look the same."""
    names = [" ".join(name.split()) for name in names]
    cut = [_shorten(name, len(name)) for name in names]
    for shared, count in Counter(cut).items():
        if count > 1:
            alike = [k for k, name in enumerate(cut) if name == shared]
            letters = enumerate(zip(*(names[k] for k in alike)))
            end = min(len(names[k]) for k in alike)
            parting = next((at for at, column in letters if len(set(column)) > 1), end)
            for k in alike:
                cut[k] = _shorten(names[k], parting + LONGEST // 4)
    counts = Counter(cut)
    return [literal(short if counts[short] == 1 else name) for name, short in zip(names, cut)]


def _shorten(name: str, end: int) -> str:
    """The start of the name, what comes just before `end`, and its last letters."""
    if len(name) <= LONGEST:
        return name
    half, end = LONGEST // 2, min(end, len(name))
    kept = name[:end] if end <= LONGEST else f"{name[: half - 1]}…{name[end - half : end]}"
    rest = name[end:]
    return kept + (rest if len(rest) <= 6 else f"…{rest[-5:]}")


def interval_text(
    estimate: float, lower: float, upper: float, unit: float, ratios: bool = False
) -> str:
    """The three numbers, to the second digit of `unit`."""
    shown = [rounded(value, unit, ratios).replace("inf", "∞") for value in (estimate, lower, upper)]
    return "{}  [{}, {}]".format(*shown).replace("-", "\N{MINUS SIGN}")


def percent(share: float) -> str:
    """Rounded, but never to all or to none."""
    for decimals in range(0 if share >= 0.095 else 1, 7):
        if 0 < round(100 * share, decimals) < 100:
            return f"{share:.{decimals}%}"
    return f"{100 * share:g}%"
