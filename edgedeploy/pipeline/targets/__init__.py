"""Backends and device families, and a recipe resolved for one of them."""
