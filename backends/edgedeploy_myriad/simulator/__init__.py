"""Executes a blob's own bytes on the CPU. docs/simulator.md says what it assumes of the closed firmware."""

from edgedeploy_myriad.simulator.faults import BadIndex, StageFault, UnknownStage
from edgedeploy_myriad.simulator.machine import Simulator

__all__ = ["BadIndex", "Simulator", "StageFault", "UnknownStage"]
