"""The step `normalise`: from an imported source to the model that a recipe describes."""

from __future__ import annotations

import contextlib
import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path

from edgedeploy import recognition
from edgedeploy.contracts.manifest import State
from edgedeploy.custom import load_custom_ops
from edgedeploy.graph import Graph
from edgedeploy.graph.load import declared_inputs
from edgedeploy.graph.onnx_file import read_model, read_skeleton
from edgedeploy.passes.images.bake import bake_images
from edgedeploy.passes.nms.limits import has_nms, with_limits
from edgedeploy.passes.normalise import names
from edgedeploy.passes.normalise.normalise import normalise
from edgedeploy.pipeline.steps.only import with_only_its_classes
from edgedeploy.pipeline.steps.values import Context, Model, OnnxSource, Recognised
from edgedeploy.pipeline.targets.recipes import Resolved
from edgedeploy.recipe.document import one_line
from edgedeploy.recipe.schema import Input, Settings
from edgedeploy.recognition import ultralytics, yolo_head
from edgedeploy.recognition.labels import is_label_file
from edgedeploy.recognition.metadata import ModelMetadata
from edgedeploy.recognition.plain import STATED_IMAGE
from edgedeploy.samples.wanted import Wanted, wanted_by
from edgedeploy.sources.locating.companions import companion_files
from edgedeploy.sources.values import TENSORFLOW_KINDS
from edgedeploy.support.errors import EdgeDeployError, ModelError
from edgedeploy.support.journal import Journal
from edgedeploy.support.progress import progress


def outputs_of(source: OnnxSource, settings: Settings) -> Sequence[str] | None:
    """In the source's names."""
    if settings.outputs is None:
        return source.imported.outputs if source.imported.model else None
    wanted = [names.source_name(name, settings.rename) for name in settings.outputs]
    if source.imported.model is None:
        return wanted
    carried = [each["output"] for each in source.imported.state.values() if each["output"] in source.imported.outputs]
    wanted += [name for name in carried if name not in wanted]
    has_more = len(source.imported.outputs) > len(wanted)  # auto chooses among them after the import
    return wanted if has_more else source.imported.outputs


def _is_a_yolo(source: OnnxSource, graph: Graph, frame: Wanted) -> bool:
    """By its head, or by its metadata, which a model that is cut before its head still has."""
    if yolo_head.has_grids(graph, (frame.width, frame.height)):
        return True
    operators = {node.op for node in graph.nodes}
    return ultralytics.is_a_yolo(
        {each.key: each.value for each in read_skeleton(source.path)[0].metadata_props}, operators
    )


def model_of(source: OnnxSource, recipe: Resolved, journal: Journal, stand_in: int | None = None) -> Model:
    settings = recipe.settings
    custom_ops = load_custom_ops(settings.custom_ops)
    normalised = normalise(
        *read_model(source.path), outputs_of(source, settings), settings, custom_ops, journal, stand_in
    )
    graph = normalised.graph
    if source.located.kind in TENSORFLOW_KINDS and all(value.const is not None for value in graph.outputs.values()):
        raise _only_constants(source.located.path)
    wanted = {
        names.match(name, graph.inputs) or name: each.image for name, each in settings.inputs.items() if each.image
    }
    for name, image in wanted.items():
        if (
            "resize" not in image.model_fields_set
            and name in graph.inputs
            and _is_a_yolo(source, graph, wanted_by(name, graph.inputs[name], image))
        ):
            keys = {key: value for key, value in ultralytics.LETTERBOX.items() if key not in image.model_fields_set}
            wanted[name] = image.model_copy(update=keys)
            journal.note(f"assumed inputs.{name}.image: {one_line(keys)}, as a YOLO is trained")
    baked, images = bake_images(graph, wanted, recipe.backend.frame, journal) if wanted else (graph, {})
    ours = {old: new for new, old in normalised.source_names.items() if new in graph.inputs or new in graph.outputs}
    state = {
        ours[name]: State(output=ours.get(each["output"]), initial=each["initial"])
        for name, each in source.imported.state.items()
        if name in ours
    }
    if state:
        journal.note(
            f"the model keeps state in {len(state)} of its inputs, as LiteRT would: a `Build` carries it from run to "
            "run until `reset()`, and manifest.json pairs each with its output under `state`"
        )
    model = Model(source, baked, images, normalised, custom_ops, source.imported.quantised, state=state)
    if settings.nms.edits and has_nms(baked):  # otherwise they are for the task's NMS
        return dataclasses.replace(model, graph=with_limits(baked, settings.nms), unedited=baked)
    return model


