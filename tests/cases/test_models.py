import pytest

from tests.support.cases import check_cases


@pytest.mark.parametrize("target", ["myriad", "trt"])
@pytest.mark.parametrize("folder", ["models", "field", "regressions"])
def test_shared_models_are_right_and_wholly_on_the_device(shared, folder, target):
    off_device = check_cases(shared, shared / "cases" / folder, target)
    assert set(off_device) <= {"mtcnn"}
