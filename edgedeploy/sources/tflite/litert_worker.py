"""Runs a TFLite model in LiteRT."""

from __future__ import annotations

import struct
from pathlib import Path
from typing import Any

import ai_edge_litert
import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType


def _cut(model: bytes, tensors: list[int], slots: list[int], operators: list[int]) -> bytes:
    """With these outputs, and only these operators, since LiteRT prepares even those that nothing needs.

    Offsets in a flatbuffer point forwards. So the new list of outputs goes at the end, and the list of operators is
    shortened where it lies.
    """
    data = bytearray(model) + bytes(-len(model) % 4)
    outputs_slot, operators_slot = slots
    struct.pack_into("<I", data, outputs_slot, len(data) - outputs_slot)
    start = operators_slot + struct.unpack_from("<I", data, operators_slot)[0]
    offsets = [
        struct.unpack_from("<I", data, start + 4 + 4 * old)[0] + 4 * (old - new) for new, old in enumerate(operators)
    ]
    struct.pack_into(f"<I{len(offsets)}I", data, start, len(offsets), *offsets)
    return bytes(data + struct.pack(f"<I{len(tensors)}i", len(tensors), *tensors))


def _run(interpreter: Any, subgraph: int, feed: dict[int, Any], outputs: dict[str, int]) -> dict[str, Any]:
    # The public methods reach only the first subgraph, or only a signature's own outputs.
    native = interpreter._interpreter
    details = {index: interpreter._get_tensor_details(index, subgraph) for index in feed}
    for index, array in feed.items():
        if tuple(details[index]["shape"]) != array.shape:
            native.ResizeInputTensor(index, np.array(array.shape, "int32"), False, subgraph)
    native.AllocateTensors(subgraph)
    interpreter.reset_all_variables()
    for index, array in feed.items():
        native.SetTensor(index, array.astype(details[index]["dtype"]), subgraph)
    native.Invoke(subgraph)
    return {name: np.array(native.GetTensor(index, subgraph)) for name, index in outputs.items()}


def reference(
    path: str,
    subgraph: int,
    inputs: dict[str, int],
    outputs: dict[str, int],
    cut: dict[str, list[int]] | None,
    feeds: list[dict[str, str]],
    folder: str,
) -> dict[str, Any]:
    model = Path(path).read_bytes()
    if cut:
        model = _cut(model, sorted(set(outputs.values())), **cut)
    arrays = [{index: np.load(feed[name]) for name, index in inputs.items() if name in feed} for feed in feeds]
    failures = []
    # Only the default delegate has MediaPipe's operators, and only the plain kernels take every shape.
    for resolver in (OpResolverType.AUTO, OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES):
        try:
            interpreter = Interpreter(model_content=model, experimental_op_resolver_type=resolver)
            results = [_run(interpreter, subgraph, feed, outputs) for feed in arrays]
            break
        except (RuntimeError, ValueError) as error:
            failures.append(" ".join(str(error).split())[:400])
    else:
        message = f"LiteRT cannot run the source, so there is nothing to verify against: {failures[0]}"
        hint = "check that the input shapes suit the model, or convert from the TensorFlow model"
        return {"refusal": {"code": "no-reference", "message": message, "hint": hint}}
    files: list[dict[str, str]] = [{} for _ in results]
    for row, result in enumerate(results):
        for index, (name, array) in enumerate(result.items()):
            files[row][name] = str(Path(folder, f"result{row}-{index}.npy"))
            np.save(files[row][name], array, allow_pickle=False)
    return {"runtime": f"LiteRT {ai_edge_litert.__version__}", "outputs": files}
