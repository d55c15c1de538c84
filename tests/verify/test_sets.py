import dataclasses
import json

import numpy as np
import pytest

from edgedeploy.contracts.set_outputs import SetOutputs
from edgedeploy.graph.load import load
from edgedeploy.verify.matching import has_rows, set_error
from edgedeploy.verify.sets import find_sets
from tests.support.detection import integers, nms_model, parse, yolo_model

FP32, FP16, QUANTISED = 1e-4, 0.02, 0.25
FIELDS = SetOutputs(("boxes", "scores", "classes", "count"), (1, 1, 1, None), score="scores", threshold=0.3, iou=0.5)
# score, class, corners
ROWS = [
    (0.9, 1, 0.05, 0.5, 0.25, 0.9),
    (0.8, 2, 0.6, 0.1, 0.9, 0.3),
    (0.797, 1, 0.3, 0.6, 0.5, 0.95),
    (0.6, 3, 0.7, 0.4, 0.95, 0.6),
    (0.305, 2, 0.1, 0.1, 0.2, 0.3),
]


def fields(rows, size=8, count=None):
    table = np.zeros((1, size, 6), "float32")
    table[0, : len(rows)] = np.reshape(rows, (-1, 6))
    number = np.array([len(rows) if count is None else count], "float32")
    return {"scores": table[..., 0], "classes": table[..., 1], "boxes": table[..., 2:], "count": number}


def passes(got, tolerance, expected=ROWS, size=8):
    return set_error(FIELDS, fields(expected, size), fields(got, size), tolerance) <= tolerance


def test_detections_with_nearly_equal_scores_may_swap():
    assert passes([ROWS[0], (0.799, *ROWS[2][1:]), (0.798, *ROWS[1][1:]), *ROWS[3:]], FP16)


def test_a_detection_near_the_threshold_may_come_or_go_in_fp16_only():
    assert passes(ROWS[:-1], FP16)
    assert passes(ROWS, FP16, expected=ROWS[:-1])
    assert not passes(ROWS[:-1], FP32)


def test_another_anchor_of_the_same_object_may_win_in_fp16_only():
    twin = [(0.899, 1, 0.05, 0.55, 0.27, 0.93), *ROWS[1:]]
    assert passes(twin, FP16)
    assert not passes(twin, FP32)


def test_the_last_place_of_a_full_list_may_go_to_another_detection():
    expected, got = ([*ROWS[:4], last] for last in [(0.5, 2, 0.1, 0.1, 0.2, 0.3), (0.499, 1, 0.8, 0.8, 0.9, 0.9)])
    assert passes(got, FP16, expected, size=5)
    assert not passes(got, FP16, expected, size=8)


def test_the_faint_detections_of_a_quantised_model_are_noise():
    faint = [*ROWS[:3], (0.45, 1, 0.0, 0.0, 0.1, 0.1), (0.4, 3, 0.8, 0.8, 1.0, 1.0)]
    assert passes(faint, QUANTISED, expected=[*ROWS[:3], ROWS[4]])
    assert not passes(faint, FP16, expected=[*ROWS[:3], ROWS[4]])


def test_one_faint_box_may_change_its_class_but_not_all():
    faint = [(0.3 + score / 5, *rest) for score, *rest in ROWS]
    assert passes([(faint[0][0], 2, *faint[0][2:]), *faint[1:]], FP16, expected=faint)
    assert not passes([(score, label + 1, *box) for score, label, *box in faint], FP16, expected=faint)


@pytest.mark.parametrize("tolerance", [FP32, FP16, QUANTISED])
@pytest.mark.parametrize(
    "got",
    [
        pytest.param(ROWS[1:], id="missing"),
        pytest.param([], id="empty"),
        pytest.param([(0.95, 3, 0.0, 0.0, 0.1, 0.1), *ROWS], id="invented"),
        pytest.param([ROWS[0], *ROWS], id="not suppressed"),
        pytest.param([(s, c, x0, y0, x1, y1) for s, c, y0, x0, y1, x1 in ROWS], id="x for y"),
        pytest.param([(s, c + 1, *box) for s, c, *box in ROWS], id="all classes"),
        pytest.param([(0.9, 2, *ROWS[0][2:]), *ROWS[1:]], id="one class"),
        pytest.param([(s * 0.6, *rest) for s, *rest in ROWS], id="scores"),
        pytest.param([ROWS[4], *ROWS[:4]], id="unsorted"),
        pytest.param([(0.9, 1, np.nan, 0.5, 0.25, 0.9), *ROWS[1:]], id="nan"),
    ],
)
def test_a_wrong_list_fails(got, tolerance):
    assert not passes(got, tolerance)


