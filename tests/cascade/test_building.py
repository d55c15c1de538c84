import json
import re
import shutil

import jsonschema
import numpy as np
import pytest
import yaml

import edgedeploy
from edgedeploy.cascade.members import hint_for, members_of
from edgedeploy.pipeline.targets.recipes import load_recipe
from edgedeploy.runtime import on_device
from edgedeploy.runtime.emulation import device_runner
from edgedeploy.standalone import cascade as running
from edgedeploy.standalone import crops
from tests.support.cascades import COLOR, FINDER, HALVES, cascade, colors_in, tiles, two_models
from tests.support.cli import cli

TARGET = "jetson-orin"


@pytest.fixture(scope="module")
def nested(tmp_path_factory):
    """Two later models on one detector, a third level, and one that sees the whole picture. `of` may look ahead."""
    folder = tmp_path_factory.mktemp("nested")
    models = {
        "tile": COLOR | {"crops": "quarters"},
        "halves": FINDER,
        "quarters": FINDER | {"crops": "halves"},
        "color": COLOR | {"crops": {"of": "halves", "labels": "right"}},
        "scene": COLOR,
    }
    return edgedeploy.build(cascade(folder, models=models), TARGET, folder / "out")


def test_results_nest_to_any_depth_in_the_first_pictures_pixels(nested):
    (entry,) = nested.predict(nested.folder.parent / "tiles.png")
    quarters = [each["results"]["quarters"] for each in entry["detections"]]
    assert [colors_in(each, "tile") for each in quarters] == [["red", "red"], ["green", "blue"]]
    boxes = [each["box"] for half in quarters for each in half["detections"]]
    np.testing.assert_allclose(boxes, [[left, 0, left + 40, 80] for left in (0, 40, 80, 120)], atol=0.1)
    np.testing.assert_allclose(quarters[1]["detections"][1]["keypoints"], [[140, 16], [140, 64]], atol=0.1)
    assert ["color" in each["results"] for each in entry["detections"]] == [False, True]
    assert entry["results"]["scene"]["classes"][0]["label"] == "red"


def test_a_later_model_is_verified_on_the_earlier_sources_crops_and_then_the_whole(nested):
    samples = {name: build.manifest.samples for name, build in nested.models.items()}
    assert samples == {
        "halves": "1 image",
        "quarters": "2 images",
        "tile": "4 images",
        "color": "1 image",
        "scene": "1 image",
    }
    green = nested.models["color"].sample()[0]["x"][0, 1]
    assert (green[:, :3].min(), green[:, 5:].max()) == (250, 0)
    assert {check.level for check in nested.manifest.checks} == {"quarters", "tile", "color", "scene"}
    assert not nested.manifest.doubts


def test_on_tensorrt_a_pictures_crops_run_as_one_batch(nested, monkeypatch):
    tile, batches = nested.models["tile"], []
    own = tile.run_and_decode
    monkeypatch.setattr(
        tile, "run_and_decode", lambda feed, *a, **k: batches.append(len(feed["x"])) or own(feed, *a, **k)
    )
    nested.predict(nested.folder.parent / "tiles.png")
    assert batches == [4]


@pytest.mark.parametrize(("target", "batch"), [(TARGET, 3), ("oak-d", None)])
def test_more_crops_than_a_batch_holds_are_all_run(tmp_path, target, batch):
    models = {"halves": FINDER, "quarters": FINDER | {"crops": "halves"}}
    models["color"] = COLOR | {"crops": "quarters", "batch": batch}
    (entry,) = edgedeploy.build(cascade(tmp_path, models=models), target, tmp_path / "out").predict(
        tmp_path / "tiles.png"
    )
    found = [colors_in(each["results"]["quarters"]) for each in entry["detections"]]
    assert found == [["red", "red"], ["green", "blue"]]


def test_a_device_gets_the_crops_of_many_pictures_in_one_visit(nested, monkeypatch, tmp_path):
    visits = []

    def run_on_device(build, address, prepared):
        visits.append(build.manifest.name)
        return list(map(device_runner(build.folder, build.manifest, False), prepared))

    monkeypatch.setattr(on_device, "for_device", lambda build, *given, **keys: build)
    monkeypatch.setattr(on_device, "run_on_device", run_on_device)
    for number, angle in enumerate((0, 180, 0)):
        tiles().rotate(angle).save(tmp_path / f"{number}.png")
    assert nested.predict(tmp_path, device="local") == nested.predict(tmp_path)
    assert visits == list(nested.models)


