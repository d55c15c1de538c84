"""The expected values are TensorFlow's own, from eager execution as the models were saved."""

import shutil

import numpy as np
import pytest

import edgedeploy
from edgedeploy import sources
from edgedeploy.sources import Request
from edgedeploy.support.errors import ModelError, UsageError
from tests.support.models import assert_same
from tests.support.sources import PORTABLE, TENSORFLOW_ONLY, locate, run_imported, run_reference, sample


def assert_both_match(located, feeds, expected, folder, request=None):
    for got in (run_imported(located, feeds, folder, request), run_reference(located, feeds, request)):
        assert {name: array.dtype for name, array in got.items()} == {name: y.dtype for name, y in expected.items()}
        assert_same(got, expected)


def refusal(located, folder, request=None, error=UsageError):
    with pytest.raises(error) as raised:
        sources.import_model(located, request or Request(), folder)
    return raised.value


@pytest.mark.parametrize("shapes", ["", "_open"])
@pytest.mark.parametrize("name", PORTABLE + TENSORFLOW_ONLY)
def test_ops_compute_what_tensorflow_does(zoo, tmp_path, name, shapes):
    feeds, expected = sample(zoo / name)
    got = run_imported(locate(zoo / "functions", signature=name + shapes), feeds, tmp_path)
    assert [got[key].dtype for key in expected] == [array.dtype for array in expected.values()]
    assert_same(got, expected)


def test_a_saved_model_of_keras_2_loads_with_its_optimiser(zoo, tmp_path):
    assert_both_match(locate(zoo / "keras2_saved"), *sample(zoo / "keras2_saved"), tmp_path)


def test_a_saved_model_can_be_cut_inside_a_function(zoo, tmp_path):
    feeds, _ = sample(zoo / "keras2_saved")
    located, request = locate(zoo / "keras2_saved"), Request(outputs=("flatten/Reshape",))
    got = run_imported(located, feeds, tmp_path, request)
    assert got["flatten/Reshape"].shape == (1, 12)
    assert_same(got, run_reference(located, feeds, request))


@pytest.mark.parametrize("file", ["keras2.h5", "keras2.keras", "keras3.keras"])
@pytest.mark.parametrize("output", ["score", "conv"])
def test_keras_files_keep_their_layer_names_and_their_generations_meaning(zoo, tmp_path, file, output):
    feeds, expected = sample(zoo / file.partition(".")[0])
    request = Request(outputs=None if output == "score" else (output,))
    assert_both_match(locate(zoo / file), feeds, {output: expected[output]}, tmp_path, request)


@pytest.mark.parametrize("file", ["recurrent2.h5", "recurrent2", "recurrent_lite.tflite", "recurrent3.keras"])
def test_recurrent_layers_convert_from_every_format(zoo, tmp_path, file):
    located = locate(zoo / file, signature="serving_default" if file.endswith("tflite") else None)
    feeds, expected = sample(zoo / file.partition(".")[0])
    if file.endswith("tflite"):  # its LSTM is fused, and so has state
        feeds |= dict.fromkeys(("lstm_h", "lstm_c"), np.zeros((2, 3), "float32"))
        for got in (run_imported(located, feeds, tmp_path), run_reference(located, feeds)):
            assert_same({name: got[name] for name in expected}, expected)
    else:
        assert_both_match(located, feeds, expected, tmp_path)


@pytest.mark.parametrize("path", ["tensorflow1", "frozen.pb"])
@pytest.mark.parametrize("output", ["y", "hidden"])
def test_tensorflow_1_graphs_take_frozen_inputs_ranks_and_cuts(zoo, tmp_path, path, output):
    feeds, expected = sample(zoo / "tensorflow1")
    request = Request(None if output == "y" else (output,), {"gain": 0.5}, {"x": 2})
    assert_both_match(locate(zoo / path), feeds, {output: expected[output]}, tmp_path, request)


