"""flash, run and bench through a real sshd. Only the GPU and classic TensorRT are fakes."""

import hashlib
import json
import os
import shlex
import sys
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pytest

from edgedeploy import EdgeDeployError
from edgedeploy.devices import api
from edgedeploy.runtime.driver import FlashRequest
from edgedeploy.support.hashing import tree_hashes
from tests.support.models import normal
from tests.support.nvidia import (
    board_python,
    build_model,
    dense,
    dense_model,
    fake_machine,
    free_port,
    loopback_sshd,
    python_3_6,
    told,
)

AWKWARD = "a b 'c' \"d\" $(touch ran) é"
WAIVED = FlashRequest(waive_smoke_test=True)
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}
# Passes on the first 200 kB of what it is given, then kills the real ssh.
CUTTER = """
import os, subprocess, sys
ssh, left = subprocess.Popen(["ssh", *sys.argv[1:]], stdin=subprocess.PIPE, bufsize=0), 200_000
while left > 0 and (chunk := os.read(0, left)):
    left -= ssh.stdin.write(chunk)
ssh.kill()
"""


@pytest.fixture(scope="module")
def ssh_config(tmp_path_factory):
    with loopback_sshd(tmp_path_factory.mktemp("sshd")) as config:
        yield config


@pytest.fixture(autouse=True)
def _own_ssh(ssh_config, monkeypatch):
    monkeypatch.setenv("EDGEDEPLOY_SSH", shlex.join(["ssh", "-F", str(ssh_config)]))


@pytest.fixture(scope="module")
def nano(tmp_path_factory):
    return build_model(tmp_path_factory.mktemp("nano"), dense_model(), "jetson-nano")


def board(home, environment, prelude=""):
    return f"ssh://board?python={quote(str(board_python(home, environment, prelude)))}"


def nano_board(home, prelude="", **more):
    # The real TensorRT-RTX is hidden, as a Jetson has none, and it is slow to load.
    (home / "site").mkdir(parents=True, exist_ok=True)
    (home / "site" / "tensorrt_rtx.py").touch()
    machine = fake_machine("8.2.1", 53) | more
    return board(home, machine | {"PYTHONPATH": f"{machine['PYTHONPATH']}:{home / 'site'}"}, prelude)


def flash(build, address, request=None):
    (result,) = api.flash(build, [address], request or FlashRequest())
    return result


def state(application):
    return os.readlink(application / "current"), sorted(os.listdir(application)), tree_hashes(application / "releases")


def test_a_real_engine_is_built_flashed_and_rolled_back_under_awkward_names(tmp_path, ssh_config):
    home = tmp_path / AWKWARD
    address = board(home, NO_GPU)
    model = dense_model(f"in {AWKWARD}", f"out {AWKWARD}")
    bundle = build_model(tmp_path / f"pc {AWKWARD}", model, "jetson-orin", name=AWKWARD)
    before = tree_hashes(bundle.folder)
    request = FlashRequest(waive_smoke_test=True, remote_dir=f"~/{AWKWARD}", name=AWKWARD)
    application = home / AWKWARD / AWKWARD

    first = flash(bundle, address, request)
    assert (first.exit_code, "engine built there" in first.message, "NOT RUN" in first.message) == (0, True, True)
    assert (application / "current" / "model.engine").read_bytes()[1:4] == b"trt"
    assert json.loads((application / "current" / "engine.json").read_text())["tensorrt"] == "rtx"
    assert tree_hashes(bundle.folder) == before
    old = os.readlink(application / "current")

    engine = build_model(tmp_path, model, "rtx")
    assert "engine uploaded" in flash(engine, address, request).message
    assert (application / "current" / "model.engine").read_bytes() == engine.artifact.read_bytes()

    back = FlashRequest(rollback=True, remote_dir=request.remote_dir, name=AWKWARD)
    assert flash(engine, address, back).exit_code == 0
    assert os.readlink(application / "current") == old
    assert len(os.listdir(application / "releases")) == 2
    assert "nothing to go back to" in flash(engine, address, back).message
    assert not [*tmp_path.rglob("ran"), *ssh_config.parent.rglob("ran"), *Path().glob("ran")]


