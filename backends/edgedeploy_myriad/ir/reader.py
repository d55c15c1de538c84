"""What the core asks of a format: see `Reader` in edgedeploy/sources/values.py."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from edgedeploy.sources.runtimes import ask, loaded, saved
from edgedeploy.sources.values import Imported, Located, Reference, Request
from edgedeploy.support import extras
from edgedeploy.support.errors import MissingError
from edgedeploy.support.workers import Worker
from edgedeploy_myriad.compiling import toolchain

if TYPE_CHECKING:
    from edgedeploy.graph import Tensors

_SCRIPT = Path(__file__).with_name("runtime_worker.py")
PINNED_OPSET = 8  # the newest whose layers OpenVINO 2022.1 has


def tool_versions(located: Located) -> dict[str, str]:
    from edgedeploy.pipeline.plan import code_version

    runtime = extras.version("openvino") or toolchain.VERSION
    return {"openvino runtime": runtime, "edgedeploy_myriad": code_version("edgedeploy_myriad")}


def _runtime() -> Worker:
    """The user's own OpenVINO, which may know newer layers, or else the pinned one."""
    if extras.version("openvino") or toolchain.unsupported_host():
        extras.require("openvino", "openvino", "verifying an OpenVINO IR on this machine")
        return Worker("OpenVINO", _SCRIPT)
    return toolchain.worker(_SCRIPT)


def warm(located: Located) -> None:
    _runtime().warm()


@contextlib.contextmanager
def _as_ir(located: Located) -> Iterator[tuple[Path, Path, Path]]:
    """The XML file, the weights, and a folder to work in."""
    assert located.weights
    with tempfile.TemporaryDirectory(prefix="edgedeploy-") as folder:
        if located.kind == "caffe":
            from edgedeploy_myriad.ir import caffe

            xml = caffe.convert(located.path, located.weights, Path(folder))
            yield xml, xml.with_suffix(".bin"), Path(folder)
        else:
            yield located.path, located.weights, Path(folder)


def import_model(located: Located, request: Request, folder: Path) -> Imported:
    from edgedeploy.graph.plain import save_plain
    from edgedeploy_myriad.ir.convert import as_graph
    from edgedeploy_myriad.ir.network import read_network

    with _as_ir(located) as (xml, weights, _):
        network = read_network(xml)
        graph = as_graph(network, weights, request.outputs, request.shapes)
    folder.mkdir(parents=True, exist_ok=True)
    save_plain(graph, folder / "model.onnx")
    notes = ["Caffe itself is not run: the reference is OpenVINO, on Model Optimizer's IR"] * (located.kind == "caffe")
    return Imported("model.onnx", tuple(graph.outputs), (*located.notes, *notes), bool(network.of_kind("FakeQuantize")))


def reference_outputs(located: Located, request: Request, feeds: Sequence[Tensors]) -> Reference:
    from edgedeploy_myriad.ir.convert import chosen_outputs
    from edgedeploy_myriad.ir.network import read_network
    from edgedeploy_myriad.ir.twin import opset_needed, write_twin

    with _as_ir(located) as (xml, weights, folder):
        network = read_network(xml)
        newest = next(
            (each for each in network.layers.values() if opset_needed(each.element, each.opset) > PINNED_OPSET), None
        )
        if newest and not extras.version("openvino"):
            message = (
                f"node '{newest.name}' ({newest.kind}) is of opset {newest.opset}, which OpenVINO 2022.1 cannot run"
            )
            raise MissingError("missing-package", message, f"run: {extras.install_command('openvino')}")
        wanted, fed = chosen_outputs(network, request.outputs), {name: network.inputs[name].id for name in feeds[0]}
        places = list(dict.fromkeys(wanted.values()))
        order = write_twin(network, places, fed.values(), folder / "twin.xml")
        answer = ask(
            _runtime(),
            "reference",
            xml=folder / "twin.xml",
            weights=weights,
            inputs={name: order.index(number) for name, number in fed.items()},
            outputs={name: places.index(place) for name, place in wanted.items()},
            feeds=saved(feeds, folder),
            folder=folder,
        )
        return Reference(answer["runtime"], loaded(answer["outputs"]))
