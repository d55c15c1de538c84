"""What the tests of the rules that move data share."""

import numpy as np
from hypothesis import assume

from edgedeploy.graph import Axis, Decline, ort, placeholder, rewrite
from edgedeploy.graph.load import load
from edgedeploy.graph.runner import Runner
from tests.support.models import assert_same, reference, single_node
from tests.support.rules import check_rule


def integers(low, high, *shape, seed=0, dtype="int64"):
    return np.random.default_rng(seed).integers(low, high, shape, dtype)


def by_runtime(op, *operands, outputs=1, opset=22, **attrs):
    """ONNX Runtime's outputs, for the forms that the reference lacks or gets wrong."""
    model, feeds = single_node(op, *operands, outputs=outputs, opset=opset, **attrs)
    return ort.Session(model.SerializeToString()).run(feeds)


def check_where_it_applies(rule, op, *operands, **attrs):
    """In a property test, an example that the rule declines does not count."""
    try:
        return check_rule(rule, op, *operands, **attrs)
    except Decline:
        assume(False)


def check_with_open_batch(rule, op, *operands, batched=("x0",), open_axes=(0,), **attrs):
    """The `open_axes` of the `batched` inputs are dynamic while the rule is applied."""
    model, feeds = single_node(op, *operands, **attrs)
    fixed = load(model)
    inputs = {
        name: placeholder(
            name,
            value.dtype,
            [
                Axis(f"axis{axis}") if name in batched and axis in open_axes else size
                for axis, size in enumerate(value.dims)
            ],
        )
        for name, value in fixed.inputs.items()
    }
    opened = rewrite(fixed, replace={fixed.inputs[name]: inputs[name] for name in inputs}, inputs=inputs)
    graph = rewrite(opened, lambda builder, node: rule(builder, node) if node.op == op else None)
    assert_same(Runner(graph)(feeds), reference(model, feeds))
