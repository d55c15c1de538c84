import json
import os
from dataclasses import replace
from pathlib import Path

import pytest

from edgedeploy.devices import api
from edgedeploy.runtime.driver import FlashRequest
from edgedeploy.support.errors import MissingError, UsageError
from edgedeploy_myriad.compiling import toolchain
from edgedeploy_myriad.devices.udev import check_udev
from edgedeploy_ncs2.driver import SCRIPT, StickDriver
from tests.support import blobs


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    return blobs.arithmetic(tmp_path_factory.mktemp("arithmetic"))


@pytest.fixture
def scene(build, monkeypatch):
    def set_up(sticks=("1.2-ma2480",), **behaviour):
        scene = json.dumps({"worker": str(SCRIPT), "folder": str(build.folder), "sticks": sticks, **behaviour})
        worker = toolchain.worker(Path(blobs.__file__).with_name("stick_worker.py"))
        monkeypatch.setattr(StickDriver, "worker", lambda _: replace(worker, env=(*worker.env, ("STICK_SCENE", scene))))

    return set_up


def test_run_gives_the_named_stick_the_blob_and_matches_tensors_by_name(scene, build):
    scene(["1.1-ma2480", "3.4-ma2480"])
    outputs = build.run(blobs.FEED, device="ncs2://3.4-ma2480")
    assert {name: array.tolist() for name, array in outputs.items()} == {
        "twice": [[1, -2.5, 600]],
        "next": [[70001, -2]],
    }


def test_a_blob_with_more_than_half_the_shaves_gets_one_executor(scene, tmp_path):
    build = blobs.arithmetic(tmp_path, shaves=9)
    scene(folder=str(build.folder), requests=2)
    assert build.run(blobs.FEED, device="ncs2")["next"].tolist() == [[70001, -2]]


def test_bench_times_each_run(scene, build):
    scene()
    timing = api.bench(build, "ncs2", 6)
    assert (len(timing.latencies_ms), timing.device) == (6, "Myriad X on USB at 1.2-ma2480")


@pytest.mark.parametrize(
    ("behaviour", "words"),
    [
        ({"sticks": []}, "no Neural Compute Stick 2"),
        ({"exits": True}, "exit status 1"),
        ({"silent": True}, "no result"),
    ],
)
def test_a_stick_that_cannot_answer_is_an_error_with_advice(scene, build, behaviour, words):
    scene(**behaviour)
    with pytest.raises(MissingError, match=rf"(?s){words}.*udev rules"):
        build.run(blobs.FEED, device="ncs2")


def test_flash_explains_that_the_stick_stores_nothing(build):
    with pytest.raises(UsageError, match="stores nothing"):
        api.flash(build, ["ncs2"], FlashRequest())


@pytest.mark.parametrize(
    ("rules", "lacking"),
    [
        ('SUBSYSTEM=="usb", ATTRS{idVendor}=="03e7", MODE="0666"', None),
        ('ATTRS{idProduct}=="2485|f63b", ATTRS{idVendor}=="03E7", \\\n GROUP="users"', None),
        ('ATTRS{idProduct}=="2485", ATTRS{idVendor}=="03e7", MODE="0666"', "device 03e7:f63b"),
        ('# ATTRS{idVendor}=="03e7", MODE="0666"\nATTRS{idVendor}=="046d", MODE="0666"', "03e7:2485 or 03e7:f63b"),
    ],
)
def test_the_udev_rules_must_cover_the_device_before_and_after_it_boots(tmp_path, monkeypatch, rules, lacking):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    (tmp_path / "80.rules").write_text(rules)
    (finding,) = check_udev("udev", [tmp_path, tmp_path / "absent"])
    assert finding.ok if lacking is None else finding.detail.endswith(lacking) and "udevadm" in finding.hint


@pytest.mark.hardware
def test_a_real_stick_agrees_with_the_source(build):
    address = os.environ.get("EDGEDEPLOY_TEST_NCS2") or pytest.skip("set EDGEDEPLOY_TEST_NCS2 to ncs2")
    inputs, expected = build.sample()
    assert all(check.passed for check in build.judge(expected, build.run(inputs, device=address)))
    assert len(api.bench(build, address, 10).latencies_ms) == 10
