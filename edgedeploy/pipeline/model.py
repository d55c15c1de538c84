"""From an imported source to the model that a recipe describes, and to what that source says of itself."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Sequence

from edgedeploy.contracts.manifest import State
from edgedeploy.custom import load_custom_ops
from edgedeploy.graph import Graph
from edgedeploy.graph.load import declared_inputs
from edgedeploy.graph.onnx_file import read_model, read_skeleton
from edgedeploy.passes.images.bake import bake_images
from edgedeploy.passes.nms.limits import with_limits
from edgedeploy.passes.normalise import names
from edgedeploy.passes.normalise.normalise import normalise
from edgedeploy.pipeline.recipes import Resolved
from edgedeploy.pipeline.values import Model, OnnxSource
from edgedeploy.recipe.schema import Input, Settings
from edgedeploy.sources import Located
from edgedeploy.sources.companions import companion_files
from edgedeploy.sources.values import TENSORFLOW_KINDS
from edgedeploy.support.journal import Journal
from edgedeploy.tasks.recognition.clues import Clues
from edgedeploy.tasks.recognition.labels import is_label_file
from edgedeploy.tasks.recognition.plain import STATED_IMAGE


def _outputs(source: OnnxSource, settings: Settings) -> Sequence[str] | None:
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


def model_of(source: OnnxSource, recipe: Resolved, journal: Journal, stand_in: int | None = None) -> Model:
    settings = recipe.settings
    custom_ops = load_custom_ops(settings.custom_ops)
    normalised = normalise(
        *read_model(source.path), _outputs(source, settings), settings, custom_ops, journal, stand_in
    )
    graph = normalised.graph
    wanted = {
        names.match(name, graph.inputs) or name: each.image for name, each in settings.inputs.items() if each.image
    }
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
    model = Model(baked, images, normalised, custom_ops, source.imported.quantised, state=state)
    if settings.nms.edits:
        return dataclasses.replace(model, graph=with_limits(baked, settings.nms), unedited=baked)
    return model


def clues_of(located: Located, source: OnnxSource, settings: Settings) -> Clues:
    model, weights = read_skeleton(source.path)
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
    declared, outputs = declared_inputs(model, weights), _outputs(source, settings) or source.imported.outputs
    new = {name: settings.rename.get(names.match(name, settings.rename) or "", name) for name in (*declared, *outputs)}
    frozen = [name for name, entry in settings.inputs.items() if entry.value is not None]

    def graph_for(name: str, shape: Sequence[int]) -> Graph:
        trial = settings.model_copy(
            update={"inputs": {**settings.inputs, name: Input(shape=tuple(shape))}, "batch": None}
        )
        return normalise(
            *read_model(source.path), outputs, trial, load_custom_ops(settings.custom_ops), Journal()
        ).graph

    return Clues(
        is_planar=located.kind not in TENSORFLOW_KINDS,
        inputs={new[name]: value for name, value in declared.items() if not names.match(new[name], frozen)},
        outputs={name: new[name] for name in outputs},
        operators={node.op_type for node in model.graph.node},
        metadata=metadata,
        files=files,
        graph_for=graph_for,
    )
