"""PyTorch's models, under a Python of their own. Two are downloaded from Hugging Face."""

import dataclasses
import pickle
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest

import edgedeploy
from edgedeploy.recognition import processors
from tests.support.cli import cli
from tests.support.detectors import expected_of, twin
from tests.support.models import assert_same
from tests.support.pytorch import with_pytorch

ZOO = Path(__file__).parents[1] / "support/pytorch_zoo.py"
SHAPE = {"x": (1, 3, 8, 8)}


@pytest.fixture(scope="module")
def zoo(tmp_path_factory):
    subprocess.run([with_pytorch(), "-I", ZOO, folder := tmp_path_factory.mktemp("pytorch")], check=True)
    return folder


def build(source, target, folder, inputs=None, *, trusted=True, **settings):
    settings |= {"source.python": with_pytorch(), "source.allow_code": trusted}
    return edgedeploy.build(source, target, folder, inputs=inputs, settings=settings)


@pytest.mark.parametrize("target", ["myriad", "trt"])
@pytest.mark.parametrize("name", ["exported.pt2", "traced.pt", "scripted.torchscript", "pickled.pt"])
def test_each_form_gives_what_the_module_did(zoo, tmp_path, name, target):
    settings = {"source.modules": [str(ZOO)]} if name == "pickled.pt" else {}
    built = build(zoo / name, target, tmp_path, None if name.startswith(("exported", "traced")) else SHAPE, **settings)
    expected = dict(np.load(zoo / "sample.npz"))
    assert_same(built.run({"x": expected.pop("x")}), expected, 0.01)
    assert (built.manifest.reference[:12], built.manifest.doubts) == ("PyTorch 2.13", ())


@pytest.mark.parametrize(
    "name", ["encoder.pt", "scripted_lookup.pt", "suppress.pt", "suppress.pt2", "distances.pt2", "bfloat16.pt2"]
)
def test_what_one_exporter_alone_would_refuse_or_rename_keeps_its_ports_and_results(zoo, tmp_path, name):
    feed = dict(np.load(zoo / f"{name}.in.npz"))
    shapes = {key: array.shape for key, array in feed.items()} if "scripted" in name else None
    built = build(zoo / name, "myriad", tmp_path, shapes, samples=str(zoo / f"{name}.in.npz"))
    assert_same(built.run(feed), dict(np.load(zoo / f"{name}.out.npz")), 0.01)


@pytest.mark.parametrize(
    ("name", "inputs", "words"),
    [
        ("training.pt2", None, r"exported in training mode.*\n.*model.eval"),
        ("weights.pth", SHAPE, "weights without an architecture"),
        ("pickled.pt", SHAPE, r"class is not here.*\n.*source.modules"),
        ("scripted_branching.pt", SHAPE, "PyTorch cannot export the model"),
        ("scripted.torchscript", None, r"no shape for input 'x'.*\n.*--input x=1x3x224x224"),
        ("traced.pt", {"x": (1, 5, 8, 8)}, "PyTorch cannot run the model"),
    ],
)
def test_what_cannot_be_built_says_why(zoo, tmp_path, name, inputs, words):
    with pytest.raises(edgedeploy.EdgeDeployError, match=words):
        build(zoo / name, "myriad", tmp_path, inputs)


def test_init_and_inspect_take_the_flags_that_the_hints_give(zoo, tmp_path):
    flags = ["--set", "source.allow_code=true", "--set", f"source.python={with_pytorch()}", "--input", "x=1x3x8x8"]
    assert cli("inspect", zoo / "traced.pt", "--json", *flags).json["inputs"][0]["shape"] == [1, 3, 8, 8]
    assert cli("init", zoo / "traced.pt", "--out", tmp_path, *flags).code == 0
    assert edgedeploy.build(tmp_path / "recipe.yaml", "myriad", tmp_path / "out").manifest.doubts == ()
    assert "only source.KEY" in cli("init", zoo / "traced.pt", "--out", "-", "--set", "shaves=4").err


