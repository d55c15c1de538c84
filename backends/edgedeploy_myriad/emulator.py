"""The simulator, as `run` uses it."""

from __future__ import annotations

from pathlib import Path

from edgedeploy.contracts.manifest import Port
from edgedeploy.graph import Tensors
from edgedeploy.pipeline.targets.backend import Emulator
from edgedeploy.support.errors import ModelError, UsageError
from edgedeploy_myriad.artifact.blob import read_blob
from edgedeploy_myriad.report import claims_to_be_a_blob
from edgedeploy_myriad.simulator import BadIndex, Simulator, StageFault, UnknownStage


def _explained(fault: StageFault, path: Path) -> ModelError | UsageError:
    if isinstance(fault, UnknownStage):
        return ModelError("unknown-stage", f"{path} cannot be simulated: {fault}", "run it on a device")
    if isinstance(fault, BadIndex):
        return ModelError("run-failed", f"in {path}, {fault}", "check the inputs' values, such as indices out of range")
    return UsageError("bad-blob", f"{path} is damaged, or was compiled wrongly: {fault}", "download or build it again")


def emulator(path: Path, unpacked: bytes | None) -> Emulator | None:
    if unpacked is None and not claims_to_be_a_blob(path):
        return None
    blob = read_blob(path if unpacked is None else unpacked, f"the model in {path}")
    try:
        simulator = Simulator(blob)
    except StageFault as fault:
        raise _explained(fault, path) from None

    def run(feed: Tensors) -> Tensors:
        try:
            return simulator(feed)
        except MemoryError:
            message = f"this machine has too little memory to simulate {path}, or the file is damaged"
            raise ModelError("out-of-memory", message, "close other programs, or download or build it again") from None
        except StageFault as fault:
            raise _explained(fault, path) from None

    inputs = [Port(name=port.name, dtype=port.dtype, shape=port.model_shape) for port in blob.inputs]
    return Emulator(inputs, run, f"Simulated the blob's {blob.stage_count:,} stages on the CPU")
