"""The library's own warning and error, and the wording that messages share."""

from collections.abc import Iterable
from warnings import warn


class ImmersionWarning(UserWarning):
    """The result stands, but something about it needs the user's attention."""


class ConvergenceError(RuntimeError):
    """Some draws did not reach the optimality tolerance."""


def caution(message: str) -> None:
    warn(message, ImmersionWarning, stacklevel=3)


def listing(items: Iterable[object], most: int = 8) -> str:
    """Quote the first few items for a message."""
    quoted = [repr(str(item)) for item in items]
    rest = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest
