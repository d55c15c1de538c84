"""The sources of TensorFlow's family, and the workers that hold their runtimes."""

from __future__ import annotations

import shlex
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from edgedeploy.sources.locating.identity import fingerprint
from edgedeploy.sources.locating.locate import TITLES
from edgedeploy.sources.runtimes import ask, loaded, saved
from edgedeploy.sources.values import Imported, Located, Reference, Request
from edgedeploy.support import extras
from edgedeploy.support.errors import ModelError, cut_hint
from edgedeploy.support.hashing import file_hash
from edgedeploy.support.workers import Worker

if TYPE_CHECKING:
    from edgedeploy.graph.core import Tensors

_HERE = Path(__file__).parent


def tensorflow(op_libraries: Sequence[Path], purpose: str) -> Worker:
    for module in ("tensorflow", "tf2onnx"):
        extras.require(module, "tensorflow", purpose)
    env = {"TF_CPP_MIN_LOG_LEVEL": "2", "KERAS_BACKEND": "tensorflow", "TF_USE_LEGACY_KERAS": "0"}
    if op_libraries:  # a library cannot be unloaded, so each set of them has processes of its own
        env["EDGEDEPLOY_OP_LIBRARIES"] = " ".join(f"{library}={file_hash(library)}" for library in op_libraries)
    else:
        env["CUDA_VISIBLE_DEVICES"] = ""
    return Worker("TensorFlow", _HERE / "tensorflow_worker.py", env=tuple(env.items()))


def worker(located: Located) -> Worker:
    purpose = f"reading {TITLES[located.kind]}"
    if located.kind == "keras":
        extras.require("tf_keras", "tensorflow", purpose)
    if located.kind != "tflite":
        return tensorflow(located.source.op_libraries, purpose)
    extras.require("ai_edge_litert", "tensorflow", purpose)
    return Worker("LiteRT", _HERE / "tflite" / "litert_worker.py")


def tool_versions(located: Located) -> dict[str, str]:
    tools = ["tensorflow", "tf2onnx", "ai-edge-litert" if located.kind == "tflite" else "keras"]
    return {tool: version for tool in tools if (version := extras.version(tool))}


def warm(located: Located) -> None:
    worker(located).warm()


def _source(located: Located) -> dict[str, Any]:
    source = located.source
    return {
        "kind": located.kind,
        "path": located.path,
        "content": fingerprint(located),
        "signature": source.signature,
        "op_libraries": source.op_libraries,
        "allow_code": source.allow_code,
        "modules": source.modules,
    }


def import_model(located: Located, request: Request, folder: Path) -> Imported:
    import numpy as np

    from edgedeploy.sources.emit import MODEL

    runtime = worker(located)
    folder.mkdir(parents=True, exist_ok=True)
    if located.kind == "tflite":
        from edgedeploy.sources.tflite.convert import convert

        answer = convert(located, request, folder)
    else:
        frozen = {name: np.asarray(value).tolist() for name, value in request.frozen.items()}
        wanted = {"outputs": request.outputs, "frozen": frozen, "ranks": dict(request.ranks)}
        answer = ask(runtime, "import_model", source=_source(located), folder=folder, **wanted)
    _require_definitions(answer["foreign"], located, request)
    notes = (*located.notes, *answer["notes"])
    return Imported(MODEL, tuple(answer["outputs"]), notes, answer["quantised"], answer.get("state", {}))


def cut_inputs(
    located: Located, shapes: Mapping[str, Sequence[int] | None], outputs: Sequence[str] | None, target: Path
) -> dict[str, str]:
    """Gives a name to each of these inputs that lies inside a frozen graph. If any does, `target` is the cut graph."""
    return ask(worker(located), "cut_inputs", path=located.path, shapes=shapes, outputs=outputs, target=target)["names"]


def _require_definitions(foreign: list[dict[str, Any]], located: Located, request: Request) -> None:
    if not foreign:
        return
    from edgedeploy.custom import load_custom_ops

    defined = load_custom_ops(request.custom_ops)
    missing = [each for each in foreign if each["op"] not in defined]
    if not missing:
        return
    listed = ", ".join(f"{each['op']} (node '{each['node']}')" for each in missing)
    libraries = [part for library in located.source.op_libraries for part in ("--library", str(library))]
    scaffold = shlex.join(["edgedeploy", "plugin", "new", *(each["op"] for each in missing), *libraries])
    define = f"run `{scaffold}`, fill in what it writes, and name that in the recipe's `custom_ops:`"
    if all(each["from_library"] for each in missing):
        raise ModelError("undefined-op", f"the model uses custom ops that have no definition: {listed}", define)
    if located.kind == "tflite":
        define = "convert from the TensorFlow model, or define them in a file named in `custom_ops:`"
    before = missing[0].get("before") if len(missing) == 1 else None
    hint = f"{cut_hint(before)}; or {define}"
    raise ModelError("unsupported-op", f"the model uses ops that have no conversion: {listed}", hint)


def reference_outputs(located: Located, request: Request, feeds: Sequence[Tensors]) -> Reference:
    runtime = worker(located)
    with tempfile.TemporaryDirectory(prefix="edgedeploy-") as folder:
        files = saved(feeds, folder)
        if located.kind == "tflite":
            from edgedeploy.sources.tflite.file import reference_job

            job = reference_job(located, request, Path(folder))
        else:
            job = {"source": _source(located), "outputs": request.outputs}
        stood_in = set()
        while needs := (answer := ask(runtime, "reference", feeds=files, folder=folder, **job)).get("needs"):
            _stand_in(needs, located, request)
            stood_in.add(needs["op"])
        outputs = loaded(answer["outputs"])
    if not stood_in:
        return Reference(answer["runtime"], outputs)
    names = ", ".join(sorted(stood_in))
    note = (
        f"the op library has no kernel for {names} that runs on this machine, so verification used the NumPy reference "
        "of the definition; nothing has compared that with the library's own kernel"
    )
    return Reference(f"{answer['runtime']}, with the NumPy reference of {names}", outputs, (note,))


def _stand_in(needs: dict[str, Any], located: Located, request: Request) -> None:
    import numpy as np

    from edgedeploy.custom import load_custom_ops
    from edgedeploy.graph.schemas import plain

    _require_definitions([{"op": needs["op"], "node": needs["op"], "from_library": True}], located, request)
    attrs = {name: plain(value) for name, value in needs["attrs"].items()}
    results = load_custom_ops(request.custom_ops)[needs["op"]].reference(list(map(np.load, needs["inputs"])), attrs)
    for path, result in zip(needs["outputs"], results, strict=True):
        np.save(path, result, allow_pickle=False)
