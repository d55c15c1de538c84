import numpy as np
import pytest

import edgedeploy
from edgedeploy.graph.runner import Runner
from edgedeploy.support.errors import ModelError
from tests.support.models import assert_same, normal
from tests.support.projects import by_ort, normalised, parse, project

RANGE = {"min": 1, "opt": 3, "max": 6}
WEIGHTS = {"w": normal(6, 6, seed=1), "token": normal(1, 1, 6, seed=2), "lw": normal(1, 12, 6), "lr": normal(1, 12, 3)}


def ints(name, *values):
    return f"{name} = Constant<value_ints = {list(values)}>()"


def model_of(body, batch=1):
    return parse(f"g (float[{batch}, 4, 6] x) => (float[] y) {{ {body} }}", weights=WEIGHTS)


# A body, and the axis of y that holds the rows.
BAKED = {
    "flattened": (f"{ints('s', 1, 24)} y = Reshape(x, s)", 0),
    "multiple": (f"{ints('s', 4, 6)} {ints('t', 1, 4, 6)} a = Reshape(x, s) b = MatMul(a, w) y = Reshape(b, t)", 0),
    "inferred": (f"{ints('s', 1, -1, 3)} a = Reshape(x, s) y = Softmax(a)", 0),
    "class_token": ("y = Concat<axis = 1>(token, x)", 0),
    "expand": (f"{ints('s', 1, 4, 6)} a = ReduceMax<axes = [1]>(x) y = Expand(a, s)", 0),
    "squeezed": (f"{ints('z', 0)} a = Squeeze(x, z) b = MatMul(a, w) {ints('t', 1, 4, 6)} y = Reshape(b, t)", 0),
    "resized_by_sizes": (f"{ints('s', 1, 4, 12)} y = Resize(x, , , s)", 0),
    "slice_assignment": (
        "i = Constant<value = int64[1, 2, 2] {0, 3, 0, 1}>() a = GatherND(x, i) b = Neg(a) y = ScatterND(x, i, b)",
        0,
    ),
    "sequence_first": (
        f"a = Transpose<perm = [1, 0, 2]>(x) {ints('s', 4, 6)} b = Reshape(a, s) c = MatMul(b, w) "
        f"{ints('h', 4, 2, 3)} d = Reshape(c, h) e = Softmax(d) {ints('t', 4, 1, 6)} y = Reshape(e, t)",
        1,
    ),
    "lstm_with_a_state": (
        "a = Transpose<perm = [1, 0, 2]>(x) h = Constant<value = float[1, 1, 3] {1, 2, 3}>() "
        "all, y = LSTM<hidden_size = 3>(a, lw, lr, , , h)",
        1,
    ),
}


@pytest.mark.parametrize("batch", [RANGE, 5])
@pytest.mark.parametrize("case", BAKED)
def test_a_freed_batch_gives_each_row_its_own_result(case, batch):
    body, axis = BAKED[case]
    model = model_of(body)
    result = normalised(model, batch=batch)
    x = normal(5, 4, 6, seed=3)
    rows = np.concatenate([by_ort(model, {"x": row[None]})["y"] for row in x], axis)
    assert_same(Runner(result.graph)({"x": x}), {"y": rows})
    assert result.row_axes == {"y": axis}


def test_a_stored_batch_of_two_is_freed_too():
    model = model_of(f"{ints('s', 8, 6)} {ints('t', 2, 24)} a = Reshape(x, s) b = MatMul(a, w) y = Reshape(b, t)", 2)
    x = normal(3, 4, 6)
    assert_same(Runner(normalised(model, batch=3).graph)({"x": x}), {"y": (x @ WEIGHTS["w"]).reshape(3, 24)})


MIXING = {
    "mean": "[mixer] a = ReduceMean<axes = [0]>(x) y = Sub(x, a)",
    "softmax": "[mixer] y = Softmax<axis = 0>(x)",
    "gram": f"{ints('s', 1, 24)} a = Reshape(x, s) b = Transpose(a) [mixer] y = MatMul(a, b)",
    "contraction": f"{ints('s', 4, 6)} a = Reshape(x, s) b = Transpose(a) [mixer] y = MatMul(b, a)",
    "first_row": f"{ints('z', 0)} [mixer] y = Gather(x, z)",
    "joined": "[mixer] y = Concat<axis = 0>(x, x)",
    "running_sum": "z = Constant<value_int = 0>() [mixer] y = CumSum(x, z)",
}


@pytest.mark.parametrize("batch", [RANGE, 5])
@pytest.mark.parametrize("case", MIXING)
def test_a_graph_that_mixes_rows_is_refused_with_the_node(case, batch):
    with pytest.raises(ModelError, match=r"batch-mixes-rows.*node 'mixer'"):
        normalised(model_of(MIXING[case]), batch=batch)


@pytest.mark.parametrize("batch", [RANGE, 5])
def test_mixing_rows_is_refused_where_the_source_has_an_open_batch(tmp_path, batch):
    recipe = project(tmp_path, model_of(MIXING["mean"], "n"), batch=batch)
    with pytest.raises(ModelError, match=r"batch-mixes-rows.*node 'mixer'"):
        edgedeploy.build(recipe, "trt", tmp_path / "out")


def test_a_range_builds_an_engine_that_runs_at_any_size_within_it(tmp_path):
    build = edgedeploy.build(project(tmp_path, model_of(BAKED["multiple"][0]), batch=RANGE), "trt", tmp_path / "out")
    assert build.manifest.inputs[0].signature == "float32[1..6, 4, 6]"
    assert "row by row" in build.manifest.reference
    x = normal(5, 4, 6)
    assert_same(build.run({"x": x}), {"y": x @ WEIGHTS["w"]}, 3e-3)
    with pytest.raises(edgedeploy.EdgeDeployError, match=r"takes float32\[1\.\.6"):
        build.run({"x": normal(7, 4, 6)})


def test_myriad_asks_for_a_fixed_choice(tmp_path):
    with pytest.raises(ModelError, match="needs fixed shapes, but `batch` has a range") as raised:
        edgedeploy.build(project(tmp_path, model_of(BAKED["multiple"][0]), batch=RANGE), "myriad", tmp_path / "out")
    assert "targets.myriad.batch" in raised.value.hint
