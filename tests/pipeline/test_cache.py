import os
import subprocess
import sys

import numpy as np
import onnx
import pytest

import edgedeploy
from edgedeploy.pipeline import plan, runner
from edgedeploy.pipeline.session import Session
from edgedeploy.pipeline.targets.recipes import load_recipe
from edgedeploy.support.cache import Cache
from edgedeploy.support.workers import Worker
from tests.support.cli import cli
from tests.support.models import assert_same, normal, reference
from tests.support.projects import small_net, small_project


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("EDGEDEPLOY_CACHE", str(tmp_path / "cache"))
    return Cache(tmp_path / "cache")


@pytest.fixture
def real_builds(monkeypatch):
    calls, real = [], runner.build
    monkeypatch.setattr(runner, "build", lambda *arguments: calls.append(1) or real(*arguments))
    return calls


def keys(recipe, target="myriad", **sets):
    with Session() as session:
        return {step.name: step.key for step in session.plan(load_recipe(recipe, sets=sets), target).steps}


def test_an_unchanged_build_comes_from_the_cache_unless_it_is_turned_off(tmp_path, real_builds):
    recipe = small_project(tmp_path / "source")
    first, second = (edgedeploy.build(recipe, "myriad", tmp_path / out) for out in "ab")
    assert (len(real_builds), first.manifest) == (1, edgedeploy.Build.open(second.folder).manifest)
    edgedeploy.build(recipe, "myriad", tmp_path / "a", cache=False)
    assert len(real_builds) == 2


def test_an_unchanged_rebuild_imports_no_numerical_library(tmp_path):
    recipe = small_project(tmp_path / "source")
    edgedeploy.build(recipe, "myriad", tmp_path / "out")
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "edgedeploy",
        "build",
        recipe,
        "-t",
        "myriad",
        "-o",
        tmp_path / "out",
    ]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "up to date" in done.stderr
    assert " numpy" not in done.stderr


def test_retrained_weights_under_the_same_name_miss(tmp_path):
    recipe = small_project(tmp_path / "source")
    edgedeploy.build(recipe, "myriad", tmp_path / "out")
    onnx.save(small_net(seed=1), tmp_path / "source" / "model.onnx")
    x = {"x": normal(1, 3, 8, 8)}
    assert_same(edgedeploy.build(recipe, "myriad", tmp_path / "out").run(x), reference(small_net(seed=1), x), 2e-3)


def changed(before, after):
    return next(step for step in before if before[step] != after[step])


def test_each_change_misses_from_its_own_step_on(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text("# one")
    recipe = small_project(tmp_path, rules=["mine.py"])
    start = keys(recipe)
    assert changed(start, keys(recipe, "trt")) == "legalise"
    assert changed(start, keys(recipe, batch=2)) == "normalise"
    assert changed(start, keys(recipe, tolerance=0.5)) == "precision"
    np.savez(tmp_path / "sample.npz", x=normal(1, 3, 8, 8, seed=77))
    assert changed(start, keys(recipe)) == "reference"
    (tmp_path / "mine.py").write_text("# two")
    assert changed(start, keys(recipe)) == "legalise"
    monkeypatch.setattr(plan, "code_version", lambda package: "upgraded")
    assert changed(start, keys(recipe)) == "import"


def test_keys_do_not_depend_on_where_the_files_are(tmp_path):
    assert keys(small_project(tmp_path / "a" / "net")) == keys(small_project(tmp_path / "b" / "net"))


@pytest.mark.parametrize("victim", ["files/model.blob", "files/manifest.json", "entry.json"])
def test_a_damaged_entry_is_built_again(tmp_path, cache, real_builds, victim):
    recipe = small_project(tmp_path / "source")
    blob = edgedeploy.build(recipe, "myriad", tmp_path / "a").artifact.read_bytes()
    (cache.entries()[0].folder / victim).write_text("{")
    assert edgedeploy.build(recipe, "myriad", tmp_path / "b").artifact.read_bytes() == blob
    edgedeploy.build(recipe, "myriad", tmp_path / "c")
    assert len(real_builds) == 2


def test_a_second_target_or_new_shaves_do_not_start_tensorflow_again(tmp_path, shared, monkeypatch):
    recipe = shared / "cases" / "field" / "denorm_loop" / "recipe.yaml"
    edgedeploy.build(recipe, "myriad", tmp_path / "a")
    scripts = []
    for name in ("call", "warm"):
        real = getattr(Worker, name)
        monkeypatch.setattr(Worker, name, lambda w, *a, real=real, **k: scripts.append(w.script) or real(w, *a, **k))
    edgedeploy.build(recipe, "trt", tmp_path / "b")
    edgedeploy.build(recipe, "myriad", tmp_path / "c", settings={"shaves": 4})
    assert scripts
    assert not [script for script in scripts if "sources" in script.parts]


def test_the_least_recently_used_entries_go_when_the_cap_is_passed(tmp_path, cache, monkeypatch):
    monkeypatch.setenv("EDGEDEPLOY_CACHE_SIZE", "2.5kB")
    (tmp_path / "entry").mkdir()
    (tmp_path / "entry" / "data").write_bytes(bytes(1000))
    cache.put("old", tmp_path / "entry")
    cache.put("idle", tmp_path / "entry")
    os.utime(cache.root / "steps" / "idle" / "entry.json", (1, 1))
    cache.put("new", tmp_path / "entry")
    assert [cache.has(key) for key in ("old", "idle", "new")] == [True, False, True]


def test_info_and_clean(tmp_path):
    build = edgedeploy.build(small_project(tmp_path / "source"), "myriad", tmp_path / "out")
    assert cli("cache", "info", "--json").json["entries"] == 1
    assert cli("cache", "clean").out.startswith("Freed")
    assert cli("cache", "info", "--json").json["bytes"] == 0
    assert edgedeploy.Build.open(build.folder).manifest == build.manifest
