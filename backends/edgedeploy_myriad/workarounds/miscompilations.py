"""Forms that the compiler accepts and gets wrong, as executing its blobs has shown, and a right form for each.

The first line of a docstring is the reason that the manifest gives.
"""

from __future__ import annotations

from edgedeploy.graph import Value
from edgedeploy.passes.optimise.affine import per_channel
from edgedeploy.passes.optimise.folding import Fold, Site
from edgedeploy_myriad.lowering.kernels import has_the_engines_pads
from edgedeploy_myriad.workarounds.barriers import barrier


def _through(value: Value, *ops: str) -> Value:
    """The tensor before a run of these operators, each with one computed operand."""
    while (node := value.made_by(*ops)) and len(computed := [each for each in node.inputs if each.const is None]) == 1:
        value = computed[0]
    return value


def rectify_apart(site: Site) -> Value | None:
    """the Myriad compiler would drop this activation after a transposed convolution"""
    x = site.node.inputs[0]
    if not _through(x, "Add", "BatchNormalization", "Div", "Mul", "Reshape", "Sub").made_by("ConvTranspose"):
        return None
    return site.op.copy(site.node, [barrier(site.op, x), *site.node.operands[1:]])[0]


def pad_before_average(site: Site) -> Value | None:
    """the Myriad compiler would lose which sides of this average are padded"""
    op, pool, x = site.op, site.node, site.node.inputs[0]
    if has_the_engines_pads(pool) and not _through(x, "Reshape").made_by("Pad"):  # which would become the pool's pads
        return None
    pads, axes = pool.attrs["pads"], x.rank - 2
    padded = op.Pad(x, [0, 0, *pads[:axes], 0, 0, *pads[axes:]])
    return op.copy(pool, [barrier(op, padded)], pads=[0] * 2 * axes)[0]


def add_apart(site: Site) -> Value | None:
    """the Myriad compiler would take this constant for the bias of a 3-D convolution"""
    y, operands = site.node.output, site.node.inputs
    varies = any(each.const is not None and each.size > 1 and per_channel(each, y) is None for each in operands)
    if y.rank != 5 or not varies or not any(each.made_by("Conv") for each in operands):
        return None
    return site.op.copy(site.node, [each if each.const is not None else barrier(site.op, each) for each in operands])[0]


def pad_apart(site: Site) -> Value | None:
    """Model Optimizer would take this padding off the transposed convolution's own, whatever the stride"""
    x = site.node.inputs[0]
    return site.op.copy(site.node, [barrier(site.op, x), *site.node.operands[1:]])[0] if x.made_by("Pad") else None


def skip_unit_pool(site: Site) -> Value | None:
    """the Myriad compiler would drop this pool of one element, and its output with it"""
    attrs = site.node.attrs
    return barrier(site.op, site.node.inputs[0]) if {*attrs["kernel_shape"], *attrs["strides"]} == {1} else None


WORKAROUNDS: dict[str, tuple[Fold, ...]] = {
    "Add": (add_apart,),
    "Sub": (add_apart,),
    "AveragePool": (skip_unit_pool, pad_before_average),
    "ConvTranspose": (pad_apart,),
    "MaxPool": (skip_unit_pool,),
    "Relu": (rectify_apart,),
}
