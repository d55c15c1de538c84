"""Holds a rule against ONNX's reference."""

from edgedeploy.graph import rewrite
from edgedeploy.graph.load import load
from edgedeploy.graph.runner import Runner
from tests.support.models import assert_same, reference, single_node


def apply_rule(rule, model):
    """The model's graph with the rule applied once to each node that it names. Decline passes through."""
    return rewrite(load(model), lambda op, node: rule(op, node) if {node.op, "*"} & set(rule.ops) else None)


def check_rule(rule, op, *operands, outputs=1, expected=None, **attrs):
    """`expected` lists the outputs, for the few forms that the reference lacks or gets wrong."""
    model, feeds = single_node(op, *operands, outputs=outputs, **attrs)
    graph = apply_rule(rule, model)
    want = reference(model, feeds) if expected is None else dict(zip(graph.outputs, expected, strict=True))
    for name, value in load(model).outputs.items():
        assert (graph.outputs[name].dtype, graph.outputs[name].shape) == (value.dtype, want[name].shape)
    assert_same(Runner(graph)(feeds), want, max(rule.bound, 1e-5))
    return graph
