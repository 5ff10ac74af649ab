"""ArviZ traces of either generation, and where a regression sits in one."""
