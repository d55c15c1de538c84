import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgedeploy.passes.rules.einsum import einsum_as_matmuls
from tests.support.maths import check, check_open_axes, whole
from tests.support.models import normal

SIZES = {"a": 2, "b": 3, "c": 1, "d": 4, "E": 2}


@settings(max_examples=60)
@given(terms=st.lists(st.text("abcdE", max_size=4), min_size=1, max_size=3), data=st.data())
def test_any_equation_equals_numpy(terms, data):
    letters = sorted(set("".join(terms)))
    result = data.draw(st.permutations(letters))[: data.draw(st.integers(0, len(letters)))]
    equation = ",".join(terms) + "->" + "".join(result)
    operands = [normal(*(SIZES[letter] for letter in term), seed=seed) for seed, term in enumerate(terms)]
    check(
        einsum_as_matmuls, "Einsum", *operands, equation=equation, expected=[np.asarray(np.einsum(equation, *operands))]
    )


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("...ij,...jk", [(2, 1, 3, 4), (1, 5, 4, 2)]),
        ("...ii -> ...i", [(2, 3, 3)]),
        ("b...i,i...->b...", [(2, 3, 4), (4, 3)]),
        ("ba", [(2, 3)]),
        ("ij,ij->i", [(2, 1), (2, 3)]),
    ],
)
def test_ellipses_broadcasts_and_implicit_results(equation, shapes):
    operands = [whole(*shape, seed=seed, limit=9000) for seed, shape in enumerate(shapes)]
    check(einsum_as_matmuls, "Einsum", *operands, equation=equation)


def test_batch_and_sequence_may_both_be_open():
    x, axes = normal(2, 5, 3, 4), {0: "n", 1: "t"}
    check_open_axes(einsum_as_matmuls, "Einsum", x, x, equation="bqhd,bkhd->bhqk", axes={0: axes, 1: axes})
    check_open_axes(einsum_as_matmuls, "Einsum", x, normal(3, 4, 6), equation="bthd,hde->bte", axes={0: axes})
