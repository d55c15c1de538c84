"""Calls the toolchain on this machine."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from pathlib import Path

from edgedeploy.contracts.finding import Finding
from edgedeploy.contracts.manifest import Port
from edgedeploy.graph import FLOAT, Builder, Graph, placeholder
from edgedeploy.graph.export import export
from edgedeploy.support.errors import EdgeDeployError, MissingError
from edgedeploy.support.workers import Worker, WorkerFailure
from edgedeploy.support.workers.pythons import find_python, setting
from edgedeploy_myriad.artifact.stages import Stage
from edgedeploy_myriad.compiling import toolchain
from edgedeploy_myriad.compiling.failures import cause_of

XML, WEIGHTS, BLOB = "model.xml", "model.bin", "model.blob"
PROBE_SECONDS = 60


def _compiler() -> Worker:
    return toolchain.worker(Path(__file__).with_name("openvino_worker.py"))


def warm() -> None:
    _compiler().warm()


def settings(shaves: int, small_tiles: bool = False) -> dict[str, str]:
    # Tiles of half the slices' memory, a little under the default, let one be copied out while the next is computed.
    return ({"MYRIAD_TILING_CMX_LIMIT_KB": str(64 * shaves)} if small_tiles else {}) | {
        "MYRIAD_ENABLE_MX_BOOT": "NO",  # or the compiler may seize an attached camera
        "MYRIAD_DETECT_NETWORK_BATCH": "NO",  # or it may take axis 0 for a batch, and drop the work along it
        "MYRIAD_NUMBER_OF_SHAVES": str(shaves),
        "MYRIAD_NUMBER_OF_CMX_SLICES": str(shaves),
        "MYRIAD_THROUGHPUT_STREAMS": "1",
    }


def convert(onnx: Path, folder: Path, deadline: float) -> list[str]:
    """Writes the IR into `folder`, and returns the types of its layers."""
    return _compiler().call("convert", deadline=deadline, onnx=onnx, xml=folder / XML, weights=folder / WEIGHTS)


def compile_ir(
    xml: Path,
    blob: Path,
    inputs: Sequence[Port],
    outputs: Sequence[Port],
    shaves: int,
    deadline: float,
    *,
    small_tiles: bool = False,
) -> list[Stage]:
    """The ports are as the blob is to have them, in the model's order. The list of stages may be empty."""
    written: list[str] = []
    try:
        stages = _compiler().call(
            "compile_ir",
            deadline=deadline,
            on_progress=written.append,
            xml=xml,
            blob=blob,
            inputs=[(port.graph_name, port.dtype) for port in inputs],
            outputs=[(port.graph_name, port.dtype) for port in outputs],
            config=settings(shaves, small_tiles),
        )
    except WorkerFailure:
        if not written:
            raise
        return []  # the plugin's report crashes on some sound blobs
    return [Stage(**stage) for stage in stages]


def _repair_hint() -> str:
    return f"delete {toolchain.ENVIRONMENT.folder}; the next build sets it up again"


def require_sound_toolchain() -> None:
    """Before a failure is blamed on the model: one that any toolchain compiles must compile."""
    x, port = placeholder("x", FLOAT, (1, 8)), Port(name="x", dtype="float16", shape=(1, 8))
    with tempfile.TemporaryDirectory(prefix="edgedeploy-") as name:
        folder = Path(name)
        export(Graph({"x": x}, {"y": Builder().Relu(x)}), 11).save(folder / "model.onnx")
        try:
            convert(folder / "model.onnx", folder, PROBE_SECONDS)
            compile_ir(folder / XML, folder / BLOB, [port], [port.model_copy(update={"name": "y"})], 4, PROBE_SECONDS)
        except WorkerFailure as failure:
            message = f"{toolchain.ENVIRONMENT.title} is damaged: it fails on any model, with {cause_of(failure.cause)}"
            raise MissingError("damaged-environment", message, _repair_hint(), log=failure.log) from failure


def diagnose() -> Finding:
    """Installs nothing."""
    subject, environment = "Myriad X compiler", toolchain.ENVIRONMENT
    try:
        if refusal := toolchain.unsupported_host():
            raise refusal
        if environment.is_ready:
            build = _compiler().call("version", deadline=PROBE_SECONDS)
            require_sound_toolchain()
            return Finding(subject, True, f"OpenVINO {'-'.join(build.split('-')[:2])} in {environment.folder}")
        python = find_python(environment.pythons)
    except EdgeDeployError as error:
        hint = _repair_hint() if error.code.startswith("worker") else error.hint
        return Finding(subject, False, error.message, hint)
    if python:
        return Finding(subject, True, f"the first build sets {environment.title} up, with {python}")
    detail = f"the first build sets {environment.title} up, with a Python 3.9 that uv downloads"
    return Finding(subject, True, detail, f"on a closed network, install Python 3.9 and set {setting('3.9')} to it")
