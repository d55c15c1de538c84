import json
import os
import re
import shutil
import subprocess
from html.parser import HTMLParser

import numpy as np
import onnx
import pytest
from onnx import helper
from PIL import Image

from edgedeploy.cli import main
from edgedeploy.compare import compare
from edgedeploy.runtime import on_device
from edgedeploy.runtime.driver import Timing
from edgedeploy.runtime.emulation import device_runner
from edgedeploy.support.errors import MissingError, UsageError
from tests.support.models import make_model

HOSTILE = """</title></svg><img src=x onerror="alert(1)"><script>document.title='x'</script>{{7*7}}"""


@pytest.fixture(scope="module")
def recipe(tmp_path_factory):
    """A model that marks the red pixels, through values that pass FP16's range, and a picture a quarter red."""
    folder = tmp_path_factory.mktemp("compare")
    weights = {"w": np.array([400, -400, 0], "float32").reshape(1, 3, 1, 1), "gain": np.float32(1e-4)}
    nodes = [
        helper.make_node("Conv", ["x", "w"], ["redness"], name=HOSTILE),
        helper.make_node("Relu", ["redness"], ["red"]),
        helper.make_node("Mul", ["red", "gain"], [HOSTILE]),
    ]
    model = make_model(nodes, {"x": np.zeros((1, 3, 16, 16), "float32")}, [HOSTILE], weights, opset=13)
    onnx.save(model, folder / "model.onnx")
    picture = Image.new("RGB", (16, 16), "green")
    picture.paste("red", (0, 0, 8, 8))
    picture.save(folder / "<b>.png")
    keys = {"source": "model.onnx", "samples": "<b>.png", "task": {"kind": "segmentation"}}
    (folder / "red.yaml").write_text(json.dumps({**keys, "inputs": {"x": {"image": {"color": "rgb"}}}}))
    return folder / "red.yaml"


@pytest.fixture(scope="module")
def both(recipe):
    return compare(recipe, out=recipe.parent / "out", html=recipe.parent / "page.html")


def cli(capsys, *arguments):
    with pytest.raises(SystemExit) as done:
        main(["compare", *map(str, arguments)])
    return done.value.code, *capsys.readouterr()


def test_both_backends_are_built_and_no_latency_passes_for_measured(both):
    assert [(entry.name, entry.status) for entry in both.entries] == [("myriad", "ok"), ("trt", "ok")]
    for entry, file, repair in zip(both.entries, ("model.blob", "model.engine"), ("rescale", "keep_fp32"), strict=True):
        assert entry.size == (entry.build.folder / file).stat().st_size
        assert repair in entry.repairs
        assert (entry.errors[HOSTILE].label, entry.errors[HOSTILE].value < 2e-3) == ("emulated", True)
        assert (entry.agreement.metric, entry.agreement.value, entry.agreement.label) == ("mask IoU", 1, "emulated")
        speeds = {(each.value is None, each.label) for each in (entry.latency_ms, entry.throughput)}
        assert speeds == {(False, "estimated") if entry.target == "myriad" else (True, "not run")}


def test_a_failing_target_does_not_stop_the_others(both, recipe, tmp_path, capsys):
    options = ["-t", "myriad", "--precision", "int8", "--precision", "fp16", "--out", tmp_path, "--json"]
    code, out, err = cli(capsys, recipe, *options)
    failed, built = json.loads(out)["targets"]
    assert (code, failed["status"], built["name"], built["status"]) == (1, "failed", "myriad-fp16", "ok")
    assert failed["error"]["code"] == "unsupported-precision"
    assert "myriad-int8: error[" in err


