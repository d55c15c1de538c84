"""Loads frozen graphs and SavedModels.

A SavedModel is read as a graph, whichever TensorFlow wrote it. Rebuilding its Python objects, as tf.saved_model.load
does, is slow, and fails for those that Keras 2 saved with an optimiser.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any

import tensorflow as tf
from google.protobuf import message, text_format
from tensorflow.core.protobuf import saved_model_pb2

from ..refusal import Refusal, cause
from .graphs import VARIABLES
from .models import GraphModel

_AGAIN = "download, copy or export the model again"
_HOW_TO_SAVE = """save it with a signature that takes tensors, not Python lists or numbers:

      spec = tf.TensorSpec([8], tf.float32, name="x")  # the shape, type and name of your input
      signature = tf.function(model.__call__).get_concrete_function(spec)
      tf.saved_model.save(model, "saved_model", signatures=signature)"""


def _parse(path: Path, proto: Any) -> Any:
    try:
        if path.suffix == ".pbtxt":
            return text_format.Parse(path.read_text(errors="replace"), proto)
        proto.ParseFromString(path.read_bytes())
    except (message.DecodeError, text_format.ParseError):
        fault = f"{path.name} is truncated or damaged: it does not parse"
        raise Refusal("damaged-model", fault, _AGAIN, usage=True) from None
    return proto


def load_frozen(path: Path) -> GraphModel:
    graph = _parse(path, tf.compat.v1.GraphDef())
    names = {node.name for node in graph.node}
    for node in graph.node:
        for name in node.input:
            if name.lstrip("^").partition(":")[0] not in names:
                fault = f"{path.name} is truncated or damaged: '{node.name}' reads '{name}', which it does not hold"
                raise Refusal("damaged-model", fault, _AGAIN, usage=True)
    return GraphModel(graph)


class SavedModel(GraphModel):
    def __init__(self, folder: Path, signature: str | None) -> None:
        binary = folder / "saved_model.pb"
        graphs = _parse(binary if binary.exists() else folder / "saved_model.pbtxt", saved_model_pb2.SavedModel())
        # The graph tagged only `serve` is for inference on any device.
        meta = min(graphs.meta_graphs, key=lambda m: ("serve" not in m.meta_info_def.tags, len(m.meta_info_def.tags)))
        chosen = meta.signature_def[self._choose(meta, signature, folder.name)]
        super().__init__(meta.graph_def, _ports(chosen.inputs), _ports(chosen.outputs))
        self._folder = folder
        self._saver = meta.saver_def if any(node.op in VARIABLES for node in meta.graph_def.node) else None

    def _choose(self, meta: Any, wanted: str | None, name: str) -> str:
        keys = sorted(key for key in meta.signature_def if not key.startswith("__"))
        if not keys:
            raise Refusal("no-signature", f"the SavedModel '{name}' has no signature, and so no inputs", _HOW_TO_SAVE)
        if wanted is not None and wanted not in keys:
            fault = f"the SavedModel has no signature '{wanted}'"
            raise Refusal("unknown-signature", fault, usage=True, near=(wanted, keys))
        key = wanted or next((key for key in ("serving_default", "serve") if key in keys), keys[0])
        if wanted is None and len(keys) > 1:
            if key not in ("serving_default", "serve"):
                fault = f"the SavedModel has several signatures and no default: {', '.join(keys)}"
                raise Refusal("several-signatures", fault, f"choose one: --set source.signature={key}", usage=True)
            if others := [each for each in keys if each not in (key, "serve")]:
                self.notes = (f"signature '{key}' was converted; source.signature can choose {', '.join(others)}",)
        if not meta.signature_def[key].inputs:
            fault = f"signature '{key}' has no inputs, so the model would be a constant"
            raise Refusal("no-signature", fault, _HOW_TO_SAVE)
        return key

    def roots(self) -> list[str]:
        return [self._saver.restore_op_name, self._saver.filename_tensor_name] if self._saver else []

    def restore(self, session: Any) -> None:
        if not self._saver or not self._saver.restore_op_name:
            return
        try:
            prefix = str(self._folder / "variables" / "variables")
            session.run(self._saver.restore_op_name, {self._saver.filename_tensor_name: prefix})
        except tf.errors.OpError as error:
            there = (self._folder / "variables" / "variables.index").exists()
            raise Refusal(
                "missing-weights",
                f"the weights of the SavedModel '{self._folder.name}' are "
                + (f"damaged or incomplete: {cause(error)}" if there else "missing: it has no variables/ files"),
                "copy the whole folder, with variables/ beside saved_model.pb",
                usage=True,
            ) from None


def _ports(infos: Any) -> dict[str, str]:
    for key, info in infos.items():
        if not info.name:
            fault = f"'{key}' is a sparse or ragged tensor, and devices take only dense ones"
            raise Refusal("unsupported-structure", fault, "export a signature of dense tensors")
    return {key: infos[key].name for key in sorted(infos)}
