"""Loads .h5 and .keras files, each in the Keras generation that wrote it.

Keras 3 rejects many Keras 2 models, and computes others differently: its hard_sigmoid has another slope.
"""

from __future__ import annotations

import contextlib
import importlib
import json
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import tensorflow as tf

from ..refusal import Refusal, cause
from ..user_modules import load_module
from . import graphs, registry
from .models import Compute, Cut, Model, Tensors

_EXPORT = 'export it where its code is, with model.export("saved_model"), and give that folder'
_OPERATIONS = ("numpy", "nn", "core", "math", "image", "linalg")  # the modules under keras.src.ops


def _stored(path: Path) -> tuple[str, Any, str]:
    """The version of Keras that wrote a file, the model's configuration, and the extension that the format needs."""
    try:
        if path.is_dir() or zipfile.is_zipfile(path):
            root: Any = path if path.is_dir() else zipfile.Path(path)
            version = json.loads((root / "metadata.json").read_text())["keras_version"]
            return version, json.loads((root / "config.json").read_text()), "" if path.is_dir() else ".keras"
        import h5py

        with h5py.File(path, "r") as file:
            version = file.attrs.get("keras_version", "2")
            return (
                version.decode() if isinstance(version, bytes) else version,
                json.loads(file.attrs["model_config"]),
                ".h5",
            )
    except (OSError, KeyError, ValueError, zipfile.BadZipFile) as error:
        fault = f"{path.name} is truncated or damaged: {cause(error)}"
        raise Refusal("damaged-model", fault, "download, copy or save the model again", usage=True) from None


def _mappings(config: Any) -> Iterator[dict[str, Any]]:
    pending = [config]
    while pending:
        item = pending.pop()
        if isinstance(item, dict):
            yield item
            pending += item.values()
        elif isinstance(item, list):
            pending += item


def _refuse_code(config: Any, name: str) -> None:
    """Keras's own safe mode does not cover every format."""
    for item in _mappings(config):
        kind, settings = item.get("class_name"), item.get("config")
        label = settings.get("name", kind) if isinstance(settings, dict) else kind
        module = item.get("module") or "keras"
        foreign = str(module).split(".")[0] not in ("keras", "tf_keras", "builtins") and not item.get("registered_name")
        if kind in ("Lambda", "__lambda__", "TFSMLayer", "TorchModuleWrapper") or (foreign and kind == "function"):
            raise Refusal(
                "code-in-model",
                f"{name} holds the {kind.strip('_').replace('lambda', 'Lambda')} layer '{label}', which would run "
                "Python code from the file",
                "if you trust the file, pass --set source.allow_code=true, or set source.allow_code in the recipe",
                usage=True,
            )


def _mark_operations(config: Any) -> bool:
    """Keras 3 writes `x / 127.5` into an .h5 file as an operation, and would read it as a layer, or not at all."""
    modules = [importlib.import_module(f"keras.src.ops.{name}") for name in _OPERATIONS]
    entries = [item for item in _mappings(config) if "inbound_nodes" in item and "trainable" not in item["config"]]
    for entry in entries:
        if module := next(
            (each for each in modules if isinstance(getattr(each, entry["class_name"], None), type)), None
        ):
            entry |= {"module": module.__name__, "registered_name": entry["class_name"]}
    return any("registered_name" in entry for entry in entries)


def _with_operations(config: Any, weights: Path, own: dict[str, Any], allow_code: bool) -> Any:
    """As Keras loads an .h5 file, but from the marked configuration."""
    from keras.src.legacy.saving import saving_options, saving_utils
    from keras.src.saving.serialization_lib import SafeModeScope

    with SafeModeScope(not allow_code), saving_options.keras_option_scope(use_legacy_config=True):
        model = saving_utils.model_from_config(config, own)
    model.load_weights(weights)
    return model


@contextlib.contextmanager
def _as_tf_keras(keras: Any) -> Iterator[None]:
    """The user's layers must derive from the Keras that wrote the model, by whichever name they import it."""
    parts = {"": keras} | {f".{name}": part for name, part in vars(keras).items() if isinstance(part, ModuleType)}
    aliases = {name + suffix: part for name in ("keras", "tensorflow.keras") for suffix, part in parts.items()}
    before = {name: sys.modules[name] for name in aliases if name in sys.modules}
    sys.modules.update(aliases)
    tf.keras = keras
    try:
        yield
    finally:
        for name in aliases:
            del sys.modules[name]
        sys.modules.update(before)


def _own_objects(files: Sequence[str]) -> dict[str, Any]:
    """The classes and functions that the user's files define or import, by name."""
    found: dict[str, Any] = {}
    for file in files:
        try:
            found |= vars(load_module(file))
        except Exception as error:
            fault = f"{file} does not run: {type(error).__name__}: {cause(error)}"
            raise Refusal("bad-module", fault, "fix it, or remove it from source.modules", usage=True) from error
    return {name: item for name, item in found.items() if callable(item)}


