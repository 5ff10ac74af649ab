"""The format's version, and the groups that it adds to a trace."""

FORMAT_VERSION = 2

IMMERSION = "immersion"
FIT = "fit"
DENSE = "dense_posterior"
ESTIMATE = "estimate"
SOLVER = "solver"
STATISTICS = "sufficient_stats"
REFERENCE = "reference"
ROWS = "rows"
SELECTION = "selection"

# An attribute of a projected posterior, so that it is still known once taken out of its result.
PROJECTED = "immersion_coefficients"
