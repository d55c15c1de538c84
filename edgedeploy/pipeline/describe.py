"""A model's inputs, outputs and operators, as it states them."""

from __future__ import annotations

import contextlib
import math
import os
from collections import Counter
from collections.abc import Sequence
from typing import Any

import onnx

from edgedeploy.custom import load_custom_ops
from edgedeploy.graph import Value
from edgedeploy.graph.load import declared_inputs, load
from edgedeploy.graph.onnx_file import read_model
from edgedeploy.graph.schemas import numpy_type
from edgedeploy.graph.trace import model_opset
from edgedeploy.passes.normalise.opsets import all_nodes
from edgedeploy.pipeline.runner import run
from edgedeploy.pipeline.session import Session
from edgedeploy.pipeline.steps.recognise import Questions
from edgedeploy.pipeline.targets import registry
from edgedeploy.pipeline.targets.recipes import Recipe, load_recipe
from edgedeploy.recipe.schema import Source
from edgedeploy.recognition.metadata import Keys
from edgedeploy.support.errors import ModelError, UsageError
from edgedeploy.support.progress import logger


def _output(port: onnx.ValueInfoProto) -> dict[str, Any]:
    tensor = port.type.tensor_type
    shape = [
        dim.dim_value or ("?" if dim.dim_param[:5] in ("", "unk__") else dim.dim_param) for dim in tensor.shape.dim
    ]
    dtype = numpy_type(tensor.elem_type).name if tensor.elem_type else "unknown"
    return {"name": port.name, "dtype": dtype, "shape": shape if tensor.HasField("shape") else None}


def _port(name: str, value: Value) -> dict[str, Any]:
    shape = None if value.known_dims is None else [dim if isinstance(dim, int) else str(dim) for dim in value.dims]
    return {"name": name, "dtype": value.dtype.name, "shape": shape}


def _recipe(source: Source | str | os.PathLike[str], inputs: Sequence[str], **more: Any) -> Recipe:
    """`inputs` are --input flags, without which some PyTorch models cannot be read."""
    if not isinstance(source, Source):
        return load_recipe(os.fspath(source), inputs=inputs)
    own = source.model_dump(mode="json", exclude={"path"}, exclude_defaults=True)
    return load_recipe(source.path, inputs=inputs, sets={f"source.{key}": value for key, value in own.items()} | more)


def source_of(model: str, sets: Sequence[str]) -> Source:
    """With the keys that these --set flags give it."""
    if other := next((text for text in sets if not text.startswith("source.")), None):
        raise UsageError("bad-flag", f"--set {other} does not say how to read the model", "set only source.KEY here")
    return load_recipe(model, sets=sets).resolve(registry.backend_names()[0]).settings.source


def recognised(source: Source, inputs: Sequence[str] = (), preset: str | None = None) -> tuple[Keys, Sequence[str]]:
    """What `auto` assumes for any target, and the presets that may say more. Where it would ask, the keys end there."""
    recipe = _recipe(source, inputs, auto=True, preset=preset)
    with Session() as session:
        try:
            found = run(session.plan(recipe, registry.backend_names()[0]), session, "recognise")["recognise"]
        except Questions as asked:
            found = asked.recognised
        except ModelError as error:
            if preset:
                raise
            logger.warning("warning: the model was not recognised: %s", error.message)
            return {}, ()
    return dict(found.keys), found.presets


def describe_model(source: Source | str | os.PathLike[str], inputs: Sequence[str] = ()) -> dict[str, Any]:
    """Takes a model or a recipe. An open axis is a string, and the shape of a tensor of unknown rank is None."""
    return _described(_recipe(source, inputs), with_shapes=bool(inputs))


def describe_models(source: str, inputs: Sequence[str], sets: Sequence[str]) -> dict[str, dict[str, Any]]:
    """Of a recipe of several. Empty for any other source."""
    models = load_recipe(source).models and load_recipe(source, inputs=inputs, sets=sets).models
    return {name: _described(each, with_shapes=False) for name, each in models.items()}


def _described(recipe: Recipe, *, with_shapes: bool) -> dict[str, Any]:
    with Session() as session:
        plan = session.plan(recipe, registry.backend_names()[0])
        found = run(plan, session, "import")["import"]
        model, weights = read_model(found.path)
        outputs = [_output(port) for port in model.graph.output]
        if any(port["shape"] is None for port in outputs):
            with contextlib.suppress(ModelError):  # a model that cannot be built can still be described
                traced = load(found.path, load_custom_ops(plan.recipe.settings.custom_ops)).outputs
                outputs = [_port(name, value) for name, value in traced.items()]
    asked = plan.recipe.settings.model_dump(mode="json")["inputs"] if with_shapes else {}
    shapes = {name: {"shape": each["shape"]} for name, each in asked.items() if each["shape"]}
    stored = {t.name: math.prod(t.dims) for t in model.graph.initializer} | {n: a.size for n, a in weights.items()}
    return {
        "kind": plan.source.kind,
        "opset": model_opset(model),
        "inputs": [
            _port(name, value) | shapes.get(name, {}) for name, value in declared_inputs(model, weights).items()
        ],
        "outputs": outputs,
        "operators": dict(Counter(node.op_type for node in all_nodes(model.graph)).most_common()),
        "weights": sum(stored.values()),
        "notes": list(found.imported.notes),
    }
