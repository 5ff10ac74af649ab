"""Names and numbers as they are shown."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from ..reports.entries import short_label

LONGEST = 32
BESIDE_COEFFICIENTS = ("intercept", "sigma")


def literal(text: str) -> str:
    """Text that matplotlib will not take for mathematics."""
    return text.replace("$", r"\$")


def predictor_names(labels: Sequence[str]) -> list[str]:
    """`beta[bmi]` as `bmi`, where the variable's name tells nothing."""
    variables = {label.partition("[")[0] for label in labels if label not in BESIDE_COEFFICIENTS}
    names = [short_label(label) for label in labels]
    return names if len(variables) == 1 and len(set(names)) == len(names) else list(labels)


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


def interval_text(estimate: float, lower: float, upper: float, unit: float) -> str:
    """The three numbers, to the second digit of `unit`."""
    place = int(np.floor(np.log10(unit))) - 1 if 0 < unit < np.inf else 0

    def shown(value: float) -> str:
        if value == 0 or np.isinf(value):
            return "0" if value == 0 else "-∞" if value < 0 else "∞"
        if -5 <= place <= 3 and abs(value) < 1e6:
            # An end just past zero must not look like zero.
            return f"{value:.{max(-place, 0)}f}" if abs(value) >= 10.0**place else f"{value:.1g}"
        digits = int(np.floor(np.log10(abs(value)))) - place
        return f"{value:.{np.clip(digits, 1, 3)}e}"

    return f"{shown(estimate)}  [{shown(lower)}, {shown(upper)}]".replace("-", "\N{MINUS SIGN}")


def percent(share: float) -> str:
    """Rounded, but never to all or to none."""
    for decimals in range(0 if share >= 0.095 else 1, 7):
        if 0 < round(100 * share, decimals) < 100:
            return f"{share:.{decimals}%}"
    return f"{100 * share:g}%"
