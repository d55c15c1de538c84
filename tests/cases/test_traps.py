import pytest

import edgedeploy
from tests.support.cases import check_cases

# What each target cannot put wholly and rightly on the device. Every other trap is.
ON_MYRIAD = {"faint_difference": "warned", "hashed_ids_past_int32": "refused", "scores_beside_pixel_boxes": "refused"}
EVERYWHERE = {"flat_softmax_in_int8": "refused", "nms_inside_if": "split"}
OFF_THE_DEVICE = {"myriad": ON_MYRIAD, "trt": {}, "jetson-nano": {"hashed_ids_past_int32": "refused"}}


@pytest.mark.parametrize("target", OFF_THE_DEVICE)
def test_no_trap_gives_a_wrong_build(shared, target):
    assert check_cases(shared, shared / "cases/traps", target) == EVERYWHERE | OFF_THE_DEVICE[target]


@pytest.mark.parametrize(
    ("case", "target"),
    [
        ("object_detection_export", "myriad"),
        ("object_detection_export", "trt"),
        ("ppocr_crnn", "myriad"),
        ("torchvision_faster_rcnn", "trt"),
    ],
)
def test_models_that_users_reported(shared, case, target):
    assert check_cases(shared, shared / "cases/reports", target, "--only", case) == {}


def test_a_detector_whose_sure_scores_tie_in_fp16_is_refused(shared, tmp_path):
    with pytest.raises(edgedeploy.EdgeDeployError, match=r"fp16-drift.*'detections'"):
        edgedeploy.build(shared / "cases/reports/torchvision_faster_rcnn/recipe.yaml", "myriad", tmp_path)
