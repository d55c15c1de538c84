"""Builds one recipe for several targets, and sets the results side by side."""

from edgedeploy.compare.builds import compare
from edgedeploy.compare.results import Comparison, Entry, Figure

__all__ = ["Comparison", "Entry", "Figure", "compare"]
