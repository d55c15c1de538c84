"""Folders that timm and transformers saved, and parts of models."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

import edgedeploy
from tests.support.models import assert_same, normal
from tests.support.projects import parse, project
from tests.support.pytorch import with_pytorch

ZOO = Path(__file__).parents[1] / "support/hub_zoo.py"


@pytest.fixture(scope="module")
def zoo(tmp_path_factory):
    subprocess.run([with_pytorch(), "-I", ZOO, folder := tmp_path_factory.mktemp("hub")], check=True)
    return folder


def build(zoo, name, part, folder, inputs=None):
    settings = {"source.python": with_pytorch(), "source.part": part}
    if name == "towers":
        name, settings = "towers/model.pt", settings | {"source.allow_code": True, "source.modules": [str(ZOO)]}
    return edgedeploy.build(zoo / name, "myriad", folder, inputs=inputs, settings=settings)


@pytest.mark.parametrize(
    ("name", "part", "inputs"),
    [
        ("resnet", None, None),
        ("resnet", "forward_features", None),
        ("resnet", "layer2", None),
        ("vit", None, None),
        ("whisper", "encoder", None),
        ("whisper", "model.decoder", {"input_ids": (1, 3)}),
        ("clip", "get_image_features", None),
        ("towers", "encode_image", {"image": (1, 3, 8, 8)}),
        ("towers", "picture", {"input": (1, 3, 8, 8)}),
    ],
)
def test_a_model_or_its_part_gives_what_its_library_does(zoo, tmp_path, name, part, inputs):
    """The builds share a cache, in which only the part tells some of them apart."""
    built, expected = build(zoo, name, part, tmp_path, inputs), dict(np.load(zoo / name / f"{part or 'whole'}.npz"))
    feed = {key.removeprefix("in "): expected.pop(key) for key in list(expected) if key.startswith("in ")}
    assert [port.name for port in built.manifest.inputs] == list(feed)
    assert_same(built.run(feed), expected, 0.01)


@pytest.mark.parametrize(
    ("name", "part", "words"),
    [
        ("whisper", None, r"no shape for input 'decoder_input_ids'\n.*--set source\.part=model\.encoder"),
        ("clip", None, r"--input input_ids=1x7 .*--set source\.part=get_image_features"),
        ("towers", None, r"no shape for input 'image'.*\n.*--set source\.part=encode_image"),
        ("clip", "image", r"no part 'image'\n.*get_image_features, get_text_features, text_model, vision_model"),
        ("clip", "encoder", r"several parts.*\n.*choose from text_model\.encoder, vision_model\.encoder"),
        ("towers", "train", r"no part 'train'\n.*encode_image, picture, text"),
        ("whisper", "model.encoder.layers", "no part 'model.encoder.layers'"),
    ],
)
def test_a_refusal_names_the_parts(zoo, tmp_path, name, part, words):
    with pytest.raises(edgedeploy.EdgeDeployError, match=words):
        build(zoo, name, part, tmp_path)


def test_outputs_chooses_one_tower_of_an_onnx_file_and_drops_the_others_inputs(tmp_path):
    model = parse(
        """g (float[N, 4] pixels, int64[N, length] ids) => (float[N, 4] image_embeds, float[N, length] text_embeds) {
            image_embeds = Neg(pixels)
            text_embeds = Cast<to = 1>(ids)
        }"""
    )
    with pytest.raises(edgedeploy.EdgeDeployError, match=r"part of a PyTorch model\n.*`outputs:`"):
        edgedeploy.build(project(tmp_path, model), "myriad", tmp_path / "out", settings={"source.part": "image"})
    built = edgedeploy.build(project(tmp_path, model, outputs=["image_embeds"]), "myriad", tmp_path / "out")
    assert [port.name for port in built.manifest.inputs] == ["pixels"]
    assert_same(built.run({"pixels": normal(1, 4)}), {"image_embeds": -normal(1, 4)}, 0.001)
