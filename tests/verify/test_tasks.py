import numpy as np
import pytest
from pydantic import ValidationError

from edgedeploy.support.errors import UsageError
from edgedeploy.tasks.decoder import Decoder, misfits_refused
from edgedeploy.tasks.task import Task
from edgedeploy.verify.judge import Judge, failures

BOXES = {"kind": "detection", "boxes": "boxes", "scores": "scores"}
A, B = [0, 0, 10, 10], [20, 20, 40, 30]


def tensors(outputs):
    return {name: np.asarray(data, "float32") for name, data in outputs.items()}


def agree(task, expected, got):
    found = Decoder.of(Task.model_validate(task), tensors(expected), None).agreement(
        [tensors(expected)], [tensors(got)]
    )
    return pytest.approx(found.value), found.cases


def decode(task, outputs, size=None):
    (found,) = Decoder.of(Task.model_validate(task), tensors(outputs), size).results(tensors(outputs), 0.5)
    return found.boxes.astype(float).round(4).tolist(), found.classes.tolist()


def test_top_k_is_the_share_of_the_best_classes_that_stay():
    want, have = {"y": [[4, 3, 2, 1], [1, 2, 3, 4]]}, {"y": [[3, 4, 2, 1], [1, 3, 2, 4]]}
    assert agree({"kind": "classification"}, want, have) == (0.5, 2)
    assert agree({"kind": "classification", "top_k": 2}, want, have) == (0.75, 2)


def test_a_tie_in_the_source_may_go_either_way():
    assert agree({"kind": "classification"}, {"y": [[1, 1, 0]]}, {"y": [[0.9, 1, 0]]}) == (1, 1)


def test_a_single_score_is_judged_by_its_side_of_one_half():
    assert agree({"kind": "classification"}, {"y": [[0.9], [0.4]]}, {"y": [[0.6], [0.6]]}) == (0.5, 2)


def test_nan_agrees_with_nothing():
    assert agree({"kind": "classification"}, {"y": [[1, 0]]}, {"y": [[np.nan, np.nan]]}) == (0, 1)


@pytest.mark.parametrize(
    ("boxes", "scores", "value"),
    [
        ([[1, 0, 11, 10], B], [[0.8, 0], [0, 0.7]], 1),  # moved a little
        ([A, B], [[0.9, 0], [0, 0.45]], 1),  # just under the cut
        ([A, B], [[0.9, 0], [0, 0.1]], 1 / 2),  # lost
        ([A, B], [[0.9, 0], [0.9, 0]], 1 / 3),  # another class: one lost, one invented
        ([[6, 0, 16, 10], B], [[0.9, 0], [0, 0.9]], 1 / 3),  # moved too far
    ],
)
def test_confident_boxes_are_matched_by_class_and_overlap(boxes, scores, value):
    expected = {"boxes": [[A, B]], "scores": [[[0.9, 0], [0, 0.9]]]}
    assert agree(BOXES, expected, {"boxes": [boxes], "scores": [scores]})[0] == value


def test_samples_without_detections_are_no_evidence():
    outputs = {"boxes": [[A]], "scores": [[0.1]]}
    assert agree(BOXES, outputs, outputs)[1] == 0


def test_overlapping_boxes_of_a_class_count_once_and_the_background_not_at_all():
    task = {**BOXES, "scores": {"output": "scores", "first": 1}}
    outputs = {"boxes": [[A, [1, 0, 11, 10], B]], "scores": [[[0.1, 0.9], [0.2, 0.8], [0.9, 0.1]]]}
    assert decode(task, outputs) == ([A], [0])


def test_an_object_detection_api_model_is_read_up_to_its_count():
    task = {**BOXES, "classes": "classes", "count": "n", "box_format": "yxyx"}
    outputs = {"boxes": [[B, A]], "scores": [[0.9, 0.9]], "classes": [[7, 3]], "n": [1]}
    assert decode(task, outputs) == ([[20, 20, 30, 40]], [7])


