"""Only what edgedeploy wrote, and nobody changed, is replaced."""

import hashlib
import os
from pathlib import Path

import pytest

from edgedeploy.packaging.folders import package_folder
from edgedeploy.support.errors import UsageError
from edgedeploy.support.writing import BUILT, new_file

FIRST = {"main.py": "1", "model.onnx": "a", "old/part": "x"}
SECOND = {"main.py": "1", "model.onnx": "b", "new/part": "y"}


def put(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def package(out, files):
    with package_folder(out, [], ["model.engine"]) as draft:
        put(draft, files)


def held(folder):
    paths = (path for path in folder.rglob("[!.]*") if path.is_file() and path.name != "EDGEDEPLOY.txt")
    return {path.relative_to(folder).as_posix(): path.read_text() for path in paths}


@pytest.fixture
def out(tmp_path):
    package(tmp_path / "out", FIRST)
    return tmp_path / "out"


def test_the_folder_and_all_that_the_user_added_stay_as_they_are(out):
    put(out, added := {"notes.txt": "mine", "backup/model.engine": "mine"})
    (out / ".git/refs").mkdir(parents=True)
    for path, mode in (modes := {out: 0o750, out / "backup": 0o700, out / "model.onnx": 0o600}).items():
        path.chmod(mode)
    inode = out.stat().st_ino
    package(out, SECOND)
    assert held(out) == SECOND | added
    assert {path: path.stat().st_mode & 0o777 for path in modes} == modes
    assert (out.stat().st_ino, (out / ".git/refs").is_dir(), (out / "old").exists()) == (inode, True, False)


def test_an_edit_stays_while_the_generated_file_is_the_same(out):
    put(out, edits := {"main.py": "mine", "old/part": "mine"})
    package(out, SECOND)
    package(out, SECOND)
    assert held(out) == SECOND | edits


@pytest.mark.parametrize("name", ["model.onnx", "new/part", "model.engine"])
def test_a_file_that_would_be_lost_is_refused_by_name_until_it_is_gone(out, name):
    put(out, {name: "mine"})
    with pytest.raises(UsageError, match=f"{name} would be lost"):
        package(out, SECOND)
    assert held(out) == FIRST | {name: "mine"}
    (out / name).unlink()
    package(out, SECOND)
    assert held(out) == SECOND


def test_an_engine_that_was_built_there_goes_only_with_its_model(out):
    put(out, {"model.engine": "built", BUILT: f"{hashlib.sha256(b'built').hexdigest()}  model.engine\n"})
    package(out, FIRST)
    assert held(out) == FIRST | {"model.engine": "built"}
    package(out, SECOND)
    assert held(out) == SECOND


def test_a_link_and_the_current_folder_are_written_through(tmp_path, monkeypatch):
    (tmp_path / "real").mkdir()
    (tmp_path / "link").symlink_to("real")
    package(tmp_path / "link", FIRST)
    monkeypatch.chdir(tmp_path / "real")
    package(Path.cwd(), SECOND)
    assert (held(Path()), (tmp_path / "link").is_symlink()) == (SECOND, True)


@pytest.mark.parametrize("moves", range(1, 5))
def test_ctrl_c_between_two_files_puts_the_earlier_ones_back(out, monkeypatch, moves):
    count, replace = iter(range(99)), os.replace

    def interrupted(*paths):
        if next(count) == moves:
            raise KeyboardInterrupt
        replace(*paths)

    monkeypatch.setattr(os, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        package(out, SECOND | {"main.py": "2"})
    assert held(out) == FIRST
    package(out, SECOND)
    assert held(out) == SECOND


def test_a_listing_cannot_remove_a_file_outside_its_folder(out):
    put(out, {"../other": "x", ".edgedeploy.json": f'{{"../other": "{hashlib.sha256(b"x").hexdigest()}"}}'})
    package(out, FIRST)
    assert (out.parent / "other").exists()


def write(path, text):
    with new_file(path) as draft:
        draft.write_text(text)


def test_a_single_file_is_replaced_until_somebody_changes_it(tmp_path):
    write(page := tmp_path / "page.html", "first")
    write(page, "second")
    page.write_text("second, edited")
    with pytest.raises(UsageError, match=r"page\.html would be lost"):
        write(page, "third")
    assert held(tmp_path) == {"page.html": "second, edited"}


def test_an_interrupted_file_leaves_the_earlier_one(tmp_path):
    write(tmp_path / "clip.mp4", "whole")
    with pytest.raises(KeyboardInterrupt), new_file(tmp_path / "clip.mp4") as draft:
        draft.write_text("half")
        raise KeyboardInterrupt
    assert (held(tmp_path), os.listdir(tmp_path)) == ({"clip.mp4": "whole"}, ["clip.mp4"])
