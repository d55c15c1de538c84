"""Recipes: their keys (`schema`), and how a file, a profile and flags add up to one target's settings (`load`)."""
