"""Makes a graph one that a target runs: its types, its ranks, its ports and each of its nodes."""
