"""Tables to matrices, sufficient statistics, scaling and families."""
