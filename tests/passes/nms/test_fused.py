"""TensorFlow's and TFLite's own kernels give the expected values."""

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from flatbuffers import flexbuffers

from edgedeploy.custom.detection import COMBINED, POST_PROCESS
from edgedeploy.graph import FLOAT, Axis, Builder, Graph, constant, placeholder, rewrite
from edgedeploy.graph.runner import Runner
from edgedeploy.passes.nms.fused import lower_fused
from tests.support.detection import METHODS, crowd, distinct
from tests.support.models import assert_same, normal

NAMES = ("first", "second", "third", "count")
WAYS = ("reference", "host", *METHODS)


def results(way, operator, feeds, constants, attrs, batch=None):
    inputs = {name: placeholder(name, FLOAT, (batch or len(array), *array.shape[1:])) for name, array in feeds.items()}
    outputs = Builder().node(operator, [*inputs.values(), *map(constant, constants)], attrs, 4)
    graph = Graph(inputs, dict(zip(NAMES, outputs, strict=True)))
    if way != "reference":
        graph = rewrite(graph, lambda op, node: lower_fused(op, node, METHODS[way]() if way in METHODS else None))
        assert all(node.custom not in (COMBINED, POST_PROCESS) for node in graph.nodes)
    assert all(value.dims[0] == (batch or len(feeds["scores"])) for value in graph.outputs.values())
    return Runner(graph)(feeds)


def by_tensorflow(feeds, limits, attrs):
    import tensorflow as tf

    options = {key: bool(value) for key, value in attrs.items()}
    outputs = tf.image.combined_non_max_suppression(feeds["boxes"], feeds["scores"], *limits, **options)
    return {name: tensor.numpy() for name, tensor in zip(NAMES, outputs, strict=True)}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("own_boxes", "limits", "attrs"),
    [
        (False, (20, 8, 0.3, 0.5), {}),
        (True, (20, 20, 0.4, 0.9), {"clip_boxes": 0}),
        (False, (2, 10, 0.3, 0.2), {}),
        (True, (3, 50, 0.5, -np.inf), {"pad_per_class": 1}),
        (False, (200, 200, 0.2, 0.1), {}),
    ],
)
def test_combined_nms_equals_tensorflows(way, own_boxes, limits, attrs):
    feeds = {"boxes": crowd(3, 2, 25, 3 if own_boxes else 1, scale=1.2), "scores": distinct(4, 2, 25, 3)}
    assert_same(results(way, COMBINED, feeds, limits, attrs), by_tensorflow(feeds, limits, attrs))


@pytest.mark.parametrize("way", ["host", "tensor", "native", "efficient"])
@pytest.mark.parametrize("each", [2, 8])
def test_combined_nms_keeps_an_open_batch(way, each):
    feeds, limits = {"boxes": crowd(5, 3, 25, 1), "scores": distinct(6, 3, 25, 2)}, (each, 6, 0.3, 0.4)
    assert_same(results(way, COMBINED, feeds, limits, {}, Axis("batch")), by_tensorflow(feeds, limits, {}))


def by_litert(arrays, options):
    def filled(item, **fields):
        vars(item).update(fields)
        return item

    shapes = [*(array.shape for array in arrays), *[()] * 4]
    tensors = [filled(schema.TensorT(), name=f"t{index}", shape=list(shape)) for index, shape in enumerate(shapes)]
    ports = {"inputs": [0, 1, 2], "outputs": [3, 4, 5, 6]}
    operator = filled(schema.OperatorT(), customOptions=list(flexbuffers.Dumps(options)), **ports)
    custom = schema.BuiltinOperator.CUSTOM
    code = filled(
        schema.OperatorCodeT(), builtinCode=custom, deprecatedBuiltinCode=custom, customCode=POST_PROCESS.name
    )
    graph = filled(schema.SubGraphT(), tensors=tensors, operators=[operator], **ports)
    model = filled(schema.ModelT(), version=3, operatorCodes=[code], subgraphs=[graph], buffers=[schema.BufferT()])
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    interpreter = Interpreter(model_content=bytes(builder.Output()))
    interpreter.allocate_tensors()
    for index, array in enumerate(arrays):
        interpreter.set_tensor(index, array)
    interpreter.invoke()
    return {name: interpreter.get_tensor(index) for name, index in zip(NAMES, ports["outputs"], strict=True)}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    "choice",
    [
        {},
        {"max_classes_per_detection": 2},
        {"nms_score_threshold": 0.9375},
        {"use_regular_nms": True},
        {"use_regular_nms": True, "detections_per_class": 2},
    ],
    ids=str,
)
def test_detection_post_processing_equals_litert(way, choice):
    options = {"max_detections": 8, "max_classes_per_detection": 1, "num_classes": 3, "nms_iou_threshold": 0.25}
    options |= {"nms_score_threshold": 0.5, "y_scale": 10.0, "x_scale": 8.0, "h_scale": 5.0, "w_scale": 4.0} | choice
    anchors = np.random.default_rng(0).uniform(0.2, 0.6, (30, 4)).astype("float32")
    feeds = {"offsets": normal(1, 30, 4), "scores": distinct(1, 1, 30, 4)}
    feeds["scores"][0, 0, 1:] = [0.1, options["nms_score_threshold"], 0.2]  # a score at the threshold passes
    expected, got = (
        by_litert([*feeds.values(), anchors], options),
        results(way, POST_PROCESS, feeds, [anchors], options),
    )
    rows = int(expected["count"][0]) * options["max_classes_per_detection"]  # LiteRT leaves the rest unwritten
    assert rows > 2
    assert_same(
        *(
            {name: array[:, :rows] if array.ndim > 1 else array for name, array in each.items()}
            for each in (got, expected)
        )
    )