@pytest.mark.parametrize("path", ["tensorflow1", "frozen.pb"])
def test_a_build_with_a_frozen_input_takes_only_the_others(zoo, tmp_path, path):
    feeds, expected = sample(zoo / "tensorflow1")
    settings = {"rename.gain": "factor", "inputs.factor.value": 0.5, "inputs.x.shape": list(feeds["x"].shape)}
    build = edgedeploy.build(zoo / path, "myriad", tmp_path / "out", settings=settings)
    assert [port.name for port in build.manifest.device_inputs] == ["x"]
    assert_same(build.run({"x": feeds["x"]}), {"y": expected["y"]}, 0.01)


@pytest.mark.parametrize("file", ["lambda.keras", "lambda.h5"])
def test_a_lambda_runs_only_on_opt_in(zoo, tmp_path, file):
    error = refusal(locate(zoo / file), tmp_path)
    assert ("'triple'" in error.message, "source.allow_code" in error.hint) == (True, True)
    x = np.float32([[1, 2, 3]])
    assert_both_match(locate(zoo / file, allow_code=True), {"x": x}, {"triple": x * 3}, tmp_path)


def test_a_module_with_no_signature_is_refused_with_the_lines_that_save_it(shared, tmp_path):
    error = refusal(locate(shared / "cases/field/denorm_loop/saved_model_no_signature"), tmp_path, error=ModelError)
    assert "tf.TensorSpec(" in error.hint
    assert "signatures=" in error.hint


def test_weights_without_an_architecture_are_refused(zoo):
    with pytest.raises(UsageError, match="weights without an architecture"):
        locate(zoo / "weights.h5")


def test_an_architecture_without_its_weights_is_refused(zoo, tmp_path):
    shutil.copy(zoo / "keras2_saved/saved_model.pb", tmp_path)
    assert refusal(locate(tmp_path), tmp_path / "out").code == "missing-weights"
    assert refusal(locate(zoo / "unfrozen.pb"), tmp_path / "out", Request(outputs=("y",))).code == "missing-weights"


@pytest.mark.parametrize(
    ("path", "source", "request_", "words"),
    [
        ("refused", {}, Request(), "source.signature="),
        ("refused", {"signature": "invers"}, Request(), "did you mean 'inverse'"),
        ("frozen.pb", {}, Request(outputs=("hiden",)), "did you mean 'hidden'"),
        ("frozen.pb", {}, Request(frozen={"gian": 1}), "did you mean 'gain'"),
        ("frozen.pb", {}, Request(frozen={"gain": [1, 2]}), "cannot hold the value [1, 2]"),
        ("keras2.h5", {}, Request(outputs=("scor",)), "did you mean 'score'"),
    ],
)
def test_a_slip_in_the_recipe_is_explained(zoo, tmp_path, path, source, request_, words):
    assert words in str(refusal(locate(zoo / path, **source), tmp_path, request_))


@pytest.mark.parametrize(
    ("signature", "words"),
    [("stateful", "keeps no state"), ("random", "random"), ("inverse", "invert"), ("writes", "WriteFile")],
)
def test_what_no_device_can_do_is_refused_by_name(zoo, tmp_path, signature, words):
    assert words in refusal(locate(zoo / "refused", signature=signature), tmp_path, error=ModelError).message


def test_a_model_that_writes_files_is_never_run(zoo):
    with pytest.raises(ModelError, match="WriteFile"):
        run_reference(locate(zoo / "refused", signature="writes"), {"x0": np.ones((2, 2), "float32")})
    assert not (zoo / "written").exists()


@pytest.mark.parametrize("name", ["own3.keras", "own2.h5"])
def test_a_layer_of_the_users_own_is_named_in_the_recipe(zoo, tmp_path, name):
    feeds, expected = sample(zoo / name.partition(".")[0])
    with pytest.raises(edgedeploy.EdgeDeployError, match=r"Gain.*\n.*source\.modules"):
        run_imported(locate(zoo / name), feeds, tmp_path)
    assert_same(run_imported(locate(zoo / name, modules=[zoo / "layers.py"]), feeds, tmp_path), expected)


@pytest.mark.parametrize("name", ["prepared3", "prepared2"])
def test_an_h5_file_may_hold_kerass_own_preprocessing(zoo, tmp_path, name):
    feeds, expected = sample(zoo / name)
    assert_same(run_imported(locate(zoo / f"{name}.h5"), feeds, tmp_path), expected)
