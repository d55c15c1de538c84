import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgedeploy.graph import Decline
from edgedeploy.passes.rules import fourier as rules
from tests.support.maths import check, check_open_axes, few, shape_and_axis
from tests.support.models import Const, normal

flags = st.integers(0, 1)


@given(
    where=shape_and_axis(), parts=st.integers(1, 2), size=st.none() | st.integers(2, 9), inverse=flags, onesided=flags
)
def test_a_dft_may_pad_cut_invert_and_halve(where, parts, size, inverse, onesided):
    shape, axis = where
    x = normal(*shape, 1 + inverse if onesided else parts)
    attrs = {"inverse": inverse, "onesided": onesided}
    check(rules.dft_as_matmul, "DFT", x, size and Const(size), Const(axis - (axis < 0)), **attrs)


@pytest.mark.parametrize("rule", [rules.stft_as_convolution, rules.stft_as_frames])
@few
@given(size=st.integers(2, 8), hop=st.integers(1, 9), parts=st.integers(1, 2), windowed=flags, onesided=flags)
def test_an_stft_equals_the_reference(rule, size, hop, parts, windowed, onesided):
    window = Const(normal(size, seed=1)) if windowed else None
    check(rule, "STFT", normal(2, 21, parts), Const(hop), window, Const(size), onesided=onesided * (parts == 1))


def test_a_signal_may_have_any_length():
    operands = [normal(2, 40, 1), Const(4), Const(np.hanning(8))]
    check_open_axes(rules.stft_as_convolution, "STFT", *operands, axes={0: {0: "n", 1: "t"}}, onesided=1)


def test_a_huge_table_is_not_built():
    with pytest.raises(Decline, match="table of sines"):
        check(rules.dft_as_matmul, "DFT", normal(1, 16384, 1))