def test_a_smoke_test_that_cannot_run_stops_the_flash_before_any_upload(tmp_path, nano):
    result = flash(nano, board(tmp_path, NO_GPU))
    assert (result.exit_code, "--waive-smoke-test" in result.message) == (3, True)
    assert not (tmp_path / "edgedeploy").exists()


@pytest.fixture
def flashed(tmp_path, nano):
    """The application's folder on a board that runs a good release."""
    result = flash(nano, nano_board(tmp_path))
    assert "smoke test passed" in result.message
    return tmp_path / "edgedeploy" / "model"


def test_a_connection_killed_in_mid_upload_leaves_the_old_release_and_a_retry_works(tmp_path, flashed, monkeypatch):
    large = build_model(tmp_path / "pc", dense_model(weights=normal(512, 512)), "jetson-nano")
    link, _, files = state(flashed)
    with monkeypatch.context() as patch:
        options = shlex.split(os.environ["EDGEDEPLOY_SSH"])[1:]
        patch.setenv("EDGEDEPLOY_SSH", shlex.join([sys.executable, "-c", CUTTER, *options]))
        result = flash(large, nano_board(tmp_path))
    assert (result.exit_code, "was lost" in result.message, "is still current" in result.message) == (3, True, True)
    assert state(flashed)[::2] == (link, files)

    (flashed / ".incoming-of-a-power-cut").mkdir()
    assert flash(large, nano_board(tmp_path)).exit_code == 0
    assert sorted(os.listdir(flashed)) == ["current", "releases"]
    record = json.loads((flashed / "current" / "release.json").read_text())
    assert record["files"]["model.onnx"] == hashlib.sha256((large.folder / "model.onnx").read_bytes()).hexdigest()


def test_no_failure_on_the_board_disturbs_the_running_release(tmp_path, flashed, nano):
    before = state(flashed)
    for fault, prelude, code, text in [
        ("wrong", "", 1, "the smoke test failed: output 'y'"),
        ("refuse:dense/MatMul: out of tactics", "", 1, "out of tactics"),
        ("abort", "", 1, "TensorRT crashed"),
        ("", "ulimit -f 8", 3, "its disk is full"),
    ]:
        result = flash(nano, nano_board(tmp_path, prelude, FAKE_FAULT=fault), WAIVED)
        assert (result.exit_code, text in result.message) == (code, True), result.message
        assert state(flashed) == before


def test_a_disk_that_is_too_small_is_found_before_the_upload(tmp_path, nano):
    address = nano_board(tmp_path)
    (tmp_path / "site" / "sitecustomize.py").write_text(
        "import shutil, types\nshutil.disk_usage = lambda path: types.SimpleNamespace(free=2_000_000)"
    )
    result = flash(nano, address)
    assert (result.exit_code, "has 2.0 MB free" in result.message) == (3, True)
    assert not (tmp_path / "edgedeploy").exists()


def test_a_file_that_arrives_changed_is_refused(tmp_path):
    built = build_model(tmp_path / "pc", dense_model(), "jetson-nano")
    (built.folder / "model.onnx").write_bytes(b"changed after the build was opened")
    assert "model.onnx arrived with the wrong hash" in flash(built, nano_board(tmp_path)).message


def test_rollback_skips_a_release_that_was_rolled_back_and_refuses_a_damaged_one(tmp_path, flashed, nano):
    address, good, back = nano_board(tmp_path), os.readlink(flashed / "current"), FlashRequest(rollback=True)
    for request in (None, back, None):
        assert flash(nano, address, request).exit_code == 0
    (flashed / good / "model.engine").write_bytes(b"damaged")
    result = flash(nano, address, back)
    assert (result.exit_code, f"{Path(good).name} is no longer whole" in result.message) == (1, True)
    assert os.readlink(flashed / "current").startswith("releases/0003-")


def test_a_fleet_builds_once_for_each_kind_and_reports_each_board(tmp_path, nano):
    homes = [tmp_path / name for name in ("a", "b", "old")]
    addresses = [nano_board(homes[0]), nano_board(homes[1]), nano_board(homes[2], FAKE_TENSORRT="7.1.3")]
    addresses.insert(1, f"ssh://board:{free_port()}")
    results = api.flash(nano, addresses, FlashRequest(jobs=2))
    assert [(each.address, each.exit_code) for each in results] == list(zip(addresses, [0, 3, 0, 0], strict=True))
    a, b, old = (told(home / "edgedeploy" / "model" / "current" / "model.engine") for home in homes)
    assert a["built_in"] == b["built_in"]
    assert (old["version"], old["built_in"]) == ("7.1.3", str(homes[2]))
    assert (Path(a["built_in"]) / ".cache" / "edgedeploy" / "tensorrt" / "8.2.1-sm53.cache").is_file()