def test_auto_reads_a_later_classifier_whose_samples_have_batches_of_several_sizes(tmp_path):
    later = {"source": "color.onnx", "inputs": COLOR["inputs"], "auto": True, "crops": "halves"}
    build = edgedeploy.build(cascade(tmp_path, models={"halves": FINDER, "color": later}), TARGET, tmp_path / "out")
    assert colors_in(build.predict(tmp_path / "tiles.png")[0]) == ["0", "1"]


def test_max_takes_the_best(tmp_path):
    build = edgedeploy.build(two_models(tmp_path, max=1), TARGET, tmp_path / "out")
    assert colors_in(build.predict(tmp_path / "tiles.png")[0]) == ["red", None]


def test_the_folder_is_cached_moved_and_checked_like_any_other(tmp_path):
    recipe, out = two_models(tmp_path), tmp_path / "out"
    assert "Verified from picture to result" in cli("build", recipe, "-t", TARGET, "-o", out).out
    assert "is up to date" in cli("build", recipe, "-t", TARGET, "-o", out).err
    shutil.move(out, moved := tmp_path / "moved")
    assert cli("build", recipe, "-t", TARGET, "-o", out).err.splitlines() == [
        f"{tmp_path.name} for {TARGET} comes from the cache"
    ]
    assert colors_in(cli("predict", moved, tmp_path / "tiles.png", "--json").json[0]) == ["red", "green"]
    assert str(tmp_path) not in (moved / "manifest.json").read_text()

    (out / "color/notes.txt").write_text("mine")
    assert cli("build", recipe, "-t", TARGET, "-o", out, "--set", "models.color.crops.max=1").code == 0
    assert colors_in(cli("predict", out, tmp_path / "tiles.png", "--json").json[0]) == ["red", None]
    assert (out / "color/notes.txt").read_text() == "mine"
    (out / "color/model.onnx").write_bytes(b"")
    assert "has changed since it was verified" in cli("predict", out, tmp_path / "tiles.png").err


def test_every_command_takes_it_or_names_the_folder_that_it_takes(tmp_path):
    recipe, out = two_models(tmp_path), tmp_path / "out"
    assert [each["ok"] for each in cli("check", recipe, "-t", "oak-d", "--json").json["models"].values()] == [True] * 2
    assert "color for oak-d, on each detection of 'halves'" in cli("plan", recipe, "-t", "oak-d").out
    assert list(cli("inspect", recipe, "--json").json["models"]) == ["halves", "color"]
    jsonschema.validate(yaml.safe_load(recipe.read_text()), json.loads(cli("schema").out))

    compared = cli("compare", recipe, "-t", "oak-d", "-t", TARGET, "-o", out, "--html", tmp_path / "a.html", "--json")
    wholes = {each["name"]: each["whole"] and each["whole"]["value"] for each in compared.json["targets"]}
    assert wholes == {"oak-d/halves": None, "oak-d/color": 1, f"{TARGET}/halves": None, f"{TARGET}/color": 1}
    assert re.search(r"all models, 5 objects .*\(estimated\)", cli("compare", out).out)
    inspected = cli("inspect", out / "oak-d", "--json").json
    own = [each["estimate"]["ms"] for each in inspected["builds"].values()]
    later = [each["ms_by_part"]["'color'"] / own[1] for each in inspected["estimates"]]
    assert later == pytest.approx([1, 5 * 1.8], abs=0.02)  # beside another network, it has one inference at a time
    assert "    color: red" in cli("predict", out / "oak-d", tmp_path / "tiles.png").out

    refused = cli("run", out / "oak-d", "--inputs", tmp_path / "tiles.png")
    folder = re.search(r"such as (\S+);", refused.err)[1]
    assert (refused.code, cli("run", folder, "--inputs", tmp_path / "tiles.png").code) == (2, 0)
    assert "several-models" in cli("package", out / "oak-d", "--format", "nn-archive", "--out", tmp_path / "a").err


