"""Whatever stops a build, the earlier one stays whole and no process is left."""

import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import edgedeploy
from edgedeploy.support import scratch
from edgedeploy.support.hashing import tree_hashes
from tests.support.cli import cli
from tests.support.processes import descendants, is_running, wait_for
from tests.support.projects import small_project

# A rule that tells the test when the build is under way, and then waits for it.
WAITING_RULE = """
import pathlib, time
from edgedeploy.rules import Decline, rule

@rule("HardSigmoid")
def wait(op, node):
    here = pathlib.Path(__file__).parent
    (here / "reached").touch()
    for _ in range(6000):
        if (here / "go").exists():
            break
        time.sleep(0.01)
    raise Decline("it only waits")
"""


@pytest.fixture
def earlier(tmp_path):
    recipe = small_project(tmp_path / "source")
    out = edgedeploy.build(recipe, "myriad", tmp_path / "builds" / "out").folder
    return recipe, out, tree_hashes(out)


def heed_ctrl_c():
    """A shell starts its background jobs with SIGINT ignored, and children inherit that."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def start(recipe, out, *flags):
    command = [sys.executable, "-m", "edgedeploy", "build", recipe, "-t", "myriad", "-o", out, "--no-cache", *flags]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, preexec_fn=heed_ctrl_c)


def start_and_hold(recipe, out):
    (recipe.parent / "wait.py").write_text(WAITING_RULE)
    process = start(recipe, out, "--set", f"rules=[{recipe.parent / 'wait.py'}]")
    wait_for((recipe.parent / "reached").exists)
    return process, wait_for(lambda: descendants(process.pid))


@pytest.mark.parametrize(("stop", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 130), (signal.SIGKILL, -9)])
def test_a_signal_leaves_the_earlier_build_and_no_process(earlier, stop, code):
    recipe, out, before = earlier
    process, workers = start_and_hold(recipe, out)
    process.send_signal(stop)
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode == code
    wait_for(lambda: not any(map(is_running, workers)), 10)
    assert (tree_hashes(out), os.listdir(out.parent)) == (before, ["out"])


def test_a_crashed_compiler_is_reported_with_its_log(earlier, monkeypatch):
    from edgedeploy.support.workers import client

    recipe, out, before = earlier
    real = client._Process.exchange

    def crash_first(process, *arguments):
        process.popen.send_signal(signal.SIGSEGV)
        return real(process, *arguments)

    monkeypatch.setattr(client._Process, "exchange", crash_first)
    monkeypatch.setattr(
        "edgedeploy_myriad.compiling.local.require_sound_toolchain", bool
    )  # so it is this model that crashes it
    result = cli("build", recipe, "-t", "myriad", "-o", out, "--no-cache")
    assert (result.code, "signal 11" in result.err, "Traceback" in result.err) == (1, True, False), result.err
    assert Path(result.err.partition("log: ")[2].splitlines()[0]).is_file()
    assert tree_hashes(out) == before


@pytest.mark.parametrize("victim", ["shutil.copyfile", "edgedeploy.graph.export.Exported.save"])
def test_a_full_disk_says_so(earlier, monkeypatch, victim):
    def full(*arguments, **options):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    recipe, out, before = earlier
    monkeypatch.setattr(victim, full)
    result = cli("build", recipe, "-t", "myriad", "-o", out, "--set", "shaves=3" if "shutil" in victim else "shaves=2")
    assert (result.code, "error[disk-full]" in result.err) == (3, True), result.err
    assert (tree_hashes(out), os.listdir(out.parent)) == (before, ["out"])


def test_two_builds_into_one_folder_leave_one_of_them_whole(earlier):
    recipe, out, _ = earlier
    processes = [start(recipe, out, "--set", f"shaves={shaves}") for shaves in (3, 4)]
    for process in processes:
        assert "error" not in process.communicate()[1]
    assert edgedeploy.Build.open(out).manifest.options["shaves"] in (3, 4)
    assert os.listdir(out.parent) == ["out"]


def test_a_compile_past_its_deadline_is_stopped(earlier):
    recipe, out, before = earlier
    result = cli("build", recipe, "-t", "myriad", "-o", out, "--set", "compile_timeout=0.0001", "--no-cache")
    assert (result.code, "compile_timeout" in result.err) == (1, True), result.err
    assert tree_hashes(out) == before


def test_a_folder_that_a_killed_build_left_is_swept_but_a_live_one_is_not(tmp_path, monkeypatch):
    monkeypatch.setattr(scratch, "SETTLED_SECONDS", -1)
    abandoned = tmp_path / f"{scratch.PREFIX}dead"
    abandoned.mkdir()
    with scratch.scratch(tmp_path) as live, scratch.scratch(tmp_path):
        assert (live.exists(), abandoned.exists()) == (True, False)
