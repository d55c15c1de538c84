"""Estimates the speed of an engine on a Jetson Orin."""