def test_a_table_of_finished_detections_may_be_empty():
    task = {"kind": "detection", "boxes": {"first": 3}, "scores": {"first": 2}, "classes": {"first": 1}}
    assert decode(task, {"y": [[0, 5, 0.8, *B]]}) == ([B], [5])
    assert decode(task, {"y": np.zeros((0, 7))}) == ([], [])


def test_columns_may_lie_along_another_axis():
    task = {"kind": "detection", "axis": 1, "box_format": "cxcywh", "boxes": {}, "scores": {"first": 4}}
    rows = [[30, 25, 20, 10, 0.1, 0.9], [5, 5, 10, 10, 0.2, 0.1]]
    assert decode(task, {"y": [np.transpose(rows)]}) == ([B], [1])


def test_a_raw_grid_is_decoded_from_its_cells():
    task = {"kind": "detection", "boxes": {"first": 1}, "objectness": {}, "scores": {"first": 5}}
    grid = np.zeros((1, 7, 4, 4))
    grid[0, :, 1, 2] = [1, np.arctanh(0.5), 0, 0, 0, 0, 1]
    found = decode({**task, "grid": {"centre": "tanh", "size": "sigmoid"}}, {"y": grid})
    assert found == ([[0.375, 0, 0.875, 0.5]], [1])


def test_grids_of_several_strides_follow_each_other():
    task = {"kind": "detection", "boxes": {}, "objectness": {"first": 4}, "scores": {"first": 5}}
    rows = np.zeros((1, 8 + 2, 6))
    rows[0, 9] = [0.5, 0.5, 0, 0, 1, 1]
    assert decode({**task, "grid": {"strides": [8, 16]}}, {"y": rows}, (32, 16)) == ([[0.5, 0, 1, 1]], [0])


@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 2, 3, 1)])
def test_mask_iou_is_the_mean_over_the_classes_in_either_layout(axes):
    def scores(width):
        inside = np.broadcast_to(np.arange(4) < width, (4, 4))
        return {"y": np.stack([~inside, inside])[None].transpose(axes)}

    assert agree({"kind": "segmentation"}, scores(2), scores(3)) == ((2 / 3 + 1 / 2) / 2, 2)


def test_a_mask_of_one_channel_is_cut_at_the_score():
    task = {"kind": "segmentation", "mask": {"activation": "sigmoid"}}
    assert agree(task, {"y": [[[0.2, -1], [-1, -1]]]}, {"y": [[[0.2, 0.1], [-1, -1]]]})[0] == (1 / 2 + 2 / 3) / 2


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ({**BOXES, "scores": "score"}, "did you mean 'scores'"),
        ({**BOXES, "boxes": {"output": "boxes", "first": 2}}, "column 5 of an output that has 4"),
        ({**BOXES, "axis": 5}, "its axis is 5"),
        ({**BOXES, "grid": {}}, "needs 'strides'"),
    ],
)
def test_a_task_that_does_not_fit_the_model_says_how(task, message):
    with pytest.raises(UsageError, match=message), misfits_refused():
        decode(task, {"boxes": [[A, B]], "scores": [[1, 1]]})


@pytest.mark.parametrize("task", [{"kind": "detection"}, {"kind": "classification", "boxes": "boxes"}])
def test_keys_must_suit_the_kind(task):
    with pytest.raises(ValidationError, match="boxes"):
        Task.model_validate(task)


@pytest.mark.parametrize(
    ("weak", "confident", "best", "passes"),
    [(2, 1, 0.9, True), (2, 1.05, 0.9, False), (2, 1, 0.1, False), (np.inf, 1, 0.9, False)],
)
def test_an_error_is_excused_only_where_the_task_reads_nothing_and_the_samples_show_that(weak, confident, best, passes):
    want = tensors({"boxes": [[A, B]], "scores": [[best, 0.05]]})
    have = want | {"boxes": want["boxes"] * np.float32([[confident], [weak]])}
    task = Task.model_validate(BOXES | {"box_units": "pixels"})
    verdicts = [
        not failures(Judge(0.02, task=task, by_reading=each).at_precision("", "emulated", [want], [have]))
        for each in (False, True)
    ]
    assert verdicts == [False, passes]
