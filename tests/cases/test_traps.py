import pytest

from tests.support.cases import check_cases

# What each target cannot put wholly and rightly on the device. Every other trap is.
ON_MYRIAD = {"faint_difference": "warned", "hashed_ids_past_int32": "refused", "scores_beside_pixel_boxes": "refused"}
EVERYWHERE = {"flat_softmax_in_int8": "refused", "nms_inside_if": "split"}
OFF_THE_DEVICE = {"myriad": ON_MYRIAD, "trt": {}, "jetson-nano": {"hashed_ids_past_int32": "refused"}}


@pytest.mark.parametrize("target", OFF_THE_DEVICE)
def test_no_trap_gives_a_wrong_build(shared, target):
    assert check_cases(shared, shared / "cases/traps", target) == EVERYWHERE | OFF_THE_DEVICE[target]


@pytest.mark.parametrize(
    ("case", "target", "verdict"),
    [
        ("object_detection_export", "myriad", None),
        ("object_detection_export", "trt", None),
        ("ppocr_crnn", "myriad", None),
        ("torchvision_faster_rcnn", "trt", None),
        ("torchvision_faster_rcnn", "myriad", "refused"),  # FP16 ties its scores near 1, so other boxes survive
    ],
)
def test_models_that_users_reported(shared, case, target, verdict):
    assert check_cases(shared, shared / "cases/reports", target, "--only", case).get(case) == verdict
