import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgedeploy.passes.legalise.driver import find_obstacle
from edgedeploy.passes.optimise import optimise
from edgedeploy.support.journal import Journal
from edgedeploy_myriad.artifact.blob import read_blob
from edgedeploy_myriad.capabilities import MyriadCapabilities
from edgedeploy_myriad.polish import tuned
from tests.support.models import assert_same
from tests.support.myriad import Sketch, compile_graph, ops_of, random_network

MYRIAD = MyriadCapabilities()
SUM, REDUCE_SUM, MVN = 12, 113, 62  # the firmware's numbers


def polished(sketch):
    graph = tuned(MYRIAD.polish(optimise(sketch.graph, MYRIAD, Journal()), Journal()), Journal())
    assert_same(sketch.run(graph), sketch.run(), 1e-4)
    return graph


def stage_codes(graph, sketch, folder):
    return read_blob(compile_graph(graph, sketch.feeds, folder).folder / "model.blob").stage_codes


def separable_block(channels, size):
    def draw(op, s):
        x = s.f(1, channels, size, size)
        y = op.Conv(x, s.w(channels, 1, 3, 3), s.w(channels), group=channels, pads=[1] * 4)
        return op.Conv(y, s.w(channels, channels, 1, 1)) + x

    return Sketch(draw)


def test_a_narrow_separable_block_and_its_shortcut_become_one_stage(tmp_path):
    sketch = separable_block(16, 32)
    assert stage_codes(polished(sketch), sketch, tmp_path).count(38) == 1
    assert ops_of(polished(sketch)) == ["Conv"]


def test_a_wide_depthwise_convolution_is_not_made_dense():
    assert [node.attribute("group") for node in polished(separable_block(192, 32)).nodes] == [192, 1, None]


def test_heads_that_read_one_tensor_become_one_convolution():
    def draw(op, s):
        x = s.f(1, 8, 6, 6)
        heads = [op.Relu(op.Conv(x, s.w(channels, 8, 3, 3), s.w(channels))) for channels in (2, 5, 3)]
        return [op.Tanh(head) for head in (*heads, op.Conv(x, s.w(2, 8, 3, 3)))]

    ops = ops_of(polished(Sketch(draw)))
    assert (ops.count("Conv"), ops.count("Relu")) == (2, 1)


@pytest.mark.parametrize("stride", [1, 8])
def test_a_kernel_of_16_is_not_left_to_be_halved_with_its_bias_in_both_halves(stride, tmp_path):
    sketch = Sketch(lambda op, s: op.Relu(op.Conv(s.f(1, 8, 96), s.w(8, 8, 16), s.w(8), strides=[stride])))
    assert SUM in stage_codes(sketch.graph, sketch, tmp_path)
    assert SUM not in stage_codes(polished(sketch), sketch, tmp_path)


def test_a_sum_is_not_left_to_become_a_mean_times_a_count(tmp_path):
    sketch = Sketch(lambda op, s: op.ReduceSum(s.f(2, 3, 40), [2]))
    assert REDUCE_SUM not in stage_codes(sketch.graph, sketch, tmp_path)
    assert REDUCE_SUM in stage_codes(polished(sketch), sketch, tmp_path)


def test_a_layer_normalisation_is_not_left_to_the_mvn_stage(tmp_path):
    def draw(op, s):
        x = s.f(2, 5, 8)
        centred = x - op.ReduceMean(x, [2])
        return centred / op.Sqrt(op.ReduceMean(op.Pow(centred, 2.0), [2]) + 1e-3)

    sketch = Sketch(draw)
    assert MVN in stage_codes(sketch.graph, sketch, tmp_path)
    assert MVN not in stage_codes(polished(sketch), sketch, tmp_path)


@settings(max_examples=40)
@given(st.randoms(use_true_random=True))
def test_any_network_keeps_its_results_and_stays_legal_when_polished_twice(random):
    sketch = Sketch(lambda op, s: random_network(op, s, random))
    graph = MYRIAD.polish(polished(sketch), Journal())
    assert_same(sketch.run(graph), sketch.run(), 1e-4)
    assert not [node for node in graph.nodes if find_obstacle(node, MYRIAD, MYRIAD.opset)]


@settings(max_examples=20)
@given(st.randoms(use_true_random=True))
def test_any_polished_network_compiles_to_what_it_means(tmp_path_factory, random):
    sketch = Sketch(lambda op, s: random_network(op, s, random))
    result = compile_graph(polished(sketch), sketch.feeds, tmp_path_factory.mktemp("blob"))
    assert_same(result.outputs, sketch.run(), 5e-3)
