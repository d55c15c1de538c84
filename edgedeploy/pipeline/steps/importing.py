"""The step `import`: the source as an ONNX file."""

from __future__ import annotations

import dataclasses
import json
from pathlib import Path

from edgedeploy import sources
from edgedeploy.pipeline.plan import import_request
from edgedeploy.pipeline.steps.values import Context, OnnxSource


def import_source(context: Context) -> OnnxSource:
    return imported_as(context, import_request(context.recipe), context.plan.key("import"))


def imported_as(context: Context, request: sources.Request, key: str) -> OnnxSource:
    located = context.plan.source

    def convert(folder: Path) -> None:
        imported = sources.import_model(located, request, folder)
        (folder / "imported.json").write_text(json.dumps(dataclasses.asdict(imported)))

    if located.kind == "onnx":  # there is nothing to store
        path, imported = located.path, sources.import_model(located, request, context.workspace.scratch())
    else:
        folder = context.workspace.stored(key, convert)
        imported = sources.Imported(**json.loads((folder / "imported.json").read_text()))
        path = folder / str(imported.model)
    return OnnxSource(path, imported, located, request, key)
