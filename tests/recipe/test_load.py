import json
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgedeploy.contracts.family import Profile
from edgedeploy.pipeline.targets import registry
from edgedeploy.pipeline.targets.recipes import load_recipe
from edgedeploy.recipe.schema import Range, Settings
from edgedeploy.support.errors import UsageError


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recipes")
    (folder / "photos").mkdir()
    for name in ("m.onnx", "rule.py", "photos/a.jpg", "photos/b.jpg", "photos/c.png"):
        (folder / name).touch()
    return folder


@pytest.fixture(scope="module")
def resolve(folder):
    def resolve(text="", target="myriad", **flags):
        data = text if isinstance(text, bytes) else f"source: m.onnx\n{text}".encode()
        (folder / "r.yaml").write_bytes(data)
        return load_recipe(folder / "r.yaml", **flags).resolve(target)

    return resolve


def test_later_layers_win_whatever_their_order_in_the_file(resolve):
    text = "targets:\n  oak-d: {opset: 10}\n  myriad: {opset: 11, tolerance: 0.5, shaves: 4}\nopset: 12\nbatch: 3\n"
    assert resolve(text, "trt").settings.opset == 12
    assert resolve(text, "myriad").settings.opset == 11
    camera = resolve(text, "oak-d")
    assert (camera.settings.opset, camera.settings.tolerance, camera.settings.batch) == (10, 0.5, 3)
    assert camera.options.shaves == 4
    assert resolve(text, "oak-d", sets=["opset=9"]).settings.opset == 9
    assert resolve(text, "oak-d", sets=["targets.myriad.opset=8", "targets.trt.opset=9"]).settings.opset == 8


def test_a_profiles_defaults_lie_below_the_recipe(resolve, monkeypatch):
    board = Profile("board", "myriad", "", {"opset": 9, "precision": "fp32", "shaves": 2})
    monkeypatch.setattr(registry, "profiles", lambda: {"board": board})
    resolved = resolve("opset: 11", "board")
    assert (resolved.settings.opset, resolved.settings.precision, resolved.options.shaves) == (11, "fp32", 2)


def test_mappings_merge_but_a_number_replaces_a_range(resolve):
    text = """batch: {min: 1, opt: 8, max: 32}
inputs: {x: {shape: [1, 3, 8, 8], image: {mean: 1}}}
targets: {myriad: {batch: 7, inputs: {x: {image: {scale: 2}}}}, trt: {batch: {max: 64}}}"""
    merged = resolve(text).settings
    assert (merged.batch, merged.inputs["x"].shape) == (7, (1, 3, 8, 8))
    assert (merged.inputs["x"].image.mean, merged.inputs["x"].image.scale) == (1, 2)
    assert resolve(text, "trt").settings.batch == Range(min=1, opt=8, max=64)
    assert resolve(text, sets=["batch=null"]).settings.batch is None


def test_paths_are_relative_to_the_recipe_and_those_in_flags_to_the_working_directory(resolve, folder, monkeypatch):
    monkeypatch.chdir(folder / "photos")
    found = resolve("rules: rule.py\nsamples: photos", sets=["custom_ops=[a.jpg]"]).settings
    assert (found.source.path, found.rules) == (str(folder / "m.onnx"), (folder / "rule.py",))
    assert (found.samples, found.custom_ops) == ((folder / "photos",), (folder / "photos/a.jpg",))


def test_samples_take_a_pattern_and_windows_separators(resolve, folder):
    found = resolve("samples: [photos/*.jpg, photos\\c.png]").settings.samples
    assert found == tuple(folder / "photos" / name for name in ("a.jpg", "b.jpg", "c.png"))


@pytest.mark.parametrize(
    "shape",
    ["1x3x224x224", "1,3,224,224", "[1, 3, 224, 224]", "(1, 3, 224, 224)", "1 X 3 X 224 X 224", "[1x3x224x224]"],
)
def test_a_shape_can_be_written_in_any_usual_way(resolve, shape):
    for found in (resolve(f"inputs:\n  x:\n    shape: {shape}"), resolve(inputs=[f"x={shape}"])):
        assert found.settings.inputs["x"].shape == (1, 3, 224, 224)


def test_outputs_need_no_brackets(resolve):
    assert (
        resolve(sets=["outputs=a:0,b"]).settings.outputs == resolve("outputs: a:0, b").settings.outputs == ("a:0", "b")
    )
    assert resolve("outputs: 'a,b'").settings.outputs == ("a,b",)


