"""Fits the cost coefficients of the estimates to published times, and prints their error."""
