"""`run` and `inspect` on an artifact that comes with no build folder, and on one that an older release stored."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import edgedeploy
from edgedeploy.packaging import api
from edgedeploy.support.hashing import file_hash
from tests.support import blobs
from tests.support.cli import cli
from tests.support.projects import project, small_net

STORED = Path(__file__).parents[1] / "folder" / "format_1" / "myriad"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    build = blobs.arithmetic(folder)
    shutil.copy(build.artifact, folder / "net.blob")
    api.package(build, "nn-archive", folder / "net.tar.xz")
    api.package(build, "superblob", folder / "net.superblob")
    api.package(build, "superblob", folder / "super.tar.xz")
    np.savez(folder / "in.npz", **blobs.FEED)
    return folder


@pytest.mark.parametrize("name", ["net.blob", "net.tar.xz", "net.superblob", "super.tar.xz"])
def test_each_kind_of_file_runs_and_is_described(files, name, tmp_path):
    assert cli("run", files / name, "--inputs", files / "in.npz", "--out", tmp_path / "out.npz").code == 0
    assert {key: array.tolist() for key, array in np.load(tmp_path / "out.npz").items()} == {
        key: array.tolist() for key, array in blobs.ANSWERS.items()
    }
    assert {port["name"] for port in cli("inspect", files / name, "--json").json["inputs"]} == {"x", "n"}


@pytest.mark.parametrize("name", ["net.blob", "net.tar.xz", "net.superblob"])
def test_a_file_that_is_cut_short_is_refused(files, name, tmp_path):
    data = (files / name).read_bytes()
    (tmp_path / name).write_bytes(data[: len(data) // 3])
    done = cli("run", tmp_path / name, "--inputs", files / "in.npz")
    assert (done.code, "again" in done.err, "internal" in done.err) == (2, True, False)


def test_a_stored_build_runs_its_blob_and_says_so_if_that_is_wrong(tmp_path):
    folder = shutil.copytree(STORED, tmp_path / "stored")
    done = cli("run", folder, "--inputs", folder / "samples/0.npz")
    assert ("Simulated the blob" in done.out, "warning" in done.out + done.err) == (True, False)

    other = edgedeploy.build(project(tmp_path / "other", small_net(seed=1)), "myriad", tmp_path / "built")
    shutil.copy(other.artifact, folder / "model.blob")
    manifest = json.loads((folder / "manifest.json").read_text())
    manifest["files"]["model.blob"] = file_hash(folder / "model.blob")
    (folder / "manifest.json").write_text(json.dumps(manifest))
    done = cli("run", folder, "--inputs", folder / "samples/0.npz")
    assert "is wrong: on its stored sample" in done.out + done.err