def test_a_flag_can_give_an_axis_a_range(resolve):
    assert resolve(inputs=["x=1:8:32x5"]).settings.inputs["x"].shape == (Range(min=1, opt=8, max=32), 5)
    assert resolve(sets=["batch=1:8:32"]).settings.batch == Range(min=1, opt=8, max=32)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_recipe_from_windows_reads_the_same(resolve, encoding):
    found = resolve("source: m.onnx # café\r\nprecision: FP32\r\ntolerance: 1e-2\r\n".encode(encoding)).settings
    assert (found.precision, found.tolerance) == ("fp32", 0.01)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("source: m.onnx\n# café\n".encode("cp1252"), r"line 2: this is not UTF-8.*\n.*save it as UTF-8"),
        ("source: m.onnx\ninputs:\n\xa0\xa0x: {shape: [1]}".encode(), r"(?s)line 3: .*no-break space"),
        ("source:\xa0m.onnx".encode(), r"(?s)line 1: .*no-break space"),
        ("source: m.onnx\nbatch:\xa02\nopset: 11".encode(), r"(?s)line [23]: .*no-break space"),
    ],
)
def test_text_that_yaml_reads_otherwise_than_it_looks_is_named(resolve, text, words):
    with pytest.raises(UsageError, match=words):
        resolve(text)


def test_a_no_break_space_inside_a_name_stays(resolve):
    assert resolve("outputs: [a\xa0b]").settings.outputs == ("a\xa0b",)


def test_either_slash_separates_in_a_recipe_and_a_flag_keeps_its_own(resolve):
    with pytest.raises(UsageError, match="photos/day, which does not exist"):
        resolve("samples: photos\\day")
    with pytest.raises(UsageError, match=r"photos\\day, which does not exist"):
        resolve(sets=["samples=photos\\day"])


def test_names_that_look_like_numbers_or_truth_values_stay_as_written(resolve):
    found = resolve("outputs: [010, 1.10, no]\nrename: {1e3: on}\ninputs: {007: {value: [1e-2, -.inf, 3]}}").settings
    assert (found.outputs, found.rename) == (("010", "1.10", "no"), {"1e3": "on"})
    assert found.inputs["007"].value == [0.01, -np.inf, 3]


@pytest.mark.parametrize("name", ["input.1", "a.b/c:0", "pixel.image", "x.shape"])
def test_a_tensor_name_in_a_flag_may_hold_dots(resolve, name):
    sets = [f"targets.myriad.inputs.{name}.image.mean=2", f"inputs.{name}.shape=1x2", f"rename.{name}=y"]
    found = resolve(sets=sets).settings
    assert (found.inputs[name].shape, found.inputs[name].image.mean, found.rename) == ((1, 2), 2, {name: "y"})


def test_python_callers_pass_their_own_values(resolve, folder):
    sets = {"inputs.k.value": np.array([1.5]), "samples": folder, "batch": Range(min=1, opt=2, max=3), "shaves": 3}
    found = resolve(sets=sets)
    assert (found.settings.inputs["k"].value, found.settings.samples) == ([1.5], (folder,))
    assert (found.settings.batch.max, found.options.shaves) == (3, 3)


def test_anchors_and_merge_keys_work(resolve):
    found = resolve("targets:\n  myriad: &m {shaves: 4, opset: 9}\n  oak: {<<: *m, opset: 8}", "oak")
    assert (found.options.shaves, found.settings.opset) == (4, 8)


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("\npresicion: fp16", 3, "did you mean 'precision'"),
        ("precision: float16", 2, "did you mean 'fp16'"),
        ("inputs:\n  x:\n    image: {std: 2}", 4, "did you mean 'scale'"),
        ("opset: 9\nbatch: 1\nopset: 11", 4, "'opset' is given twice, first on line 2"),
        ("shaves: 6", 2, "move it under targets.myriad"),
        ("targets:\n  miriad: {}", 3, "did you mean 'myriad'"),
        ("targets:\n  trt:\n    shaves: 6", 4, "a key of the myriad backend, not of trt"),
        ("targets:\n  oak-d:\n    shaves: 17", 4, "shaves must be less than or equal to 16"),
        ("targets:\n  trt:\n    tolerance: high", 4, "tolerance must be a number, but is 'high'"),
        ("targets:\n  trt: {source: m.onnx}", 3, "cannot have its own source"),
        ("opset: 3\ntargets: {myriad: {opset: 9}}", 2, "opset must be greater than or equal to 7"),
        ("inputs:\n  x:\n    shape:\n    - 1\n    - -1", 6, "inputs.x.shape[1] must be greater than 0"),
        ("inputs:\n  x: {shape: 1xNx4}", 3, "'N' is not a size"),
        ("inputs:\n  x: {value: [[1], 2]}", 3, "not a tensor"),
        ("inputs:\n  x: {image: {mean: [1, 2]}}", 3, "mean has 2 numbers"),
        ("inputs:\n  x: {image: {scale: 0}}", 3, "scale is 0"),
        ("inputs:\n  x:\n    image:", 4, "image is empty"),
        ("batch: {min: 4, opt: 2, max: 8}", 2, "out of order"),
        ("batch: {min: 1, max: 8}", 2, "batch.opt is missing"),
        ("batch: {min:1, opt:2, max:8}", 2, "space after"),
        ("batch: true", 2, "must be a whole number"),
        ("tolerance: .nan", 2, "tolerance must be"),
        ("outputs: [a, a]", 2, "'a' is used twice"),
        ("rules: rules.py", 2, "did you mean 'rule.py'"),
        ("inputs:\n\tx: 1", 3, "does not allow tabs"),
        ("opset: !!python/name:os.system", 2, "is not allowed"),
        ("---\nopset: 9", 3, "second document"),
        ("outputs: &a [*a]", 2, "refers to nothing"),
    ],
)
def test_a_mistake_is_named_with_its_line(resolve, text, line, words):
    with pytest.raises(UsageError, match=rf"(?s)r\.yaml, line {line}: .*{re.escape(words)}"):
        resolve(text)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"sets": ["precision"]}, "KEY=VALUE"),
        ({"sets": ["=1"]}, "the key is missing"),
        ({"sets": ["opset=[1"]}, "--set opset=[1: this is not valid YAML"),
        ({"sets": ["inputs.input.1.shpe=1x2"]}, "did you mean 'shape'"),
        ({"sets": ["shaves=4"]}, "--set targets.myriad.shaves="),
        ({"inputs": ["1x3x8x8"]}, "needs an input's name"),
    ],
)
def test_a_mistake_in_a_flag_names_the_flag(resolve, flags, words):
    with pytest.raises(UsageError, match=re.escape(words)):
        resolve(target="trt", **flags)


