"""Open any trace for a report: a result, one of the library's own fits, or a user's dense draws."""

import json

from ..read.matching import COEFFICIENT_NAMES, match_labels
from ..result import FIT, IMMERSION, PROJECTED, Result
from ..traces.containers import Trace, unpack
from ..traces.layout import size
from ..traces.specification import Specification


def open_trace(trace: Trace) -> Result:
    """Of a user's trace, the coefficients are the vector that is named as such.

    Failing that, they are every variable that does not have a value for each row.
    """
    groups = unpack(trace)
    if IMMERSION in groups or FIT in groups:
        return Result(groups, immersed=False)
    posterior = groups["posterior"]
    rows = {observed.size for observed in groups.variables("observed_data").values()}
    variables = [str(name) for name, values in posterior.data_vars.items() if "draw" in values.dims]
    sizes = {name: size(posterior, [name]) for name in variables}
    # Bambi names its variables after the terms, which may be called anything.
    is_formula = posterior.attrs.get("modeling_interface") == "bambi"
    vectors = [name for name in variables if name.lower() in COEFFICIENT_NAMES and sizes[name] > 1]
    names = (
        json.loads(posterior.attrs.get(PROJECTED, "[]"))
        or ([] if is_formula else vectors[:1])
        or [name for name in variables if sizes[name] not in rows]
        or variables
    )
    return Result(groups, specification=Specification(*match_labels(posterior, names, None)))