def test_nothing_is_unpickled_without_leave(zoo, tmp_path):
    class Marks:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    (tmp_path / "marks.pt").write_bytes(pickle.dumps(Marks(), 2))
    for path in (tmp_path / "marks.pt", zoo / "pickled.pt", zoo / "exported.pt2", zoo / "traced.pt"):
        with pytest.raises(edgedeploy.EdgeDeployError, match=r"source\.allow_code=true"):
            build(path, "myriad", tmp_path / "out", SHAPE, trusted=False)
    assert not (tmp_path / "ran").exists()


def test_without_pytorch_the_hint_names_both_ways(zoo, tmp_path):
    with pytest.raises(
        edgedeploy.EdgeDeployError, match=r"needs torch.*\n.*pip install torch onnxscript.*source\.python=PATH"
    ):
        edgedeploy.build(zoo / "exported.pt2", "myriad", tmp_path, settings={"source.allow_code": True})
    assert "torch" not in sys.modules


def test_a_module_builds_through_the_api_and_is_left_as_it_was(tmp_path):
    script = f"""
import site, torch
site.addsitedir({sysconfig.get_path("purelib")!r})
import edgedeploy
net = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.BatchNorm2d(4), torch.nn.Dropout())
x = torch.randn(1, 3, 8, 8)
build = edgedeploy.build(net, "myriad", "out", inputs={{"input": x}})
assert net.training
print(abs(build.run({{"input": x.numpy()}})["output"] - net.eval()(x).detach().numpy()).max())
"""
    done = subprocess.run([with_pytorch(), "-I", "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    assert float(done.stdout) < 0.01


@pytest.mark.parametrize("target", ["oak-d", "jetson-orin"])
def test_a_timm_model_names_the_cat(shared, tmp_path, target):
    built = build("hf://timm/resnet18.a1_in1k", target, tmp_path, trusted=False, auto=True)
    (result,) = built.predict([shared / "images/chelsea.png"])
    assert ("cat" in result["classes"][0]["label"], built.manifest.doubts) == (True, ())
    assert any(note.startswith("the frames are those of timm's own") for note in built.manifest.notes)


@pytest.mark.parametrize("wrong", [{"interpolation": "bilinear"}, {"crop_share": 0.875}, {"color": "bgr"}])
def test_a_preprocessing_that_auto_gets_wrong_is_refused(tmp_path, monkeypatch, wrong):
    def misread(config, real=processors.of_timm):
        return dataclasses.replace(real(config), image=real(config).image | wrong)

    monkeypatch.setattr(processors, "of_timm", misread)
    with pytest.raises(edgedeploy.EdgeDeployError, match="differ from those of timm's own preprocessing"):
        build("hf://timm/resnet18.a1_in1k", "jetson-orin", tmp_path, trusted=False, auto=True, tolerance=0.03)


@pytest.mark.parametrize("target", ["oak-d", "jetson-orin"])
def test_a_vision_transformer_builds_with_its_own_preprocessing(tmp_path, target):
    manifest = build("hf://facebook/dinov2-small", target, tmp_path, trusted=False, auto=True).manifest
    assert (manifest.inputs[0].signature, manifest.host_ops, manifest.doubts) == ("uint8[1, 3, 224, 224]", {}, ())
    assert any(note.startswith("the frames are those of transformers") for note in manifest.notes)
    assert any("mean: [123.675, 116.28, 103.53]" in note for note in manifest.notes)


@pytest.mark.parametrize("target", ["oak-d", "jetson-orin"])
def test_an_ultralytics_checkpoint_gives_its_trainers_boxes(shared, tmp_path, target):
    source = shutil.copyfile(shared / "cases/detectors/yolo11/model.pt", tmp_path / "model.pt")
    built, expected = build(source, target, tmp_path / "out", auto=True), expected_of(shared, "yolo11")
    found = [entry["detections"] for entry in built.predict(list(expected))]
    sure = [
        (each, got)
        for wanted, got in zip(expected.values(), found, strict=True)
        for each in wanted
        if each["score"] > 0.5
    ]
    assert any(note.startswith("the frames are those of Ultralytics") for note in built.manifest.notes)
    assert sure
    assert all(twin(each, got) for each, got in sure)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.pt", "out"]
