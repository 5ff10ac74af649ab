"""Read traces and write results: the only code that knows ArviZ versions and group names."""
