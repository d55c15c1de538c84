"""Models with NMS and run-time shapes, and their results by ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime

from edgedeploy.graph.runner import Runner
from edgedeploy.passes.nms.selection import Terms
from edgedeploy.passes.nms.tensor import Tensor
from edgedeploy.passes.nms.vendors import DetectionOutput, Native, Plugin, Stage
from edgedeploy_myriad.lowering.detection_output import DETECTION_OUTPUT
from edgedeploy_myriad.lowering.nms_stage import SURVIVORS
from edgedeploy_trt.nms_plugins import nms_support

EFFICIENT, BATCHED = nms_support((8, 2), None).plugins
EXACT = Terms(insist=True)
METHODS = {
    "tensor": lambda: Tensor(EXACT, 1, 1 << 20),
    "native": lambda: Native(EXACT, 16, 5000),
    "efficient": lambda: Plugin(EXACT, 16, EFFICIENT),
    "batched": lambda: Plugin(EXACT, 16, BATCHED),
    "detection_output": lambda: DetectionOutput(EXACT, 1, DETECTION_OUTPUT),
    "stage": lambda: Stage(EXACT, SURVIVORS),
}


def parse(inputs, outputs, body, opset=18):
    """A model from ONNX's text syntax. The outputs' types are inferred."""
    ports = ", ".join(f"float[] {name}" for name in outputs.split())
    model = onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["" : {opset}]> test ({inputs}) => ({ports}) {{{body}}}'
    )
    for port in model.graph.output:
        port.ClearField("type")
    return model


def integers(**constants):
    """Text that defines int64 scalars and vectors."""
    return "\n".join(
        f"{name} = Constant <value_ints = {value}> ()"
        if isinstance(value, list)
        else f"{name} = Constant <value_int = {value}> ()"
        for name, value in constants.items()
    )


def floats(**constants):
    return "\n".join(f"{name} = Constant <value_floats = [{value:f}]> ()" for name, value in constants.items())


def by_runtime(model, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    results = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)
    return {port.name: result for port, result in zip(model.graph.output, results, strict=True)}


def run_trimmed(graph, feeds, lengths=None):
    outputs = Runner(graph)(feeds)
    for name, axes in (graph.lengths if lengths is None else lengths).items():
        for axis, length in axes.items():
            outputs[name] = outputs[name].take(range(outputs[length].item()), axis)
    return outputs


def crowd(seed, *shape, scale=1.0):
    """Corner boxes that overlap a lot."""
    random = np.random.default_rng(seed)
    centres, halves = random.uniform(0.2, 0.8, (*shape, 2)), random.uniform(0.05, 0.25, (*shape, 2))
    return (np.concatenate([centres - halves, centres + halves], axis=-1) * scale).astype("float32")


def distinct(seed, *shape):
    """Scores in (0, 1), no two of them equal."""
    count = int(np.prod(shape))
    return ((np.random.default_rng(seed).permutation(count) + 0.5) / count).astype("float32").reshape(shape)


def nms_model(batch, classes, count, limit, iou=0.5, threshold=0.3, centred=0, head="Identity"):
    body = f"""{integers(limit=[limit])} {floats(iou=iou, threshold=threshold)} ranked = {head}(scores)
        rows = NonMaxSuppression <center_point_box = {centred}> (boxes, ranked, limit, iou, threshold)"""
    return parse(f"float[{batch}, {count}, 4] boxes, float[{batch}, {classes}, {count}] scores", "rows", body)


def yolo_model(style, count, classes, step=7680):
    """The tail of an end-to-end export. `head` holds corner boxes in pixels, then the classes' scores."""
    start = f"""
        {integers(zero=[0], one=[1], two=[2], four=[4], five=[5], six=[6], end=[4 + classes], most=[30], first=0)}
        {integers(endless=[2**63 - 1], lead=[0, 1], where=[0, 2], column=2)}
        {floats(iou=0.45, threshold=0.25, step=step)}
        boxes = Slice(head, zero, four, two)
        scores = Slice(head, four, end, two)
        best = ReduceMax(scores, two)
        index = ArgMax <axis = 2> (scores)
        label = Cast <to = 1> (index)
        table = Concat <axis = 2> (boxes, best, label)"""
    tails = {
        # PyTorch's NMS on the confident rows, with the classes shifted apart, then keep[:30].
        "v5": """
        image = Gather(table, first)
        conf = Gather <axis = 1> (image, four)
        flat = Squeeze(conf, one)
        confident = Greater(flat, threshold)
        found = NonZero(confident)
        pairs = Transpose(found)
        x = GatherND(image, pairs)
        corners = Slice(x, zero, four, one)
        classes = Slice(x, five, six, one)
        shift = Mul(classes, step)
        apart = Add(corners, shift)
        batch = Unsqueeze(apart, zero)
        column4 = Gather <axis = 1> (x, four)
        squeezed = Squeeze(column4, one)
        ranked = Unsqueeze(squeezed, lead)
        rows = NonMaxSuppression(batch, ranked, endless, iou)
        third = Gather <axis = 1> (rows, two)
        all = Squeeze(third, one)
        keep = Slice(all, zero, most, zero)
        detections = Gather(x, keep)""",
        # One NMS for all classes, shifted apart.
        "v7": """
        shift = Mul(label, step)
        apart = Add(boxes, shift)
        ranked = Transpose <perm = [0, 2, 1]> (best)
        rows = NonMaxSuppression(apart, ranked, most, iou, threshold)
        pairs = Gather <axis = 1> (rows, where)
        detections = GatherND(table, pairs)""",
        # ONNX's NMS for each class.
        "v8": """
        ranked = Transpose <perm = [0, 2, 1]> (scores)
        rows = NonMaxSuppression(boxes, ranked, most, iou, threshold)
        pairs = Gather <axis = 1> (rows, where)
        corners = GatherND(boxes, pairs)
        conf = GatherND(ranked, rows)
        confs = Unsqueeze(conf, one)
        second = Gather <axis = 1> (rows, one)
        classes = Cast <to = 1> (second)
        detections = Concat <axis = 1> (corners, confs, classes)""",
    }
    return parse(f"float[1, {count}, {4 + classes}] head", "detections", start + tails[style])


def yolo_head(seed, count, classes, objects=6):
    """A few objects, each seen by several anchors, and a faint background."""
    random = np.random.default_rng(seed)
    boxes, scores = crowd(seed, count, scale=640), random.uniform(0, 0.1, (count, classes))
    seen = random.permutation(count)[: 5 * objects].reshape(objects, 5)
    strengths = (0.35 + 0.6 * distinct(seed, objects, 5)).round(3)
    for anchors, strength in zip(seen, strengths, strict=True):
        boxes[anchors] = boxes[anchors[0]] + random.uniform(-4, 4, (5, 4))
        scores[anchors, random.integers(classes)] = strength
    return np.concatenate([boxes, scores], axis=1)[None].astype("float32")
