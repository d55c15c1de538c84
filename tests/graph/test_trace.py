import numpy as np
import onnxruntime
import pytest

from edgedeploy.graph import ort
from edgedeploy.graph.export import export
from edgedeploy.graph.load import load
from edgedeploy.graph.runner import Runner
from edgedeploy.support import limits
from edgedeploy.support.errors import ModelError
from tests.support.models import assert_same, normal
from tests.support.projects import by_ort, parse


def traced(model, feeds):
    graph = load(model)
    assert_same(Runner(graph)(feeds), by_ort(model, feeds))
    return graph


def ops(graph):
    return [node.op for node in graph.nodes]


def test_shape_arithmetic_folds_into_one_reshape():
    model = parse("""g (float[2, 3, 4] x) => (float[?, ?] y) <int64[1] zero = {0}, int64[1] rest = {-1}> {
        shape = Shape(x)
        rows = Gather(shape, zero)
        target = Concat<axis = 0>(rows, rest)
        y = Reshape(x, target)
    }""")
    graph = traced(model, {"x": normal(2, 3, 4)})
    assert ops(graph) == ["Reshape"]
    assert graph.outputs["y"].shape == (2, 12)


def test_slicing_a_whole_shape_vector_keeps_it():
    model = parse("""g (float[n, 3] x) => (float[?, ?] y) <int64[1] a = {0}, int64[1] b = {9}> {
        shape = Shape(x)
        same = Slice(shape, a, b)
        y = Reshape(x, same)
    }""")
    assert ops(traced(model, {"x": normal(2, 3)})) == []


def test_tiny_epsilons_and_factors_survive():
    model = parse("""g (float[3] x) => (float[3] y) <float eps = {1e-12}, float near = {1.000005}> {
        a = Add(x, eps)
        y = Mul(a, near)
    }""")
    assert ops(load(model)) == ["Add", "Mul"]


IF = """g (float[3] x) => (float[?] y) <float zero = {0}, int64 three = {3}> {
    %s
    y = If(choice) <then_branch = t () => (float[?] a) { a = Relu(x) }, else_branch = e () => (float[?] b) { b = %s }>
}"""
BY_DATA = "total = ReduceSum<keepdims = 0>(x) choice = Greater(total, zero)"


def test_if_on_a_shape_is_resolved():
    model = parse(IF % ("size = Size(x) choice = Equal(size, three)", "Neg(x)"))
    assert ops(traced(model, {"x": normal(3)})) == ["Relu"]


@pytest.mark.parametrize("sign", [1, -1])
def test_if_on_data_selects_between_branches_of_one_shape(sign):
    graph = traced(parse(IF % (BY_DATA, "Neg(x)")), {"x": np.array([3, -1, 2], "float32") * sign})
    assert "If" not in ops(graph)


@pytest.mark.parametrize("sign", [1, -1])
def test_if_with_branches_of_two_shapes_is_kept_and_blamed(sign):
    graph = traced(parse(IF % (BY_DATA, "Concat<axis = 0>(x, x)")), {"x": np.array([3, -1, 2], "float32") * sign})
    assert graph.outputs["y"].dims[0].cause == "node 'y' (If)"


LOOP = """g (float[4] x) => (float[4] last, float[?, 4] rows) <int64 trips = {%d}, bool go = {1}, float top = {40}> {
    [loop] last, rows = Loop(trips, go, x) <body = b (int64 i, bool c, float[4] s) => (bool d, float[4] t, float[4] u) {
        step = Cast<to = 1>(i)
        moved = Add(s, x)
        t = Add(moved, step)
        u = Neg(t)
        %s
    }>
}"""


def test_a_counted_loop_is_unrolled_with_its_scan_output():
    graph = traced(parse(LOOP % (5, "d = Identity(c)")), {"x": normal(4)})
    assert "Loop" not in ops(graph)
    assert graph.outputs["rows"].shape == (5, 4)


def test_a_loop_that_the_data_ends_is_kept_and_still_runs():
    model = parse(LOOP % (99, "most = ReduceMax<keepdims = 0>(t) d = Less(most, top)"))
    assert ops(traced(model, {"x": np.ones(4, "float32")})) == ["Loop"]


