"""Choose lam, project the draws and assemble the result."""
