from tests.support.cases import operator_cases_off_the_device

REFUSED = ["bitcast_2d_float32_to_int32", "bitcast_float32_to_int32"]


def test_every_operator_case_but_the_pinned_ones_is_right_on_the_device():
    assert operator_cases_off_the_device("trt") == dict.fromkeys(REFUSED, "refused")
