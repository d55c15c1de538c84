"""Functions from graph to graph. `lower.py` has their order."""