class KerasModel(Model):
    def __init__(self, path: Path, modules: Sequence[str], *, allow_code: bool) -> None:
        version, config, suffix = _stored(path)
        if not allow_code:
            _refuse_code(config, path.name)
        self._keras = importlib.import_module("keras" if version.startswith("3") else "tf_keras")
        self.runtime = f"Keras {self._keras.__version__} on {Model.runtime}"
        with tempfile.TemporaryDirectory() as scratch:
            named = path
            if suffix and path.suffix != suffix:  # Keras goes by the extension
                named = Path(shutil.copyfile(path, Path(scratch, f"model{suffix}")))
            with _as_tf_keras(self._keras):
                own = _own_objects(modules)
            try:
                if suffix == ".h5" and version.startswith("3") and _mark_operations(config):
                    self._model = _with_operations(config, named, own, allow_code)
                else:
                    self._model = self._keras.models.load_model(named, own, compile=False, safe_mode=not allow_code)
            except Exception as error:  # layers raise what they like
                reason = next(reversed(str(error).split("Exception encountered: "))).strip().split(". ")[0][:300]
                fault = f"Keras {self._keras.__version__} cannot load {path.name}: {reason}"
                hint = f"name the Python file that defines its layers in the recipe's source.modules; or {_EXPORT}"
                raise Refusal("keras-load", fault, hint) from error
        try:
            ports = list(self._model.inputs)
        except (AttributeError, TypeError, ValueError):
            raise Refusal("no-signature", f"{path.name} does not record the shapes of its inputs", _EXPORT) from None
        self._ports = {_layer_name(port): port for port in ports}
        self._functions: dict[tuple[str, ...] | None, Any] = {}
        self._values: Tensors = {}

    def _results(self, outputs: Sequence[str] | None) -> dict[str, Any]:
        model = self._model
        keyed = getattr(model, "_outputs_struct", getattr(model, "_nested_outputs", None))
        ends: dict[str, Any] = {}
        if isinstance(keyed, dict) and not any(map(tf.nest.is_nested, keyed.values())):
            ends = dict(keyed)
        else:
            for port in model.outputs:
                name = _layer_name(port)
                ends[next(each for i in range(len(ends) + 1) if (each := f"{name}_{i}" if i else name) not in ends)] = (
                    port
                )
        if outputs is None:
            return ends
        layers = {layer.name: layer for layer in model.layers}
        for name in outputs:
            if name not in ends and name not in layers:
                near = name, [*ends, *layers]
                raise Refusal("unknown-output", f"the model has no output or layer '{name}'", usage=True, near=near)
        return {name: ends[name] if name in ends else _last_output(layers[name]) for name in outputs}

    def _function(self, outputs: Sequence[str] | None) -> tuple[Any, list[str]]:
        key = None if outputs is None else tuple(outputs)
        if key not in self._functions:
            results = self._results(outputs)
            ports = list(self._ports.values())
            specs = [tf.TensorSpec(port.shape, port.dtype) for port in ports]
            try:
                part = self._keras.Model(ports, list(results.values()))
                call = tf.function(lambda *x: tf.nest.flatten(part(list(x), training=False)), autograph=False)
                self._functions[key] = call.get_concrete_function(*specs), list(results)
            except Exception as error:
                raise Refusal("keras-load", f"the Keras model cannot be traced: {cause(error)}", _EXPORT) from error
        return self._functions[key]

    def cut(self, outputs: Sequence[str] | None, named: Collection[str]) -> Cut:
        function, names = self._function(outputs)
        graph = function.graph.as_graph_def(add_shapes=True)
        nodes = {node.name: node for node in graph.node}
        variables = {id(variable.handle): variable for variable in function.variables}
        for outer, inner in function.graph.captures:
            node = nodes[inner.op.name]
            if id(outer) in variables:
                value = self._values[node.name] = np.asarray(variables[id(outer)].numpy())
                graphs.become_placeholder(node, value.dtype, value.shape)
                node.op = "VarHandleOp"
            elif outer.dtype != tf.resource:
                graphs.become_constant(node, outer.numpy())
        inputs = {name: port.name for name, port in zip(self._ports, function.inputs, strict=False)}
        results = {name: port.name for name, port in zip(names, function.outputs, strict=True)}
        graph = graphs.pruned(graph, [*inputs.values(), *results.values()])
        registry.check_ops(graph)
        return Cut(graph, inputs, results)

    def variables(self, names: list[str]) -> Tensors:
        values, self._values = self._values, {}
        return {name: values[name] for name in names}

    def runner(
        self, outputs: Sequence[str] | None, named: Collection[str], compute: Compute
    ) -> Callable[[Tensors], Tensors]:
        function, names = self._function(outputs)
        registry.check_ops(function.graph.as_graph_def())

        def run(feed: Tensors) -> Tensors:
            results = function(*(tf.constant(feed[name], port.dtype) for name, port in self._ports.items()))
            return {name: result.numpy() for name, result in zip(names, results, strict=True)}

        return run


def _layer_name(port: Any) -> str:
    return port._keras_history[0].name


def _last_output(layer: Any) -> Any:
    """A layer of a Sequential model may have been called more than once while the model was rebuilt."""
    return tf.nest.flatten(layer._inbound_nodes[-1].outputs)[0]
