"""Exact rewrites that leave less work for any device."""

from edgedeploy.passes.optimise.passes import optimise

__all__ = ["optimise"]
