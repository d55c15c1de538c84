"""The models that follow the engine in a Triton repository: the tail, the results, and their ensemble."""

from __future__ import annotations

import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

from edgedeploy.contracts.manifest import ImageContract, Manifest, Port, frame_size
from edgedeploy.packaging.description import copy_standalone, write_description
from edgedeploy.packaging.tail import Tail, write_tail
from edgedeploy.runtime.build import Build
from edgedeploy.standalone.results import DECODED
from edgedeploy_nvidia import triton_config

RESULTS = Port(name="results", dtype="object", shape=(None,))  # JSON, for each frame of the batch
_ON_THE_CPU = "instance_group { kind: KIND_CPU }"


def parts(manifest: Manifest) -> list[str]:
    """What each further model's name ends in. There are none where the engine gives all that there is."""
    has_tail = "host.onnx" in manifest.files or manifest.task
    if not (has_tail or any(port.lengths for port in manifest.outputs)):
        return []
    return [*(["tail"] if has_tail else []), "decode", "ensemble"]


def _by_name(ports: Iterable[Port]) -> dict[str, Port]:
    return {port.name: port for port in ports}


def _numbered(kind: str, ports: Iterable[Port]) -> dict[str, Port]:
    return {f"{kind} {index}": port for index, port in enumerate(ports)}


def _write_decoder(folder: Path, manifest: Manifest, tail: Tail, reads: list[str]) -> None:
    """A client sends frames, so results are in a frame's own pixels."""
    width, height = frame_size(manifest.inputs) or (1, 1)
    frame = ImageContract(color="rgb", layout="nchw", width=width, height=height)
    write_description(folder, manifest, tail, reads=reads, frame=frame.model_dump())
    copy_standalone(folder)
    shutil.copyfile(Path(__file__).with_name("triton_model.py"), folder / "model.py")


def write_ensemble(build: Build, name: str, folders: Mapping[str, Path]) -> None:
    """`name` is the engine's model, and `folders` are empty ones for each of the `parts`."""
    manifest, configs = build.manifest, {}
    for folder in folders.values():
        (folder / "1").mkdir()
    tail = write_tail(build, folders["tail"] / "1/model.onnx") if "tail" in folders else Tail()
    given = {port.graph_name: port for port in manifest.graph_inputs}
    made = {port.graph_name: port for port in (*manifest.device_outputs, *tail.outputs)}
    reads = list(dict.fromkeys(each for port in manifest.outputs for each in (port.graph_name, *port.lengths.values())))
    reads += [port.graph_name for port in tail.outputs if port.graph_name.startswith(DECODED)]
    used = {*reads, *(port.graph_name for port in tail.inputs)}
    # Triton refuses an ensemble with a tensor that nothing reads, or that has two origins.
    inner = {each: each for each in given} | {each: f"edgedeploy/{index}" for index, each in enumerate(made)}
    public: dict[str, Port] = {}
    for port in (*manifest.outputs, *([RESULTS] if manifest.task else [])):
        own = port.name
        while own in given or own in public:
            own = f"_{own}"
        public[own] = port

    def wired(ports: Mapping[str, Port]) -> dict[str, str]:
        return {key: inner[port.graph_name] for key, port in ports.items()}

    taken = {port.graph_name: port for port in manifest.device_inputs}
    wanted = {port.graph_name: port for port in manifest.device_outputs if port.graph_name in used}
    steps = [(name, wired(taken), wired(wanted))]
    if tail.outputs:
        inputs, outputs = _by_name(tail.inputs), _by_name(tail.outputs)
        configs["tail"] = triton_config.model(f"{name}_tail", 'backend: "onnxruntime"', inputs, outputs, _ON_THE_CPU)
        steps.append((f"{name}_tail", wired(inputs), wired({k: v for k, v in outputs.items() if v.graph_name in used})))
    inputs, outputs = _numbered("input", map((given | made).__getitem__, reads)), _numbered("output", public.values())
    configs["decode"] = triton_config.model(f"{name}_decode", 'backend: "python"', inputs, outputs, _ON_THE_CPU)
    steps.append((f"{name}_decode", wired(inputs), dict(zip(outputs, public, strict=True))))
    needed = {key: port for key, port in given.items() if key in taken or key in used}
    configs["ensemble"] = triton_config.model(
        f"{name}_ensemble", 'platform: "ensemble"', needed, public, triton_config.scheduling(steps)
    )
    _write_decoder(folders["decode"] / "1", manifest, tail, reads)
    for part, text in configs.items():
        (folders[part] / "config.pbtxt").write_text(text)
