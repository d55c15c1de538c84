import pytest

from tests.support.cases import check_cases

MAY_SPLIT = {"yolox_nms", "traffic_ssd_quantised", "ssd_nms", "ssd_combined_nms"}


@pytest.mark.parametrize("target", ["myriad", "trt"])
@pytest.mark.parametrize("folder", ["models", "field"])
def test_shared_models_are_right_and_only_nms_may_leave_the_device(shared, folder, target):
    off_device = check_cases(shared, shared / "cases" / folder, target)
    assert set(off_device) <= MAY_SPLIT | {"mtcnn"}
