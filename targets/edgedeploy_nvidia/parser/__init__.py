"""nvinfer's parser for a build's task: parser.cpp as it is, and a task.h that says where the numbers are.

The task's own decoder finds the places, when it is given outputs in which each number is its own address.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2
import numpy as np

from edgedeploy.contracts.manifest import Manifest, Port
from edgedeploy.graph import Decline
from edgedeploy.graph.core import Array, Tensors
from edgedeploy.recipe.task import Columns, Grid, Task
from edgedeploy.tasks import decoding, tables
from edgedeploy.tasks.finishing import finish
from edgedeploy.tasks.fitting import frame_size
from edgedeploy.tasks.results import label_of
from edgedeploy_nvidia.packaging import quoted

HERE = Path(__file__).parent
LIBRARY = "libparser.so"
UNNAMED_CLASSES = 1000  # allowed for, where a model gives a class's number and has no labels
_SPACING = 1 << 32  # between the addresses of two outputs
_C_TYPES = {"float32": "float", "int32": "int32_t", "int64": "int64_t"}


@dataclass(frozen=True)
class Parser:
    files: dict[str, str]
    labels: Sequence[str]  # one for each class that it may give


def _braced(*parts: object) -> str:
    return "{" + ", ".join(map(str, parts)) + "}"


def _frame_shape(port: Port) -> list[int]:
    return [size for size in port.shape[1:] if isinstance(size, int)]


def _addresses(manifest: Manifest, ports: Sequence[Port], length: int = _SPACING) -> Tensors:
    """The outputs for one frame, with each padded axis cut at this length."""
    tensors = {}
    for number, port in enumerate(manifest.device_outputs):
        shape = [port.shape[0] if isinstance(port.shape[0], int) else 1, *_frame_shape(port)]
        tensors[port.graph_name] = number * _SPACING + np.arange(math.prod(shape)).reshape(shape)
    lengths = {name: np.array(length) for port in ports for name in port.lengths.values()}
    return {
        port.name: finish(tensors | (lengths if port.lengths else {}), [port.model_copy(update={"dtype": "int64"})])[
            port.name
        ]
        for port in ports
    }


def _field(table: Array, given: str | Columns | None, count: int | None) -> str:
    """`table` is [rows, columns] of addresses. Its rows are split wherever their spacing changes."""
    spec, (own, covered) = tables.columns_of(given), tables.column_span(given, table.shape[1], count)
    span = covered if spec.activation == "softmax" else own
    rest, runs = table[:, span.start : span.stop], []
    while len(rest):
        steps = np.diff(rest[:, 0])
        step = int(steps[0]) if len(steps) and abs(steps[0]) < _SPACING // 2 else 0
        rows = 1 + int(np.cumprod(steps == step).sum())
        output, start = divmod(int(rest[0, 0]), _SPACING)
        runs.append(_braced(output, rows, start, step, rest[0, 1] - rest[0, 0] if len(span) > 1 else 0))
        rest = rest[rows:]
    activation = f"Activation::{spec.activation}"
    return _braced(
        _braced(*runs), len(span), own.start - span.start, len(own), activation, spec.power, spec.scale, spec.zero_point
    )


def _blocks(cells: tables.Cells) -> list[str]:
    firsts = np.flatnonzero(~cells.place.any(1))
    return [_braced(_braced(*cells.counts[row].astype(int)), _braced(*cells.unit[row])) for row in firsts]


def _counts(manifest: Manifest, task: Task, ports: Sequence[Port], outputs: Tensors) -> list[str]:
    """The task's own count, and the true length of padded boxes."""
    made = [port.graph_name for port in manifest.device_outputs]
    places = [int(outputs[task.count].flat[0])] if task.count else []
    if lengths := {name for port in ports for name in port.lengths.values()}:
        if sum(part.size // part.shape[-1] for part in tables.box_parts(task, _addresses(manifest, ports, 1))) != 1:
            raise Decline("the data decides the size of an output, and not as the number of boxes")
        places += [made.index(name) * _SPACING for name in sorted(lengths)]
    return [_field(np.array([[place]]), None, 1) for place in places]


def _read_ports(manifest: Manifest, task: Task) -> list[Port]:
    names = tables.task_outputs(task, [port.name for port in manifest.outputs])
    ports, made = (
        [port for port in manifest.outputs if port.name in names],
        {p.graph_name: p for p in manifest.device_outputs},
    )
    for port in ports:
        for name in (port.graph_name, *port.lengths.values()):
            if name not in made:
                raise Decline(f"'{port.name}' is computed by host.onnx, which DeepStream does not run")
            if made[name].dtype not in _C_TYPES:
                raise Decline(f"'{port.name}' is {made[name].dtype}")
    return ports


def parser_for(manifest: Manifest) -> Parser:
    """Raises Decline."""
    task = manifest.task
    if task is None or task.kind == "segmentation":
        raise Decline("its task is segmentation" if task else "the build has no task, which --auto can find")
    task = task.model_copy(update={"keypoints": None, "mask_weights": None, "prototypes": None})
    ports, fields = (
        _read_ports(manifest, task),
        dict.fromkeys(("boxes", "scores", "objectness", "classes", "angle"), "{}"),
    )
    outputs, counts, blocks = _addresses(manifest, ports), [], []
    if task.kind == "classification":
        scores = decoding.class_table(task, outputs)[:1]
    else:
        parts = tables.box_parts(task, outputs)
        for key, count in (("boxes", 4), ("objectness", 1), ("classes", 1), ("angle", 1)):
            if given := getattr(task, key):
                fields[key] = _field(tables.table_of(task, outputs, given, parts)[0], given, count)
        scores, counts = tables.table_of(task, outputs, task.scores, parts)[0], _counts(manifest, task, ports, outputs)
        blocks = _blocks(tables.cells_of(task, parts, frame_size(manifest.inputs))) if task.grid else []
    fields["scores"] = _field(scores, task.scores, 1 if task.classes else None)
    classes = len(tables.column_span(task.scores, scores.shape[1])[0])
    if task.classes:
        classes = len(task.labels) or UNNAMED_CLASSES
    labels = [label_of(task, index) for index in range(max(classes, 2 if task.kind == "classification" else 1))]
    header = jinja2.Template(
        (HERE / "task.h.j2").read_text("utf-8"), trim_blocks=True, keep_trailing_newline=True
    ).render(
        outputs=[
            _braced(
                quoted(port.graph_name), math.prod(_frame_shape(port)), f"element<{_C_TYPES.get(port.dtype, 'char')}>"
            )
            for port in manifest.device_outputs
        ],
        rows=len(scores),
        fields=fields,
        counts=counts,
        blocks=blocks,
        task=task,
        grid=task.grid or Grid(),
        decoding=decoding,
        labels=list(map(quoted, labels)) if task.kind == "classification" else [],
    )
    return Parser(
        {"task.h": header, **{name: (HERE / name).read_text("utf-8") for name in ("parser.cpp", "Makefile")}}, labels
    )
