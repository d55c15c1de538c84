from tests.support.cases import check_cases, operator_cases


def test_the_standards_operator_cases_are_right_or_refused(shared, tmp_path):
    check_cases(shared, operator_cases(shared, tmp_path), "myriad", "--on-device", 720, "--right", 760)
