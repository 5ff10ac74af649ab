"""Other methods for the same regression, and the table that sets them side by side."""