def test_an_entry_may_be_a_recipe_and_lies_over_the_keys_at_the_top(tmp_path):
    (tmp_path / "own").mkdir()
    (tmp_path / "own/recipe.yaml").write_text(yaml.safe_dump(COLOR | {"source": "../color.onnx", "tolerance": 0.3}))
    models = {"halves": FINDER, "color": {"source": "own/recipe.yaml", "crops": "halves", "precision": "fp32"}}
    recipe = cascade(tmp_path, models=models, track=True, tolerance=0.1, targets={"trt": {"precision": "int8"}})
    resolved = [each.resolve(TARGET).settings for each in load_recipe(recipe, sets=["opset=13"]).models.values()]
    found = [(each.precision, each.tolerance, each.track, each.opset) for each in resolved]
    assert found == [("int8", 0.1, True, 13), ("fp32", 0.3, False, 13)]


@pytest.mark.parametrize("command", ["build", "check"])
@pytest.mark.parametrize(
    ("models", "code", "line", "words"),
    [
        ({"a": FINDER, "b": COLOR | {"crops": {"of": "z"}}}, "unknown-model", "of: z", "no model 'z'"),
        (
            {"a": FINDER, "b": COLOR | {"crops": {"of": "a", "labels": ["lef"]}}},
            "unknown-label",
            "labels:",
            "mean 'left'",
        ),
        ({"a": FINDER, "b": COLOR | {"crops": {"of": "a", "labels": [2]}}}, "unknown-label", "labels:", "finds no '2'"),
        (
            {"a": FINDER | {"crops": {"of": "b"}}, "b": FINDER | {"crops": "a"}},
            "crops-circle",
            "of: b",
            "which crops 'a'",
        ),
        (
            {"a": FINDER, "b": COLOR | {"crops": {"of": "a", "align": [0, 2]}}},
            "no-keypoints",
            "align:",
            "keypoints 0 to 1",
        ),
        (
            {
                "a": FINDER | {"task": FINDER["task"] | {"keypoints": None}},
                "b": COLOR | {"crops": {"of": "a", "align": [0, 1]}},
            },
            *("no-keypoints", "align:", "gives no keypoints"),
        ),
        ({"a": COLOR, "b": COLOR | {"crops": {"of": "a"}}}, "no-detections", "of: a", "its task is classification"),
        ({"a": FINDER, "b": COLOR | {"crops": "a", "track": True}}, "no-detections", "track: true", "remove track"),
        ({"a": FINDER, "../b": COLOR}, "bad-value", "../b:", "cannot name a model's folder"),
    ],
)
def test_a_mistake_is_refused_with_its_line_before_anything_is_compiled(tmp_path, command, models, code, line, words):
    recipe = cascade(tmp_path, models=json.loads(json.dumps(models)))
    outcome = cli(command, recipe, "-t", "oak-d", *["-o", tmp_path / "out"] * (command == "build"))
    number = int(re.search(rf"error\[{code}\]: .*recipe.yaml, line (\d+)", outcome.err)[1])
    assert (outcome.code, recipe.read_text().splitlines()[number - 1].strip()) == (2, line)
    assert words in outcome.err
    assert "compiling" not in outcome.err
    assert not (tmp_path / "out").exists()


def test_a_hint_about_one_model_has_flags_that_reach_it(tmp_path):
    hint = hint_for("b", "pass --input x=1x3x8x8 --set 'inputs.x.image={color: rgb}', or --preset yunet")
    flags = "--set models.b.inputs.x.shape=1x3x8x8 --set 'models.b.inputs.x.image={color: rgb}'"
    assert hint == f"pass {flags}, or --set models.b.preset=yunet"
    recipe = load_recipe(two_models(tmp_path), sets=["models.color.inputs.x.shape=1x3x8x8"])
    assert [each.resolve(TARGET).settings.inputs["x"].shape for each in recipe.models.values()] == [None, (1, 3, 8, 8)]


def test_samples_that_give_no_crop_leave_the_build_unproven(tmp_path):
    models = {"halves": FINDER, "color": COLOR | {"crops": {"of": "halves", "labels": "right"}}}
    recipe = cascade(tmp_path, [HALVES[0], [*HALVES[1][:5], 0.1, *HALVES[1][6:]]], models=models)
    outcome = cli("build", recipe, "-t", TARGET, "-o", tmp_path / "out")
    assert "unproven: the samples give 'color' no picture to be verified on; add pictures of right" in outcome.out
    assert "unproven" in cli("predict", tmp_path / "out", tmp_path / "tiles.png").err


