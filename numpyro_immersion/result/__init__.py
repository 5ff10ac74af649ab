"""The saved format: how a result is written, and how reports read it. See docs/format.md."""

from .arrays import write_references, write_rows
from .names import (
    DENSE,
    ESTIMATE,
    FIT,
    IMMERSION,
    PROJECTED,
    REFERENCE,
    ROWS,
    SELECTION,
    SOLVER,
    STATISTICS,
)
from .reading import Result
from .writing import fitted_trace, record

__all__ = [
    "DENSE",
    "ESTIMATE",
    "FIT",
    "IMMERSION",
    "PROJECTED",
    "REFERENCE",
    "ROWS",
    "SELECTION",
    "SOLVER",
    "STATISTICS",
    "Result",
    "fitted_trace",
    "record",
    "write_references",
    "write_rows",
]
