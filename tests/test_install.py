"""Installs outside the checkout, as a user does, with no extra."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support.projects import small_project

ROOT = Path(__file__).parents[1]
PACKAGES = [
    "edgedeploy",
    "edgedeploy_myriad",
    "edgedeploy_ncs2",
    "edgedeploy_nvidia",
    "edgedeploy_oak",
    "edgedeploy_trt",
]


def run(*command, cwd, code=0):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout + done.stderr


def uv(*arguments, cwd):
    return run(sys.executable, "-m", "uv", *arguments, cwd=cwd)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a commit of its own, so that what is tested is what is here now."""
    folder = tmp_path_factory.mktemp("repository")
    for name in ("edgedeploy", "backends", "targets"):
        shutil.copytree(ROOT / name, folder / name)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    run("git", "init", "-q", cwd=folder)
    run("git", "add", "-A", cwd=folder)
    run("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-qm", "test", cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder, cwd=repository)
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_only_our_packages_each_typed(wheel):
    names = zipfile.ZipFile(wheel).namelist()
    assert sorted({name.split("/")[0] for name in names if "dist-info" not in name}) == PACKAGES
    assert all(f"{package}/py.typed" in names for package in PACKAGES)


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_copy_builds_a_blob_and_names_what_a_missing_extra_needs(
    origin, wheel, repository, tmp_path, shared
):
    uv("venv", "--python", sys.executable, "env", cwd=tmp_path)
    uv("pip", "install", "--python", "env", wheel if origin == "wheel" else f"git+{repository.as_uri()}", cwd=tmp_path)
    command, recipe = tmp_path / "env" / "bin" / "edgedeploy", small_project(tmp_path / "net")
    run(command, "build", recipe, "--target", "myriad", "--no-cache", cwd=tmp_path)
    assert (tmp_path / "build" / "net" / "myriad" / "model.blob").stat().st_size > 0
    if origin == "wheel":
        assert "tensorrt-rtx" in run(command, "build", recipe, "--target", "trt", cwd=tmp_path, code=3)
        keras = shared / "cases" / "field" / "keras_h5_opset9" / "model.h5"
        assert "tf2onnx" in run(command, "build", keras, "--target", "myriad", cwd=tmp_path, code=3)
        run(command, "check", recipe, "--target", "trt", cwd=tmp_path)
        run(command, "build", recipe, "--target", "jetson-orin", cwd=tmp_path)
        assert "missing" in run(command, "doctor", cwd=tmp_path)
