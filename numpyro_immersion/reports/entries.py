"""Single coefficients, as users name them: by label, by predictor or by position."""

from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from ..errors import listing


def short_label(label: str) -> str:
    """What stands in the brackets: `beta[bmi]` is `bmi`."""
    return label[label.index("[") + 1 : -1] if "[" in label and label.endswith("]") else label


def positions(keys: Iterable[Hashable], labels: Sequence[str]) -> list[int]:
    """Where each key is among `labels`. A whole number is a position."""
    known: dict[str, list[int]] = {}
    for position, label in enumerate(labels):
        known.setdefault(short_label(label), []).append(position)
    known |= {label: [position] for position, label in enumerate(labels)}
    found = []
    for key in keys:
        if isinstance(key, bool | np.bool_):
            raise ValueError("Name the coefficients, or give their positions, in place of a mask.")
        if isinstance(key, int | np.integer):
            matches = [int(key)] if 0 <= key < len(labels) else []
        else:
            matches = known.get(str(key), [])
        if not matches:
            raise ValueError(f"There is no coefficient {key!r}; there are {listing(labels, 20)}.")
        if len(matches) > 1:
            raise ValueError(f"{key!r} could be {listing(labels[k] for k in matches)}. Say which.")
        found += matches
    if len(set(found)) < len(found):
        twice = {labels[k] for k in found if found.count(k) > 1}
        raise ValueError(f"{listing(sorted(twice))} is named more than once.")
    return found


def subset_of(keys: Hashable | Iterable[Hashable] | None, labels: Sequence[str]) -> list[int]:
    """The positions of one key, of several, or of all the labels."""
    if keys is None:
        return list(range(len(labels)))
    several = keys if isinstance(keys, Iterable) and not isinstance(keys, str) else [keys]
    if not (found := positions(several, labels)):
        raise ValueError("The subset is empty. Name at least one coefficient.")
    return found
