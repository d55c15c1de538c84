"""Compiles for Intel's Myriad X, the chip in OAK cameras and the Neural Compute Stick 2."""

from __future__ import annotations

from typing import TYPE_CHECKING

from edgedeploy_myriad._backend import MyriadBackend

if TYPE_CHECKING:
    from edgedeploy.runtime.build import Build

__all__ = ["backend", "recompile"]

backend = MyriadBackend()


def recompile(build: Build, shaves: int) -> bytes:
    """The build's blob for another number of shaves. The build folder stays as it is."""
    from edgedeploy_myriad.compiling import compiler

    return compiler.recompile(build, shaves)
