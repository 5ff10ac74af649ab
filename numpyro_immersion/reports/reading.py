"""Open any trace for a report: a result, one of the library's own fits, or a user's dense draws."""

import json

from ..read.matching import COEFFICIENT_NAMES, match_labels
from ..result import FIT, IMMERSION, PROJECTED, Result
from ..traces.containers import Trace, unpack
from ..traces.layout import size
from ..traces.specification import Specification


def open_trace(trace: Trace) -> Result:
    """Of a user's trace, the coefficients are the vector so named; or else every variable that does
    not have a value for each row.
    """
    groups = unpack(trace)
    if IMMERSION in groups or FIT in groups:
        return Result(groups, immersed=False)
    posterior, rows = (
        groups["posterior"],
        {a.size for a in groups.variables("observed_data").values()},
    )
    variables = [str(name) for name, values in posterior.data_vars.items() if "draw" in values.dims]
    names = json.loads(posterior.attrs.get(PROJECTED, "[]"))
    names = (
        names
        or [n for n in variables if n.lower() in COEFFICIENT_NAMES and size(posterior, [n]) > 1][:1]
    )
    names = (
        names or [name for name in variables if size(posterior, [name]) not in rows] or variables
    )
    return Result(groups, specification=Specification(*match_labels(posterior, names, None)))
