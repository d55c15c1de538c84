from tests.support.cases import operator_cases_off_the_device

REFUSED = [
    "bitcast_2d_float32_to_int32",
    "bitcast_float32_to_int32",
    "expm1_small_inputs_float32",
    "log1p_near_negative_one_float32",
    "log1p_small_inputs_float32",
    "logsoftmax_large_number",
    "softmax_large_number",
]


def test_every_operator_case_but_the_pinned_ones_is_right_on_the_device():
    assert operator_cases_off_the_device("myriad") == dict.fromkeys(REFUSED, "refused")
