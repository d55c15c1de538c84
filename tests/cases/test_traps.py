import pytest

from tests.support.cases import check_cases


@pytest.mark.parametrize("target", ["myriad", "trt", "jetson-nano"])
@pytest.mark.parametrize("case", ["hashed*", "pool*", "relu*", "upper*"])
def test_no_trap_gives_a_wrong_build(shared, target, case):
    refused = {"hashed_ids_past_int32": "refused"} if case == "hashed*" and target != "trt" else {}
    assert check_cases(shared, shared / "cases/traps", target, "--only", case) == refused
