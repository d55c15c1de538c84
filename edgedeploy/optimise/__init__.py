"""Exact rewrites that leave less work for any device."""

from edgedeploy.optimise.passes import optimise

__all__ = ["optimise"]
