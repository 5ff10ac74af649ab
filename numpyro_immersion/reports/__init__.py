"""Tables, intervals, regions and predictions from a result."""