def test_a_list_may_be_padded_with_its_first_box():
    filler = (0.1, 1, 0.0, 0.0, 0.5, 0.5)
    expected, got = fields([*ROWS, filler], 6, count=5), fields([*ROWS[:4], filler, filler], 6, count=4)
    assert set_error(FIELDS, expected, got, FP16) <= FP16


def test_a_count_must_agree_with_the_rows():
    assert set_error(FIELDS, fields(ROWS), fields(ROWS, count=6), FP16) > FP16


def test_an_empty_list_is_no_evidence():
    assert has_rows(FIELDS, fields(ROWS))
    assert not has_rows(FIELDS, fields([]))


@pytest.mark.parametrize("style", ["v5", "v7", "v8"])
def test_the_score_column_and_threshold_of_a_table_are_found(style):
    (group,) = find_sets(load(yolo_model(style, 50, 3)))
    assert (group.outputs, group.score, group.score_column, group.threshold) == (("detections",), "detections", 4, 0.25)
    json.dumps(dataclasses.asdict(group))


def test_indices_with_no_scores_must_be_equal_and_in_order():
    (group,) = find_sets(load(nms_model(1, 1, 6, 3)))
    rows = np.array([[0, 0, 3], [0, 0, 0], [0, 0, 5]])
    assert set_error(group, {"rows": rows}, {"rows": rows.copy()}, FP16) == 0
    for wrong in (rows[:2], rows[::-1], np.minimum(rows, 4)):
        assert set_error(group, {"rows": rows}, {"rows": wrong}, FP16) > FP16


@pytest.mark.parametrize(
    ("values", "index", "right"),
    [
        ([0.5, 0.2001, 0.2], [7, 4, 2], True),
        ([0.5, 0.2001, 0.2], [2, 7, 4], False),
        ([0.5, 0.2001, 0.2], [7, 2, 5], False),
        ([0.2, 0.2001, 0.5], [4, 2, 7], False),
    ],
)
def test_top_k_indices_may_swap_only_at_a_near_tie(values, index, right):
    (group,) = find_sets(load(parse("float[1, 9] x", "v i", integers(k=[3]) + " v, i = TopK(x, k)")))
    expected = {"v": np.array([[0.5, 0.2001, 0.2]]), "i": np.array([[7, 2, 4]])}
    assert (set_error(group, expected, {"v": np.array([values]), "i": np.array([index])}, FP16) <= FP16) == right


def test_outputs_that_only_pass_through_top_k_are_not_sets():
    body = integers(k=[3], axes=[2]) + " v, i = TopK(x, k) y = ReduceSum <keepdims = 0> (v, axes) z = Neg(x)"
    assert find_sets(load(parse("float[1, 5, 9] x", "y z", body))) == []


def test_only_a_faint_keypoint_may_jump():
    body = f"""{integers(axes=[2])}
        heat = Sigmoid(x)
        peak = ArgMax <axis = 2> (heat)
        score = GatherElements <axis = 2> (heat, peak)
        cell = Cast <to = 1> (peak)
        points = Concat <axis = 2> (cell, score)"""
    (group,) = find_sets(load(parse("float[1, 3, 9] x", "points", body)))
    expected, faint, confident = (
        {"points": np.array([[[first, 0.9], [4, 0.8], [last, 0.05]]])} for first, last in [(2, 8), (2, 1), (8, 8)]
    )
    assert set_error(group, expected, faint, 0.1) <= 0.1 < set_error(group, expected, confident, 0.1)
