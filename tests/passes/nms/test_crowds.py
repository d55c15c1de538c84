"""Crowds that the build never saw. Each object has many boxes, and the best objects' boxes fill any cap."""

import numpy as np
import pytest

import edgedeploy
from edgedeploy.graph.load import load
from edgedeploy.passes.nms.padder import pad_graph
from tests.support.cli import cli
from tests.support.detection import METHODS, by_runtime, nms_model, run_trimmed
from tests.support.projects import project


def crowd_of(seed, count, classes, objects, scale=1.0):
    """Objects on a grid. FP16 holds every number, and no two boxes of an object have the same score."""
    random = np.random.default_rng(seed)
    owner, rank = np.divmod(np.arange(count), -(-count // objects))
    low = np.stack(np.divmod(random.permutation(256)[owner], 16), axis=1) * 64 + random.integers(0, 3, (count, 2))
    steps = np.float16(0.99).view("uint16") - owner * (1500 // objects) - rank.clip(max=1500 // objects - 1)
    scores = np.zeros((classes, count), "float32")
    scores[random.integers(classes, size=objects)[owner], np.arange(count)] = steps.astype("uint16").view("float16")
    order = random.permutation(count)
    boxes = np.concatenate([low, low + 48], axis=1)[order] * (scale / 1024)
    return {"boxes": boxes[None].astype("float32"), "scores": scores[None][..., order]}


def as_set(rows):
    return sorted(map(tuple, rows.tolist()))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("count", "classes", "limit"), [(4500, 1, 90), (2600, 2, 30)])
def test_every_method_is_exact_for_more_candidates_than_it_takes_at_a_time(method, count, classes, limit):
    model, chosen = nms_model(1, classes, count, limit), METHODS[method]()
    graph = pad_graph(load(model), chosen).graph
    assert not chosen.caps
    for seed, objects in enumerate((3, 40, 150)):
        feeds = crowd_of(seed, count, classes, objects)
        np.testing.assert_array_equal(run_trimmed(graph, feeds)["rows"], by_runtime(model, feeds)["rows"])


@pytest.mark.parametrize("target", ["myriad", "trt", "jetson-nano", "jetson-orin"])
@pytest.mark.parametrize("seed", range(3))
def test_a_build_with_default_settings_loses_no_detection(tmp_path, target, seed):
    random = np.random.default_rng(seed)
    count, classes, limit = (int(random.integers(*span)) for span in ((2100, 9000), (1, 4), (20, 320)))
    scale, model = (1.0, 512.0)[seed % 2], nms_model(1, classes, count, limit, head="Relu" if seed else "Identity")
    quiet = crowd_of(0, count, classes, 4, scale)
    build = edgedeploy.build(project(tmp_path, model, quiet), target, tmp_path / "out")
    assert build.manifest.nms_caps == ()
    for objects in (60, 250):
        feeds = crowd_of(seed + objects, count, classes, objects, scale)
        assert as_set(build.run(feeds)["rows"]) == as_set(by_runtime(model, feeds)["rows"])


@pytest.mark.parametrize("target", ["myriad", "trt", "jetson-orin"])
def test_run_says_when_a_frame_reaches_a_cap_that_the_recipe_asks_for(tmp_path, target):
    feeds = {name: crowd_of(0, 400, 1, 20) for name in ("quiet", "crowded")}
    feeds["quiet"]["scores"][..., 50:] = 0
    recipe = project(tmp_path, nms_model(1, 1, 400, 30), feeds["quiet"], nms={"candidates": 100})
    folder = edgedeploy.build(recipe, target, tmp_path / "out").folder
    for name, feed in feeds.items():
        np.savez(tmp_path / "frame.npz", **feed)
        said = cli("run", folder, "--inputs", tmp_path / "frame.npz").err
        assert ("reached its cap of 100 candidates" in said) == (name == "crowded")
