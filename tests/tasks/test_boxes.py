import numpy as np
import pytest

from edgedeploy.standalone.boxes import overlaps
from edgedeploy.tasks.decoder import Decoder
from edgedeploy.tasks.task import Task


@pytest.mark.parametrize("box", [[0, 0, 2, 2], [2, 2, 0, 0], [0, 2, 2, 0]])
def test_any_two_opposite_corners_give_the_same_overlap(box):
    others = np.array([[1, 0, 3, 2], [3, 2, 1, 0], [5, 5, 6, 6]], float)
    assert overlaps(np.array(box, float), others) == pytest.approx([1 / 3, 1 / 3, 0])


def test_a_task_suppresses_a_box_with_swapped_corners_as_onnx_does():
    outputs = {"boxes": np.array([[[0, 0, 10, 10], [10, 10, 0, 1]]], float), "scores": np.array([[0.9, 0.8]])}
    task = Task.model_validate({"kind": "detection", "boxes": "boxes", "scores": "scores"})
    (found,) = Decoder.of(task, outputs, None).results(outputs, 0.5)
    assert found.scores.tolist() == [np.float32(0.9)]
