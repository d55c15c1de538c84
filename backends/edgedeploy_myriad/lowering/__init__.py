"""What Myriad X can run, and the passes that shape a graph for it."""
