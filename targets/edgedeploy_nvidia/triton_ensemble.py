"""The models around the engine in a Triton repository: the fitting, the tail, the results, and their ensembles."""

from __future__ import annotations

import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from edgedeploy.contracts.manifest import ImageContract, Manifest, Port, frame_size
from edgedeploy.packaging.description import copy_standalone, write_description
from edgedeploy.packaging.tail import Tail, write_tail
from edgedeploy.runtime.build import Build
from edgedeploy.runtime.results import frames_in_a_run
from edgedeploy.samples.frames import least_rows
from edgedeploy.standalone.results import DECODED
from edgedeploy_nvidia import triton_config

RESULTS = Port(name="results", dtype="object", shape=(None,))  # JSON, for each frame of the batch
PICTURES = Port(name="pictures", dtype="object", shape=(None,))  # the bytes of image files
_SIZES = Port(name="edgedeploy/sizes", dtype="int32", shape=(None, 3))  # width, height, and the rows of the batch
_ON_THE_CPU = "instance_group { kind: KIND_CPU }"
Step = tuple[str, dict[str, str], dict[str, str]]


def parts(manifest: Manifest) -> list[str]:
    """What each further model's name ends in. There are none where the engine gives all that there is."""
    has_tail = "host.onnx" in manifest.files or manifest.task
    if not (has_tail or any(port.lengths for port in manifest.outputs)):
        return []
    takes_pictures = manifest.task and [bool(port.image) for port in manifest.inputs] == [True]
    return [
        *(["tail"] if has_tail else []),
        "decode",
        "ensemble",
        *(["fit", "results", "pictures"] * bool(takes_pictures)),
    ]


def _by_name(ports: Iterable[Port]) -> dict[str, Port]:
    return {port.name: port for port in ports}


def _numbered(kind: str, ports: Iterable[Port]) -> dict[str, Port]:
    return {f"{kind} {index}": port for index, port in enumerate(ports)}


class Ensembles:
    """`name` is the engine's model, and `folders` are empty ones for each of the `parts`."""

    def __init__(self, build: Build, name: str, folders: Mapping[str, Path], is_batched: bool) -> None:
        self._build, self._name, self._folders, manifest = build, name, folders, build.manifest
        for part, folder in folders.items():
            (folder / "1").mkdir()
            if part in ("ensemble", "pictures"):
                (folder / "1/README.txt").write_text(
                    "Triton needs this folder, which many tools drop if it is empty.\n"
                )
        # A batched model's tensor has two axes at least, and Triton drops the second only for a batch of 1.
        ports = (*manifest.device_inputs, *manifest.device_outputs)
        columns = {port.graph_name for port in ports if is_batched and len(port.shape) == 1}
        self._tail = write_tail(build, folders["tail"] / "1/model.onnx", columns) if "tail" in folders else Tail()

        def as_served(ports: Iterable[Port]) -> dict[str, Port]:
            return {
                port.graph_name: port.model_copy(update={"shape": port.shape + (1,) * (port.graph_name in columns)})
                for port in ports
            }

        self._given, made = as_served(manifest.graph_inputs), as_served((*manifest.device_outputs, *self._tail.outputs))
        self._ports = self._given | made
        self._inner = {each: each for each in self._given} | {each: f"edgedeploy/{i}" for i, each in enumerate(made)}
        self._decoded = [port.graph_name for port in self._tail.outputs if port.graph_name.startswith(DECODED)]

    def _config(
        self, part: str, runs_on: str, inputs: Mapping[str, Port], outputs: Mapping[str, Port], more: str
    ) -> None:
        text = triton_config.model(f"{self._name}_{part}", runs_on, inputs, outputs, more)
        (self._folders[part] / "config.pbtxt").write_text(text)

    def _in_python(self, part: str, inputs: Mapping[str, Port], outputs: Mapping[str, Port], **about: Any) -> None:
        folder = self._folders[part] / "1"
        write_description(folder, self._build.manifest, self._tail, part=part, **about)
        copy_standalone(folder)
        shutil.copyfile(Path(__file__).with_name("triton_model.py"), folder / "model.py")
        self._config(part, 'backend: "python"', inputs, outputs, _ON_THE_CPU)

    def _wired(self, ports: Mapping[str, Port], only: Iterable[str] | None = None) -> dict[str, str]:
        wanted = set(self._inner if only is None else only)
        return {key: self._inner[port.graph_name] for key, port in ports.items() if port.graph_name in wanted}

    def _up_to(self, reads: list[str]) -> list[Step]:
        """The steps that make these tensors. Triton refuses an ensemble with one that nothing reads."""
        manifest, tail = self._build.manifest, self._tail
        taken, made = (
            {port.graph_name: port for port in each} for each in (manifest.device_inputs, manifest.device_outputs)
        )
        engine = self._name, self._wired(taken), self._wired(made, [*reads, *(port.graph_name for port in tail.inputs)])
        after = f"{self._name}_tail", self._wired(_by_name(tail.inputs)), self._wired(_by_name(tail.outputs), reads)
        return [engine, after] if tail.outputs else [engine]

    def _for_tensors(self) -> None:
        """A client sends frames, so results are in a frame's own pixels."""
        manifest = self._build.manifest
        own = dict.fromkeys(each for port in manifest.outputs for each in (port.graph_name, *port.lengths.values()))
        reads = [*own, *self._decoded]
        public: dict[str, Port] = {}
        for port in (*manifest.outputs, *([RESULTS] if manifest.task else [])):
            name = port.name
            while name in self._given or name in public:  # no tensor may have two origins
                name = f"_{name}"
            public[name] = port
        inputs, outputs = _numbered("input", map(self._ports.__getitem__, reads)), _numbered("output", public.values())
        width, height = frame_size(manifest.inputs) or (1, 1)
        frame = ImageContract(color="rgb", layout="nchw", width=width, height=height)
        self._in_python("decode", inputs, outputs, reads=reads, frame=frame.model_dump())
        last = f"{self._name}_decode", self._wired(inputs), dict(zip(outputs, public, strict=True))
        steps = [*self._up_to(reads), last]
        needed = {key: port for key, port in self._given.items() if any(key in step[1].values() for step in steps)}
        self._config("ensemble", 'platform: "ensemble"', needed, public, triton_config.scheduling(steps))

    def _for_pictures(self) -> None:
        (name, frames), pictures, results = *self._given.items(), _by_name([PICTURES]), _by_name([RESULTS])
        self._inner[name] = "edgedeploy/frames"
        batch = {"rows": least_rows(frames), "batch_size": frames_in_a_run(self._build)}
        self._in_python("fit", pictures, {"frames": frames, "sizes": _SIZES}, **batch)
        inputs = _numbered("input", map(self._ports.__getitem__, self._decoded))
        self._in_python("results", inputs | {"sizes": _SIZES}, results, reads=self._decoded)
        steps = [
            (f"{self._name}_fit", {PICTURES.name: PICTURES.name}, {"frames": self._inner[name], "sizes": _SIZES.name}),
            *self._up_to(self._decoded),
            (f"{self._name}_results", self._wired(inputs) | {"sizes": _SIZES.name}, {RESULTS.name: RESULTS.name}),
        ]
        self._config("pictures", 'platform: "ensemble"', pictures, results, triton_config.scheduling(steps))

    def write(self) -> None:
        if self._tail.outputs:
            self._config(
                "tail", 'backend: "onnxruntime"', _by_name(self._tail.inputs), _by_name(self._tail.outputs), _ON_THE_CPU
            )
        self._for_tensors()
        if "pictures" in self._folders:
            self._for_pictures()
