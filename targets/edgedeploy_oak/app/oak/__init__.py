"""What main.py builds its pipeline from, and reads it with."""
