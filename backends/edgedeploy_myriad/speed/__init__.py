"""Estimates the speed of a blob."""