def test_an_engine_that_cannot_load_there_is_never_uploaded(tmp_path):
    engine = build_model(tmp_path / "pc", dense_model(), "rtx")
    result = flash(engine, nano_board(tmp_path / "ancient", FAKE_TENSORRT="6.0.1"))
    assert (result.exit_code, "older than 7.1" in result.message) == (3, True)
    assert not (tmp_path / "ancient" / "edgedeploy").exists()
    assert "engine built there" in flash(engine, nano_board(tmp_path)).message
    assert told(tmp_path / "edgedeploy" / "model" / "current" / "model.engine")["flags"] == ["FP16"]


def test_a_dry_run_changes_nothing(tmp_path, nano):
    result = flash(nano, nano_board(tmp_path), FlashRequest(dry_run=True))
    assert (result.exit_code, "build the engine with TensorRT 8.2.1" in result.message) == (0, True)
    assert sorted(os.listdir(tmp_path)) == ["python", "site"]


def test_run_and_bench_use_one_engine_lowered_for_the_board(tmp_path):
    model, batch = dense_model(f"in {AWKWARD}", f"out {AWKWARD}"), {"min": 1, "opt": 2, "max": 8}
    built = build_model(tmp_path / "pc", model, "jetson-thor", batch=batch)
    address, x = nano_board(tmp_path, "echo 'a login banner'"), normal(5, 4)
    np.testing.assert_allclose(built.run({f"in {AWKWARD}": x}, address)[f"out {AWKWARD}"], dense(x), atol=1e-5)
    timing = api.bench(built, nano_board(tmp_path, FAKE_FAULT="refuse:a second build"), 7)
    assert (len(timing.latencies_ms), "Fake GPU" in timing.device) == (7, True)
    assert not (tmp_path / "edgedeploy").exists()


@pytest.mark.parametrize(
    ("address", "text"),
    [
        ("ssh://stranger", "Host key verification failed"),
        ("ssh://no-such-user@board", "ssh-copy-id"),
        ("ssh://board?python=/no/python", "needs python3"),
    ],
)
def test_a_board_out_of_reach_says_what_to_check(address, text):
    with pytest.raises(EdgeDeployError, match=text) as raised:
        api.probe(address)
    assert raised.value.exit_code == 3


@pytest.mark.parametrize("address", ["ssh://", "ssh://-oProxyCommand=x", "ssh://a b", "ssh://board:99999"])
def test_a_malformed_address_never_reaches_ssh(address):
    with pytest.raises(EdgeDeployError, match="not a device's address"):
        api.probe(address)


def test_the_agent_works_under_jetpack_4s_python_and_an_ascii_locale(tmp_path):
    address = nano_board(tmp_path, LC_ALL="C")
    wrapper = tmp_path / "python"
    wrapper.write_text(wrapper.read_text().replace(shlex.quote(sys.executable), str(python_3_6())))
    built = build_model(tmp_path / "pc", dense_model(), "jetson-nano")
    result = flash(built, address, FlashRequest(name=AWKWARD))
    assert result.exit_code == 0, result.message
    assert (tmp_path / "edgedeploy" / AWKWARD / "current" / "model.engine").is_file()
    assert (tmp_path / ".cache" / "edgedeploy" / "tensorrt" / "8.2.1-sm53.cache").is_file()


@pytest.mark.hardware
def test_a_real_board_passes_the_smoke_test_and_is_timed(tmp_path, monkeypatch):
    address = os.environ.get("EDGEDEPLOY_TEST_GPU") or pytest.skip(
        "set EDGEDEPLOY_TEST_GPU to local or ssh://user@host"
    )
    monkeypatch.delenv("EDGEDEPLOY_SSH")
    built = build_model(tmp_path, dense_model(), "desktop", name="edgedeploy-test")
    assert "smoke test passed" in flash(built, address).message
    assert min(api.bench(built, address, 10).latencies_ms) > 0