def test_existing_folders_end_in_the_table_and_the_pages_path(both, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code, out, _ = cli(capsys, both.entries[0].build.folder.parent, "--html", "new/page.html")
    assert code == 0
    assert re.search(r"^red +myriad +trt\nstatus +ok +ok$", out, re.MULTILINE)
    assert re.search(r"^latency +[\d.]+ ms, [\d.]+ to [\d.]+ \(estimated\) +\(not run\)$", out, re.MULTILINE)
    assert out.endswith("\nPage: new/page.html\n")
    assert (tmp_path / "new/page.html").read_text().count("1 a mask of 64 pixels") == 3


def test_mistakes_that_concern_every_target_are_usage_errors(both, recipe, tmp_path):
    for options, code in [
        ({"targets": ["myriad", "tensorrt"]}, "unknown-target"),
        ({"html": recipe}, "out-exists"),
        ({"targets": ["trt"], "devices": ["oak"]}, "unused-device"),
    ]:
        with pytest.raises(UsageError) as raised:
            compare(recipe, out=tmp_path, **options)
        assert raised.value.code == code
    assert not list(tmp_path.iterdir())


class Camera:
    """Stands in for the hardware behind the address 'oak'."""

    backend = "myriad"

    def __init__(self, gain):
        self.gain = gain

    def adapt(self, address, build, allow_code):
        return build

    def run(self, address, build, feeds):
        if self.gain is None:
            raise MissingError("no-device", "no camera answers")
        runner = device_runner(build.folder, build.manifest, False)
        return [{name: array * self.gain for name, array in runner(feed).items()} for feed in feeds]

    def bench(self, address, build, feed, runs):
        return Timing("a stand-in", [9.0, 2.0, 3.0][:runs], 250.0, "by the clock")


@pytest.mark.parametrize(("gain", "code"), [(1.01, None), (1.5, "device-mismatch")])
def test_a_device_gives_the_figures_of_its_own_backend(both, recipe, monkeypatch, gain, code):
    monkeypatch.setattr(on_device, "driver_for", lambda address, build=None: Camera(gain))
    myriad, trt = compare(recipe, out=recipe.parent / "out", devices=["oak"], runs=3).entries
    assert (myriad.error and myriad.error.code) == code
    assert (myriad.errors[HOSTILE].label, myriad.errors[HOSTILE].value) == ("device", pytest.approx(gain - 1, abs=2e-3))
    assert (myriad.latency_ms.label, myriad.latency_ms.value, myriad.throughput.value) == ("device", 3, 250)
    assert (trt.errors[HOSTILE].label, trt.latency_ms.label) == ("emulated", "not run")


def test_a_missing_device_fails_its_target_and_leaves_the_emulated_figures(both, monkeypatch):
    monkeypatch.setattr(on_device, "driver_for", lambda address, build=None: Camera(None))
    (entry,) = compare(builds=[both.entries[0].build.folder], devices=["myriad=oak"]).entries
    assert (entry.status, entry.errors[HOSTILE].label, entry.latency_ms.label) == ("failed", "emulated", "estimated")


class Document(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.elements, self.texts = [], []
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.texts.append(data.strip())


def in_chromium(page, folder, *flags):
    browser = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if browser is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on PATH")
    quiet = "gpu quic background-networking component-update sync"
    flags = [*flags, "--headless", "--no-first-run", *(f"--disable-{name}" for name in quiet.split())]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [browser, *flags, f"--user-data-dir={folder / 'profile'}", page.as_uri()]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout


def test_the_page_in_a_browser_draws_the_masks_and_keeps_names_as_text(both, tmp_path):
    shot = tmp_path / "page.png"
    document = Document(
        in_chromium(both.page, tmp_path, "--dump-dom", f"--screenshot={shot}", "--window-size=1200,900")
    )
    assert {f"error of {HOSTILE}", HOSTILE, "<b>.png", "FP16 overflows: 65504"} <= set(document.texts)
    tags = [tag for tag, _ in document.elements]
    assert not {"script", "b", "link", "iframe"} & set(tags)
    assert (tags.count("svg"), tags.count("img")) == (4, 3)
    assert all(attrs["src"].startswith("data:image/jpeg") for _, attrs in document.elements if "src" in attrs)

    red, green, blue = np.moveaxis(np.asarray(Image.open(shot).convert("RGB"), "int32"), -1, 0)
    tinted = (abs(red - 255) < 20) & (abs(green - 60) < 20) & (blue < 20)  # the mask's colour over red
    assert tinted.sum() > 3 * 100 * 100
