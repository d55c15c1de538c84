"""Estimates the latency of a blob."""
