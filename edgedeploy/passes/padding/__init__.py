"""Gives each tensor whose shape depends on the data a fixed shape and run-time lengths."""
