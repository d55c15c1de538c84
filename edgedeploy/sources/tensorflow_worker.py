"""Imports TensorFlow models and runs them. The last model stays loaded, for the call that follows."""

from __future__ import annotations

import gc
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np

# This file and those beside it form a package of their own in the worker.
__package__ = __name__
__path__ = [os.path.dirname(__file__)]

gc.disable()  # importing TensorFlow makes a million objects, and none is garbage
sys.modules["keras"] = None  # type: ignore[assignment]  # TensorFlow would import it, which only Keras files need
import tensorflow  # noqa: E402

del sys.modules["keras"]

from .refusal import Refusal, answers, cause  # noqa: E402
from .tf import convert, input_cuts, registry, saved_model  # noqa: E402
from .tf.models import Model  # noqa: E402

gc.freeze()
gc.enable()
tensorflow.config.experimental.enable_tensor_float_32_execution(False)

_loaded: dict[str, Model] = {}


class _NeedsReference(Exception):
    """An op has no kernel here, and the caller must compute it."""


def _load(source: dict[str, Any]) -> Model:
    key, path = repr(source), Path(source["path"])
    if key not in _loaded:
        _loaded.clear()
        registry.load_libraries(source["op_libraries"])
        if source["kind"] == "keras":
            from .tf.keras_model import KerasModel

            _loaded[key] = KerasModel(path, source["modules"], allow_code=source["allow_code"])
        elif source["kind"] == "frozen":
            _loaded[key] = saved_model.load_frozen(path)
        else:
            _loaded[key] = saved_model.SavedModel(path, source["signature"])
    return _loaded[key]


@answers
def import_model(
    source: dict[str, Any], outputs: list[str] | None, frozen: dict[str, Any], ranks: dict[str, int], folder: str
) -> dict[str, Any]:
    model = _load(source)
    return convert.convert(model, model.cut(outputs, [*frozen, *ranks]), frozen, ranks, Path(folder))


@answers
def reference(
    source: dict[str, Any], outputs: list[str] | None, feeds: list[dict[str, str]], folder: str
) -> dict[str, Any]:
    """Tensors are paths of .npy files. For an op with no kernel it returns `needs`, and is then called again."""
    model = _load(source)
    computed = 0

    def save(name: str, array: Any) -> str:
        np.save(Path(folder, name), array, allow_pickle=False)
        return str(Path(folder, name))

    def compute(node: Any, arrays: list[Any]) -> list[Any]:
        nonlocal computed
        computed += 1
        results = [Path(folder, f"op{computed}-{index}.npy") for index in range(len(node.outputs))]
        if not results[0].exists():
            inputs = [save(f"operand{index}.npy", array) for index, array in enumerate(arrays)]
            attrs = registry.attributes(node)
            raise _NeedsReference(
                {"op": node.type, "attrs": attrs, "inputs": inputs, "outputs": list(map(str, results))}
            )
        return [np.load(path) for path in results]

    try:
        run = model.runner(outputs, list(feeds[0]) if feeds else [], compute)
        results = [run({name: np.load(path) for name, path in feed.items()}) for feed in feeds]
    except _NeedsReference as needs:
        return {"needs": needs.args[0]}
    except (tensorflow.errors.OpError, ValueError, TypeError) as error:
        hint = "check that the samples and the input shapes suit the model"
        raise Refusal("no-reference", f"TensorFlow cannot run the source on a sample: {cause(error)}", hint) from error
    files = [
        {name: save(f"result{row}-{index}.npy", array) for index, (name, array) in enumerate(result.items())}
        for row, result in enumerate(results)
    ]
    return {"runtime": model.runtime, "outputs": files}


@answers
def cut_inputs(path: str, shapes: dict[str, Any], outputs: list[str] | None, target: str) -> dict[str, Any]:
    graph, results = saved_model.load_frozen(Path(path)).find(outputs)
    graph, names = input_cuts.with_inputs(graph, shapes, results.values())
    if names:
        Path(target).write_bytes(graph.SerializeToString())
    return {"names": names}


@answers
def describe_ops(op_libraries: list[str], names: list[str]) -> dict[str, Any]:
    """The registrations of these ops, or with no names, of all that the libraries hold."""
    from tensorflow.python.framework import op_def_registry

    registry.load_libraries(op_libraries)
    for name in names:
        if op_def_registry.get(name) is None:
            near = (name, registry.library_ops) if registry.library_ops else None
            hint = "name the library that registers it with --library"
            raise Refusal("unknown-op", f"no op '{name}' is registered", hint, usage=True, near=near)
    return {"ops": [registry.describe(op_def_registry.get(name)) for name in names or registry.library_ops]}
