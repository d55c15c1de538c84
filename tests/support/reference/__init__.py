"""A NumPy decoder of tasks that shares no code with the decode graphs, for the tests to hold them against."""
