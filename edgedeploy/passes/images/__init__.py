"""Bakes an image input's preprocessing into the graph, which then takes a camera's frames."""
