import subprocess
import sys
import tracemalloc

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper, numpy_helper

from edgedeploy import sources
from edgedeploy.graph.onnx_file import read_model
from edgedeploy.support.errors import ModelError, UsageError
from tests.support.models import make_model, normal
from tests.support.sources import locate, run_reference

X, WEIGHTS = normal(2, 40), normal(40, 30, seed=1)


def dense(weights=WEIGHTS):
    nodes = [helper.make_node("MatMul", ["x", "w"], ["hidden"], "dense"), helper.make_node("Relu", ["hidden"], ["y"])]
    return make_model(nodes, {"x": X}, ["y"], {"w": weights}, opset=17)


def save_external(path, location="weights.data", weights=WEIGHTS):
    """Writes the data as weights.data, whatever the model then says of it."""
    model = dense(weights)
    path.with_name("weights.data").write_bytes(weights.tobytes())
    (tensor,) = model.graph.initializer
    tensor.ClearField("raw_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value=location)
    path.write_bytes(model.SerializeToString())
    return path


@given(
    st.lists(
        st.tuples(st.sampled_from(["float32", "float16", "int64", "bool"]), st.integers(0, 3000), st.booleans()),
        max_size=4,
    )
)
def test_every_initializer_is_read_as_onnx_reads_it(tmp_path_factory, forms):
    arrays = {f"w{index}": (normal(size, seed=index) * 9).astype(dtype) for index, (dtype, size, _) in enumerate(forms)}
    model = make_model([], {}, [], arrays)
    for tensor, (_, _, listed) in zip(model.graph.initializer, forms, strict=True):
        if listed:
            tensor.CopyFrom(helper.make_tensor(tensor.name, tensor.data_type, tensor.dims, arrays[tensor.name]))
    path = tmp_path_factory.getbasetemp() / "initializers.onnx"
    onnx.save(model, path)
    read, weights = read_model(path)
    assert [tensor.name for tensor in read.graph.initializer] == list(arrays)
    for tensor in read.graph.initializer:
        array = weights[tensor.name] if tensor.name in weights else numpy_helper.to_array(tensor)
        np.testing.assert_array_equal(array, arrays[tensor.name], strict=True)


def test_large_weights_are_held_once(tmp_path):
    weights = np.zeros((40, 100_000), "float32")
    onnx.save(dense(weights), tmp_path / "model.onnx")
    read_model(tmp_path / "model.onnx")
    tracemalloc.start()
    model, _ = read_model(tmp_path / "model.onnx")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.1 * weights.nbytes
    assert model.ByteSize() < 1000


def test_external_data_is_read_and_fingerprinted(tmp_path):
    located = locate(save_external(tmp_path / "model.onnx"))
    np.testing.assert_allclose(run_reference(located, {"x": X})["y"], np.maximum(X @ WEIGHTS, 0), atol=1e-5)
    before = sources.fingerprint(located)
    save_external(tmp_path / "model.onnx", weights=WEIGHTS + 1)
    assert sources.fingerprint(located) != before


@pytest.mark.parametrize(("kept", "words"), [(None, "not in"), (100, "truncated")])
def test_missing_or_short_external_data_names_the_file(tmp_path, kept, words):
    path = save_external(tmp_path / "model.onnx")
    (tmp_path / "weights.data").unlink()
    if kept:
        (tmp_path / "weights.data").write_bytes(bytes(kept))
    with pytest.raises(UsageError, match=rf"weights\.data.*{words}"):
        read_model(path)


@pytest.mark.parametrize("location", ["../outside.data", "sub/../../outside.data", "{root}/outside.data", "link"])
def test_external_data_outside_the_folder_is_never_read(tmp_path, location):
    (tmp_path / "outside.data").write_bytes(WEIGHTS.tobytes())
    (tmp_path / "model").mkdir()
    (tmp_path / "model/link").symlink_to(tmp_path / "outside.data")
    path = save_external(tmp_path / "model/model.onnx", location.format(root=tmp_path))
    for read in (lambda: read_model(path), lambda: run_reference(locate(path), {"x": X})):
        with pytest.raises(UsageError, match="outside the model's folder"):
            read()


def test_a_download_cache_may_link_a_model_and_its_data(tmp_path):
    for folder in ("blobs", "snapshot"):
        (tmp_path / folder).mkdir()
    save_external(tmp_path / "blobs/model.onnx")
    for name in ("model.onnx", "weights.data"):
        (tmp_path / "snapshot" / name).symlink_to(tmp_path / "blobs" / name)
    np.testing.assert_array_equal(read_model(tmp_path / "snapshot/model.onnx")[1]["w"], WEIGHTS)


@pytest.mark.parametrize(("second_opinion", "runtime"), [(False, "ONNX Runtime"), (True, "onnx.reference")])
def test_the_reference_can_be_cut_and_given_another_size(tmp_path, second_opinion, runtime):
    onnx.save(dense(), tmp_path / "model.onnx")
    x, request = normal(5, 40), sources.Request(outputs=("hidden",))
    result = sources.reference_outputs(
        locate(tmp_path / "model.onnx"), request, [{"x": x}], second_opinion=second_opinion
    )
    assert result.runtime.startswith(runtime)
    np.testing.assert_allclose(result.outputs[0]["hidden"], x @ WEIGHTS, atol=1e-5)


def test_a_source_that_nothing_can_run_says_why(tmp_path):
    onnx.save(dense(), tmp_path / "model.onnx")
    with pytest.raises(ModelError, match="nothing to verify against"):
        run_reference(locate(tmp_path / "model.onnx"), {"x": normal(2, 7)})


@pytest.mark.parametrize(("name", "hint"), [("hiden", "did you mean 'hidden'"), ("dense", "its output is 'hidden'")])
def test_an_unknown_output_offers_the_right_name(tmp_path, name, hint):
    onnx.save(dense(), tmp_path / "model.onnx")
    with pytest.raises(UsageError, match=hint):
        sources.import_model(locate(tmp_path / "model.onnx"), sources.Request(outputs=(name,)), tmp_path)


def test_finding_and_hashing_a_model_imports_no_numerical_library(tmp_path):
    script = (
        "import sys; from edgedeploy import sources; from edgedeploy.recipe.schema import Source;"
        "found = sources.locate(Source(path=sys.argv[1])); sources.fingerprint(found); sources.tool_versions(found);"
        "print({'numpy', 'onnx', 'tensorflow'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script, save_external(tmp_path / "model.onnx")]
    assert subprocess.check_output(command, text=True).strip() == "set()"


def test_the_reference_of_an_integer_product_does_not_saturate(tmp_path):
    x, weights = np.full((1, 4), 255, "uint8"), np.full((4, 2), 127, "int8")
    model = make_model(
        [helper.make_node("MatMulInteger", ["x", "w"], ["y"])], {"x": x}, ["y"], {"w": weights}, opset=17
    )
    onnx.save(model, tmp_path / "model.onnx")
    assert run_reference(locate(tmp_path / "model.onnx"), {"x": x})["y"].tolist() == [[4 * 255 * 127] * 2]
