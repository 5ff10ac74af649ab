"""The library's own warning and error, and the wording that messages share."""

from collections.abc import Iterable
from inspect import currentframe
from warnings import warn


class ImmersionWarning(UserWarning):
    """The result stands, but something about it needs the user's attention."""


class ConvergenceError(RuntimeError):
    """Some draws did not reach the optimality tolerance."""


class RowError(ValueError):
    """Bad input in one row. Its arguments are the text before the row's number, that, and after."""

    def __str__(self) -> str:
        return "".join(map(str, self.args))

    def numbered_from(self, first: int) -> RowError:
        before, row, after = self.args
        return RowError(before, row + first, after)


def caution(message: str, kind: type[ImmersionWarning] = ImmersionWarning) -> None:
    """Warn at the user's own line, however deep in the library the cause was found."""
    frame, level = currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith(f"{__package__}."):
        frame, level = frame.f_back, level + 1
    warn(message, kind, stacklevel=level)


def listing(items: Iterable[object], most: int = 8) -> str:
    """Quote the first few items for a message."""
    quoted = [repr(str(item)) for item in items]
    rest = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest
