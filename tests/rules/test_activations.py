from hypothesis import given
from hypothesis import strategies as st

from edgedeploy.rules import activations
from tests.support.models import normal
from tests.support.rules import check_rule


@given(shape=st.lists(st.integers(1, 4), max_size=4), alpha=st.floats(0.125, 2), beta=st.floats(-1, 1))
def test_hard_sigmoid_equals_a_clipped_line(shape, alpha, beta):
    check_rule(activations.hard_sigmoid_as_clip, "HardSigmoid", normal(*shape, scale=3), alpha=alpha, beta=beta)
