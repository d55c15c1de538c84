import numpy as np
import pytest

from tests.support.projects import parse
from tools.operator_cases import Example, verdict

X = np.array([-1, 2], "float32")


@pytest.mark.parametrize(
    ("answer", "outcome"), [([0, 2], "device"), ([0, 2.1], "wrong"), ([0, np.nan], "wrong"), ([[0, 2]], "wrong")]
)
def test_a_build_is_held_against_the_standards_answer(tmp_path, answer, outcome):
    model = parse("g (float[2] x) => (float[2] y) { y = Relu(x) }")
    assert verdict(Example("relu", model, [X], [np.array(answer, "float32")]), "myriad", tmp_path)[0] == outcome