def test_a_loop_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "LOOP_TRIPS", 50)
    with pytest.raises(ModelError, match=r"loop-too-long.*'loop'"):
        load(parse(LOOP % (10**12, "d = Identity(c)")))


def test_a_graph_past_the_node_limit_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "NODES", 100)
    with pytest.raises(ModelError, match="too-many-nodes"):
        load(parse(LOOP % (90, "d = Identity(c)")))


def test_a_huge_constant_is_refused_before_it_is_made():
    model = parse("""g (float[1] x) => (float[?, ?] y) <int64[2] shape = {1000000, 1000000}> {
        [fill] big = ConstantOfShape(shape)
        y = Add(x, big)
    }""")
    with pytest.raises(ModelError, match=r"constant-too-large.*'fill'"):
        load(model)


def test_scan_is_unrolled_along_any_axis_and_direction():
    model = parse("""g (float[2] s, float[2, 5] x) => (float[2] total, float[2, 5] y) {
        total, y = Scan(s, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
            scan_output_axes = [1], body = b (float[2] a, float[2] v) => (float[2] c, float[2] o) {
                c = Add(a, v)
                o = Relu(c)
            }>
    }""")
    assert "Scan" not in ops(traced(model, {"s": normal(2), "x": normal(2, 5, seed=1)}))


def test_a_sequence_built_in_a_loop_becomes_a_concat():
    model = parse("""g (float[3, 2] x) => (float[3, 2] y) <int64 trips = {3}, bool go = {1}> {
        empty = SequenceEmpty()
        full = Loop(trips, go, empty) <body = b (int64 i, bool c, seq(float[2]) s) => (bool d, seq(float[2]) t) {
            row = Gather(x, i)
            doubled = Add(row, row)
            t = SequenceInsert(s, doubled)
            d = Identity(c)
        }>
        y = ConcatFromSequence<axis = 0, new_axis = 1>(full)
    }""")
    assert ops(traced(model, {"x": normal(3, 2)}))[-1] == "Concat"


FUNCTION = """g (float[3] x) => (float[3] y) { [call] y = local.Leak<slope = 0.25>(x) }
<domain: "local", opset_import: ["": 17, "local": 1]>
Leak <slope> (a) => (b) { b = %s }"""


def test_functions_are_inlined_under_the_callers_name():
    model = parse(FUNCTION % "LeakyRelu<alpha: float = @slope>(a)", domains=["local"])
    (node,) = traced(model, {"x": normal(3)}).nodes
    assert (node.op, node.origin, node.attrs["alpha"]) == ("LeakyRelu", "call", 0.25)


def test_a_function_that_calls_itself_is_refused():
    with pytest.raises(ModelError, match="nesting-too-deep"):
        load(parse(FUNCTION % "local.Leak(a)", domains=["local"]))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Add(x, ghost)", "reads 'ghost', which nothing"),
        ("a = Add(x, y) y = Relu(a)", "depends on its own output"),
        ("t = Constant<value_ints = [5]>() [shape] y = Reshape(x, t)", "node 'shape' .* 3 values do not fill"),
    ],
)
def test_a_broken_graph_is_explained(body, message):
    with pytest.raises(ModelError, match=message):
        load(parse(f"g (float[3] x) => (float[3] y) {{ {body} }}"))


def test_nodes_may_be_stored_in_any_order():
    graph = load(parse("g (float[3] x) => (float[3] y) { y = Neg(a) a = Relu(x) }"))
    assert ops(graph) == ["Relu", "Neg"]


def test_a_saved_graph_holds_its_weights_and_is_the_same_each_time(tmp_path):
    weights = normal(64, 64).T
    model = parse("g (float[2, 64] x) => (float[2, 64] y) { y = MatMul(x, w) }", weights={"w": weights})
    for name in ("a", "b"):
        export(load(model), ort.OPSET).save(tmp_path / name)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    x = normal(2, 64, seed=1)
    np.testing.assert_allclose(
        onnxruntime.InferenceSession(tmp_path / "a").run(None, {"x": x})[0], x @ weights, atol=1e-4
    )