@pytest.mark.parametrize(
    ("data", "words"), [(b"", "empty"), (b"opset: 9", "source is missing"), (b"\0\1", "not UTF-8 text")]
)
def test_a_file_that_is_no_recipe_is_refused(resolve, data, words):
    with pytest.raises(UsageError, match=words):
        resolve(data)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("".join(f"k{i}: &k{i} [{f'*k{i - 1},' * 9 if i else 1}]\n" for i in range(10)), "100,000 values"),
        (f"a: &a 1\nb: [{'*a,' * 101}]", "100 aliases"),
        (f"a: {'[' * 100}{']' * 100}", "32 levels"),
        ("".join(f"k{i}: &k{i} [{f'*k{i - 1}' if i else 1}]\n" for i in range(40)), "32 levels"),
        ("#" * (4 << 20), "4 MiB"),
    ],
    ids=["values", "aliases", "nesting", "nesting through aliases", "size"],
)
def test_a_recipe_past_a_limit_is_refused(resolve, text, words):
    with pytest.raises(UsageError, match=f"recipe-limit.*{words}"):
        resolve(text)


@pytest.mark.parametrize(
    ("source", "name"),
    [("a/net.v2.onnx", "net.v2"), ("a/ssd/saved_model.pb", "ssd"), ("hf://me/bert/onnx/model.onnx", "bert")],
)
def test_a_bare_model_is_a_recipe_named_after_it(source, name):
    recipe = load_recipe(source)
    assert (recipe.name, recipe.source.path) == (name, source if "://" in source else str(Path.cwd() / source))


def test_a_folder_stands_for_the_recipe_in_it(tmp_path):
    (tmp_path / "recipe.yaml").write_text("source: hf://a/b/c.onnx")
    assert (load_recipe(tmp_path).name, load_recipe(tmp_path).source.path) == (tmp_path.name, "hf://a/b/c.onnx")


KEYS = [*Settings.model_fields, "targets", "myriad", "shaves", "shape", "image", "value", "min", "path", "mean", "x"]
WORDS = st.sampled_from(["m.onnx", "1x3", "fp16", "yolo", "", "[", "*", "~"]) | st.text(max_size=5)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 20) | st.floats() | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=3),
    max_leaves=6,
)


@settings(max_examples=150)
@given(st.lists(st.sampled_from(KEYS), min_size=1, max_size=4), VALUES)
def test_any_value_gives_the_same_settings_or_refusal_in_a_file_and_in_a_flag(resolve, folder, keys, value):
    def outcome(*arguments, **flags):
        try:
            return repr(resolve(*arguments, **flags).settings)
        except UsageError as error:
            assert error.hint
            return None

    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        nested = value
        for key in reversed(keys[1:]):
            nested = {key: nested}
        outcome(sets=[f"{'.'.join(keys)}={json.dumps(value)}"])
        in_file, in_flag = (
            outcome(f"{keys[0]}: {json.dumps(nested)}"),
            outcome(sets=[f"{keys[0]}={json.dumps(nested)}"]),
        )
    assert in_file == in_flag or keys[0] in ("source", "shaves")


@settings(max_examples=200)
@given(st.text(" \n\t:-[]{},&*!|>'\"#?<%ax1") | st.binary())
def test_any_text_gives_settings_or_a_refusal(resolve, text):
    try:
        assert resolve(text).settings.source.path
    except UsageError as error:
        assert "r.yaml" in error.message
