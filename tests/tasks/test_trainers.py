"""The frames that auto makes, against those of timm, transformers and Ultralytics themselves."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from edgedeploy import recognition
from edgedeploy.contracts.manifest import ImageContract
from edgedeploy.graph import placeholder
from edgedeploy.recipe import schema
from edgedeploy.recognition import processors
from edgedeploy.recognition.metadata import ModelMetadata
from edgedeploy.standalone.transform import fitted
from tests.support.pytorch import with_pytorch

SCRIPT = Path(__file__).parents[1] / "support/image_processors.py"


def assumed(files, metadata=None, shape=(3, 8, 8)):
    inputs = {"x": placeholder("x", "float32", (1, *shape))}
    files = {name: text.encode() for name, text in files.items()}
    return recognition.preprocessing_of(ModelMetadata(True, inputs, {}, (), metadata or {}, files, None))


def grey_levels_off(found, picture, theirs):
    """At the best of the shifts by one pixel, since transformers and torchvision round a crop's corner differently."""
    image, (_, height, width) = schema.Image(**found.image), theirs.shape
    keys = image.model_dump(exclude={"mean", "scale", "frame", "layout"})
    ours = fitted(picture, ImageContract(**keys, layout="nchw", width=width, height=height)).astype("float32")
    ours, theirs = ours[..., :: -1 if image.color == "bgr" else 1], theirs.transpose(1, 2, 0) * image.scale + image.mean
    shifts = [(0, 0), (1, 0), (-1, 0), (0, 1), (0, -1)]
    gaps = (abs(np.roll(ours, shift, (0, 1)) - theirs)[1:-1, 1:-1].mean() for shift in shifts)
    return next((gap for gap in gaps if gap < 0.6), abs(ours - theirs).mean())


def test_each_kind_of_configuration_gives_the_trainers_own_frames(shared, tmp_path):
    cat = Image.open(shared / "images/chelsea.png").convert("RGB")
    pictures = [cat, Image.open(shared / "images/astronaut.png").convert("RGB").crop((60, 0, 431, 512))]
    for index, picture in enumerate(pictures):
        picture.save(tmp_path / f"{index}.png")
    names = [name for entry in processors._defaults().values() for name in entry["names"]]
    subprocess.run([with_pytorch(), "-I", SCRIPT, tmp_path, json.dumps(names)], check=True, cwd=tmp_path)
    cases, wrong, asked = json.loads((tmp_path / "cases.json").read_text()), {}, set()
    for index, (name, case) in enumerate(cases.items()):
        found = assumed(case["files"], case["metadata"], case["shape"])
        if found.image is None:
            asked.add(name.removesuffix("ImageProcessor"))
            continue
        assert "saved" not in case or assumed({"preprocessor_config.json": case["saved"]}) == found, name
        frames = list(np.load(tmp_path / f"{index}.npz").values())
        assert frames[0].shape != frames[1].shape or found.size == frames[0].shape[:0:-1], name
        gap = max(map(grey_levels_off, [found] * 2, pictures, frames))
        # Donut resizes twice, and so blurs a little more.
        wrong |= {name: gap} if gap > (2 if "Donut" in name else 0.6) else {}
    assert wrong == {}
    assert not asked & {*names}
    assert len(cases) - len(asked) >= 60


@pytest.mark.parametrize(
    ("config", "unknown"),
    [
        ({"image_processor_type": "NougatImageProcessor"}, "NougatImageProcessor"),
        ({"image_processor_type": "DonutImageProcessor", "do_align_long_axis": True}, "do_align_long_axis"),
        ({"image_processor_type": "DetrImageProcessor", "do_pad": True, "pad_size": {"height": 9}}, "padding"),
        ({"size": 224, "resample": 5}, "filter"),
    ],
)
def test_a_processor_whose_work_is_not_known_is_asked_about(config, unknown):
    found = assumed({"preprocessor_config.json": json.dumps(config)})
    assert (found.image, unknown in found.unknown) == (None, True)
