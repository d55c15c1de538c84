"""The references of NVIDIA's plugins, on boxes whose results can be worked out by hand."""

import numpy as np
import pytest

from edgedeploy_trt.nms_plugins import NMS_OPS, nms_support

# The first two overlap by exactly a half.
BOXES = np.array([[[0, 0, 2, 4], [0, 0, 2, 2], [5, 5, 6, 6]]], "float32")
SCORES = np.array([[[0.9, 0.1], [0.8, 0.7], [0.25, 0.0]]], "float32")
BATCHED = {"backgroundLabelId": -1, "topK": 3, "keepTopK": 4, "scoreThreshold": 0.25, "iouThreshold": 0.5}
EFFICIENT = {"background_class": -1, "max_output_boxes": 4, "score_threshold": 0.25, "iou_threshold": 0.5}


def batched(**attrs):
    defaults = BATCHED | {"isNormalized": 1, "clipBoxes": 0}
    return NMS_OPS["BatchedNMS_TRT"].reference([BOXES[:, :, None], SCORES], defaults | attrs)


def efficient(*inputs, **attrs):
    defaults = EFFICIENT | {"score_activation": 0, "box_coding": 0}
    return NMS_OPS["EfficientNMS_TRT"].reference(inputs or [BOXES, SCORES], defaults | attrs)


def test_batched_nms_keeps_an_overlap_at_the_threshold_and_drops_a_score_there():
    count, _, scores, classes = batched()
    assert (count.tolist(), classes.tolist()) == ([[3]], [[0, 0, 1, -1]])
    np.testing.assert_allclose(scores, [[0.9, 0.8, 0.7, 0]])


def test_batched_nms_clips_skips_the_background_and_counts_pixels_when_told_to():
    assert batched(clipBoxes=1)[1].max() == 1
    assert batched(backgroundLabelId=0)[3].tolist() == [[1, -1, -1, -1]]
    assert batched(isNormalized=0)[0].item() == 2  # with 1 added to each side, the overlap is 9 / 15
    assert batched(topK=1)[0].item() == 2


def test_efficient_nms_drops_an_overlap_at_the_threshold_and_keeps_a_score_there():
    count, boxes, _, classes = efficient()
    assert (count.item(), classes.tolist()) == (3, [[0, 1, 0, 0]])
    np.testing.assert_array_equal(boxes[0, :3], BOXES[0])
    assert efficient(class_agnostic=1)[0].item() == 2


def test_efficient_nms_decodes_against_anchors():
    offsets, anchors = np.array([[[0.5, 0, np.log(2), 0]]]), np.array([[[10, 10, 4, 2]]])
    _, boxes, scores, _ = efficient(offsets, np.zeros((1, 1, 1)), anchors, box_coding=1, score_activation=1)
    np.testing.assert_allclose([*boxes[0, 0], scores[0, 0]], [8, 9, 16, 11, 0.5])


@pytest.mark.parametrize(
    ("version", "sm", "native", "plugins"),
    [
        (None, 86, None, []),
        ((7, 1), 53, None, [("BatchedNMS_TRT", 4096)]),
        ((8, 2), 53, None, [("EfficientNMS_TRT", 4096), ("BatchedNMS_TRT", 4096)]),
        ((8, 5), 62, 2000, [("EfficientNMS_TRT", 2000), ("BatchedNMS_TRT", 4096)]),
        ((11, 1), 110, 5000, [("EfficientNMS_TRT", 5000)]),
    ],
)
def test_each_version_has_its_own_operators(version, sm, native, plugins):
    support = nms_support(version, sm)
    assert (support.native_candidates, [(each.op.name, each.candidates) for each in support.plugins]) == (
        native,
        plugins,
    )