WRONG_CROPS = {
    "shifted": lambda crop: crop._replace(origin=np.add(crop.origin, (3, 0))),
    "mirrored": lambda crop: crop._replace(
        origin=crop.origin + crop.axes[0] * crop.size[0], axes=crop.axes * [[-1], [1]]
    ),
    "too tight": lambda crop: crop._replace(axes=crop.axes * 0.9),
    "from a smaller frame": lambda crop: crop._replace(size=(8, 8), axes=crop.axes * np.divide(crop.size, 8)[:, None]),
}


@pytest.mark.parametrize("fault", [*WRONG_CROPS, "dropped", "not mapped back"])
def test_a_wrong_crop_is_caught_by_the_check_of_the_whole(tmp_path, monkeypatch, fault):
    if fault == "dropped":
        monkeypatch.setattr(running, "_chosen", lambda *given, own=running._chosen: own(*given)[:-1])
    elif fault == "not mapped back":
        monkeypatch.setattr(running, "in_picture", lambda entry, crop: entry)
    else:
        monkeypatch.setattr(running, "crop_of", lambda *given: WRONG_CROPS[fault](crops.crop_of(*given)))
    recipe = cascade(tmp_path, models={"halves": FINDER, "quarters": FINDER | {"crops": "halves"}})
    with pytest.raises(edgedeploy.EdgeDeployError, match=r"mismatch.*verification failed.*'quarters'"):
        edgedeploy.build(recipe, TARGET, tmp_path / "out", cache=False)
    assert not (tmp_path / "out").exists()


def test_results_that_differ_from_the_sources_are_refused_with_a_hint_that_works(tmp_path, monkeypatch):
    """The boxes that the build gives are a little off, which turns the second crop from green to red."""
    own = edgedeploy.Build.run_and_decode

    def moved(build, *given, **keys):
        outputs = own(build, *given, **keys)
        if build.manifest.name == "halves":
            outputs["y"] = outputs["y"] - np.float32([0.15, 0, 0.15, *[0] * 7]) * [[0], [1]]
        return outputs

    monkeypatch.setattr(edgedeploy.Build, "run_and_decode", moved)
    command = ["build", two_models(tmp_path, scale=0.8), "-t", TARGET, "-o", tmp_path / "out"]
    command += ["--set", "models.color.inputs.x.image.scale=[40, 255, 255]"]
    refused = cli(*command)
    assert "from picture to result, the top-1 agreement of model 'color' is 50.0%" in refused.err
    assert cli(*command, *re.search(r"--set \S+", refused.err)[0].split()).code == 0


@pytest.mark.parametrize(
    ("count", "keys", "shaves"),
    [
        (2, {}, [6, 6]),
        (2, {"locate": True}, [5, 5]),
        (5, {}, [3, 3, 2, 2, 2]),
        (3, {"targets": {"myriad": {"shaves": 8}}}, [8, 2, 2]),
    ],
)
def test_an_oaks_shaves_are_shared_with_its_camera_and_stereo(tmp_path, count, keys, shaves):
    models = {"m0": FINDER | keys} | {f"m{number}": COLOR | {"crops": "m0"} for number in range(1, count)}
    members = members_of(load_recipe(cascade(tmp_path, models=models)), "oak-d")
    assert [each.recipe.resolve("oak-d").options.shaves for each in members] == shaves


@pytest.mark.parametrize(
    ("target", "flag", "words"),
    [
        ("oak-d", "shaves=7", "has 16 shaves, and this needs 18"),
        ("oak-d", "memory_mb=60", "has 60 MB of memory, and this needs 80"),
        ("oak-1", "locate=true", "oak-1 has no stereo cameras"),
    ],
)
def test_what_an_oak_cannot_hold_is_refused(tmp_path, target, flag, words):
    outcome = cli("build", two_models(tmp_path), "-t", target, "-o", tmp_path / "out", "--set", flag)
    assert (outcome.code, words in outcome.err, (tmp_path / "out").exists()) == (1, True, False), outcome.err
