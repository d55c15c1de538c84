"""The Plan, its steps and its runner. An unchanged rebuild imports no numerical library."""
