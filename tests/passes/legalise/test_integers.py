import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgedeploy.graph.load import load
from edgedeploy.graph.runner import Runner
from edgedeploy.graph.schemas import type_code
from edgedeploy.passes.legalise.integers import widen_small_integers
from edgedeploy.support.journal import Journal
from tests.support.models import Const, assert_same, reference, single_node

NARROW = ["int8", "uint8", "int16", "uint16", "uint32"]


def spread(dtype, seed, size=24):
    limits = np.iinfo(dtype)
    inside = np.random.default_rng(seed).integers(limits.min, limits.max, size - 2, dtype)
    return np.concatenate([inside, np.array([limits.min, limits.max], dtype)])


def check(op, *operands, **attrs):
    model, feeds = single_node(op, *operands, **attrs)
    graph = widen_small_integers(load(model), Journal())
    for node in graph.nodes:
        for value in (*node.inputs, *node.outputs):
            if value.dtype.name in NARROW:
                assert node.op == "Cast"
                assert graph.is_output(value) or value in graph.inputs.values()
    assert_same(Runner(graph)(feeds), reference(model, feeds))


@pytest.mark.parametrize("op", ["Add", "Sub", "Mul", "Div", "Mod", "Max", "Less", "BitwiseXor"])
@pytest.mark.parametrize("dtype", NARROW)
def test_arithmetic_wraps_as_the_narrow_type_does(op, dtype):
    check(op, spread(dtype, 0), spread(dtype, 1) | 1)


@pytest.mark.parametrize("direction", ["LEFT", "RIGHT"])
@pytest.mark.parametrize("dtype", ["uint8", "uint16", "uint32"])
def test_shifts_drop_the_bits_that_leave(direction, dtype):
    check("BitShift", spread(dtype, 0), spread(dtype, 1) % 8, direction=direction)


@given(source=st.sampled_from([*NARROW, "int32", "int64"]), target=st.sampled_from(NARROW))
def test_casts_between_integers_wrap(source, target):
    if source != target:
        check("Cast", spread(source, 0), to=type_code(np.dtype(target)))


@pytest.mark.parametrize("dtype", NARROW)
def test_a_cast_from_float_truncates(dtype):
    x = np.array([-0.7, 0, 0.9, 1.5, 2.5, 126.99, *([-1.5, -127.9] if dtype.startswith("int") else [])], "float32")
    check("Cast", x, to=type_code(np.dtype(dtype)))


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_an_image_of_bytes_is_resized_in_float(mode):
    check("Resize", spread("uint8", 0).reshape(1, 1, 4, 6), None, Const([1.0, 1, 2, 2]), mode=mode)


def test_a_bit_cast_between_narrow_integers_wraps():
    check("BitCast", spread("int8", 0), to=type_code(np.dtype("uint8")))


@pytest.mark.parametrize("bits", [1, 3, 5])
def test_codes_are_packed_and_unpacked_in_wide_types(bits):
    check("Pack", spread("uint8", 0) % 2**bits, bits=bits)
    check("Unpack", spread("uint8", 0, size=3 * bits), Const(24), bits=bits)
