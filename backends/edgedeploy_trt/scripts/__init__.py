"""Standalone scripts: the local workers, and the files that build and run an engine on its own machine."""
