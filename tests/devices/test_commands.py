"""The device commands, on this machine. Nothing here searches USB or the network."""

import json

import numpy as np
import pytest

from edgedeploy.cli import main
from edgedeploy.devices import api
from edgedeploy.runtime import on_device
from edgedeploy.support.errors import MissingError
from tests.support.nvidia import build_model, dense, dense_model


@pytest.fixture
def cli(capsys):
    def call(*arguments):
        with pytest.raises(SystemExit) as done:
            main([str(each) for each in arguments])
        return done.value.code, *capsys.readouterr()

    return call


@pytest.fixture(autouse=True)
def _no_searches(monkeypatch):
    def missing():
        raise MissingError("missing-package", "its SDK is not installed", "install it")

    for name, driver in on_device.drivers().items():
        if name != "nvidia":
            monkeypatch.setattr(driver, "discover", missing)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return build_model(tmp_path_factory.mktemp("build"), dense_model(), "jetson-orin").folder


def test_with_no_device_each_command_exits_3_and_shows_no_latency(cli, folder, this_machine):
    this_machine("10.3.0", 0)
    for command in (["bench"], ["flash"], ["run", "--inputs", folder / "samples" / "0.npz"]):
        code, out, err = cli(*command, folder, "--device", "local")
        assert (code, out, "hint: " in err, " ms" in err) == (3, "", True, False), err
    code, out, err = cli("devices")
    assert (code, out, "did not look for oak devices: its SDK is not installed" in err) == (3, "", True)


def test_a_local_gpu_is_listed_run_timed_and_flashed(cli, folder, this_machine, tmp_path):
    this_machine("10.3.0", 87)
    assert "local  Fake GPU (SM 87), TensorRT 10.3.0" in cli("devices")[1]

    sample = folder / "samples" / "0.npz"
    assert cli("run", folder, "--inputs", sample, "--out", tmp_path / "out.npz", "--device", "local")[0] == 0
    np.testing.assert_allclose(np.load(tmp_path / "out.npz")["y"], dense(np.load(sample)["x"]), atol=1e-5)

    timing = json.loads(cli("bench", folder, "--device", "local", "--runs", 5, "--json")[1])
    assert timing["latency_ms"]["median"] == sorted(timing["latencies_ms"])[2]

    (tmp_path / "hosts").write_text("# the lab\nlocal  # this one\n\n")
    code, out, _ = cli("flash", folder, "--hosts", tmp_path / "hosts", "--device", "local", "--remote-dir", tmp_path)
    assert (code, out.count("smoke test passed")) == (0, 1)
    assert (tmp_path / "model" / "current" / "model.engine").is_file()


def test_a_hosts_file_takes_bare_hosts(tmp_path):
    (tmp_path / "hosts").write_text("nano-1\r\npi@nano-2:2222\nssh://orin\noak://10.0.0.2\n")
    assert api.read_hosts(tmp_path / "hosts") == [
        "ssh://nano-1",
        "ssh://pi@nano-2:2222",
        "ssh://orin",
        "oak://10.0.0.2",
    ]


def test_a_dry_run_needs_no_device(cli, folder):
    code, out, _ = cli("flash", folder, "--dry-run")
    assert (code, "~/edgedeploy/model/releases" in out) == (0, True)


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        (["flash"], "needs to know which device"),
        (["flash", "--device", "oak"], "oak runs builds for myriad, and this one is for trt"),
        (["flash", "--device", "local", "--name", "../x"], "cannot be a folder's name"),
        (["flash", "--hosts", "no-such-file"], "cannot read no-such-file"),
        (["bench", "--device", "jetson"], "use ssh://user@host or local"),
    ],
)
def test_bad_usage_exits_2_with_the_next_step(cli, folder, arguments, text):
    code, _, err = cli(*arguments, folder)
    assert (code, text in err) == (2, True), err


def test_plugins_in_a_folder_run_here_only_with_consent(cli, tmp_path, this_machine):
    (tmp_path / "plugin.so").write_text("not a library")
    built = build_model(tmp_path, dense_model(), "jetson-orin", plugin_libraries=[str(tmp_path / "plugin.so")])
    this_machine("10.3.0", 87)
    assert "--allow-code" in cli("bench", built.folder, "--device", "local")[2]
    assert "plugin.so does not load" in cli("bench", built.folder, "--device", "local", "--allow-code")[2]
