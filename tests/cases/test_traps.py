import pytest

import edgedeploy
from tests.support.cases import check_cases

# What each target cannot put wholly and rightly on the device. Every other trap is.
ON_MYRIAD = {"faint_difference": "refused", "hashed_ids_past_int32": "refused", "scores_beside_pixel_boxes": "refused"}
EVERYWHERE = {"flat_softmax_in_int8": "refused", "nms_inside_if": "split"}
OFF_THE_DEVICE = {"myriad": ON_MYRIAD, "trt": {}, "jetson-nano": {"hashed_ids_past_int32": "refused"}}


@pytest.mark.parametrize("target", OFF_THE_DEVICE)
def test_no_trap_gives_a_wrong_build(shared, target):
    assert check_cases(shared, shared / "cases/traps", target) == EVERYWHERE | OFF_THE_DEVICE[target]


@pytest.mark.parametrize(("target", "tested_below"), [("myriad", "torchvision_faster_rcnn"), ("trt", None)])
def test_models_that_users_reported(shared, tmp_path, target, tested_below):
    for case in (shared / "cases/reports").iterdir():
        if case.name != tested_below:
            (tmp_path / case.name).symlink_to(case)
    assert check_cases(shared, tmp_path, target) == {}


def test_a_detector_whose_sure_scores_tie_in_fp16_is_refused_with_a_hint_that_works(shared, tmp_path):
    recipe = shared / "cases/reports/torchvision_faster_rcnn/recipe.yaml"
    with pytest.raises(edgedeploy.EdgeDeployError, match=r"fp16-drift.*'detections'.*\n.*raise `tolerance:`"):
        edgedeploy.build(recipe, "myriad", tmp_path)
    assert edgedeploy.build(recipe, "myriad", tmp_path, settings={"tolerance": 0.3}).manifest.tolerance == 0.3