def normalise_model(context: Context, recognised: Recognised) -> Model:
    source = recognised.source
    for note in source.imported.notes:
        context.journal.note(note)
    if recognised.probed:
        context.journal.extend(recognised.probed[1])
        return with_only_its_classes(recognised.probed[0], context.settings.task, context.journal)
    progress(f"normalising {context.plan.name}")
    try:
        model = model_of(source, context.recipe, context.journal, context.plan.stand_in)
        return with_only_its_classes(model, context.settings.task, context.journal)
    except EdgeDeployError as error:
        if error.code == "dynamic-shape" and (advice := auto_advice(context, source)):
            error.hint = f"{error.hint}; {advice}"
        raise


def _only_constants(path: Path) -> ModelError:
    """An ONNX file may be such by design, as where it computes only with shapes."""
    nearby = sorted(file for folder in (path, path.parent) if folder.is_dir() for file in folder.glob("*.tflite"))
    others = [file for file in nearby if file != path]
    hint = f"build {others[0]} instead" if others else "convert it with tf.lite.TFLiteConverter, and build the .tflite"
    message = (
        f"no output of {path.name} depends on an input. The Object Detection API's TFLite exporter writes such a "
        "SavedModel, in which only TFLite's converter fills in the detections"
    )
    return ModelError("constant-outputs", message, f"{hint}; or choose tensors before the constants with `outputs:`")


def auto_advice(context: Context, source: OnnxSource) -> str | None:
    if context.settings.auto or context.settings.task or context.plan.like:
        return None
    with contextlib.suppress(EdgeDeployError, OSError):
        metadata = metadata_of(source, context.settings)
        if metadata.picture and (maker := recognition.maker_of(metadata)):
            return f"this model follows {maker}, so --auto can fill in its size, preprocessing, labels and task"
    return None


def metadata_of(source: OnnxSource, settings: Settings) -> ModelMetadata:
    """What the source says of itself."""
    located, (model, weights) = source.located, read_skeleton(source.path)
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    files = {name: path.read_bytes() for name, path in companion_files(located).items()}
    if located.kind == "pytorch" and "labels" in metadata and not any(map(is_label_file, files)):
        files["labels.txt"] = metadata["labels"].encode()  # as its framework knows them
    if located.kind == "tflite":
        from edgedeploy.sources.tflite.metadata import read_metadata

        image, packed = read_metadata(located.path)
        metadata |= {STATED_IMAGE: json.dumps(image)} if image else {}
        has_labels = any(map(is_label_file, packed))
        files = {name: data for name, data in files.items() if not (has_labels and is_label_file(name))} | packed
    declared, outputs = declared_inputs(model, weights), outputs_of(source, settings) or source.imported.outputs
    new = {name: settings.rename.get(names.match(name, settings.rename) or "", name) for name in (*declared, *outputs)}
    frozen = [name for name, entry in settings.inputs.items() if entry.value is not None]

    def graph_for(name: str, shape: Sequence[int]) -> Graph:
        trial = settings.model_copy(
            update={"inputs": {**settings.inputs, name: Input(shape=tuple(shape))}, "batch": None}
        )
        return normalise(
            *read_model(source.path), outputs, trial, load_custom_ops(settings.custom_ops), Journal()
        ).graph

    return ModelMetadata(
        is_planar=located.kind not in TENSORFLOW_KINDS,
        inputs={new[name]: value for name, value in declared.items() if not names.match(new[name], frozen)},
        outputs={name: new[name] for name in outputs},
        operators={node.op_type for node in model.graph.node},
        metadata=metadata,
        files=files,
        graph_for=graph_for,
        is_a_part=settings.source.part is not None,
    )
