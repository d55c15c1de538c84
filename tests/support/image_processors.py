"""Runs the trainers' own preprocessing, for each kind of configuration. Runs under PyTorch.

It reads the pictures in a folder, and writes there cases.json and a frame of each picture for each case.
"""

import contextlib
import json
import sys
from pathlib import Path

import numpy as np
import timm.data
import transformers
from PIL import Image
from ultralytics.data.augment import LetterBox, classify_transforms

FOLDER = Path(sys.argv[1])
PICTURES = [Image.open(path) for path in sorted(FOLDER.glob("*.png"))]
cases = {}


def add(name, prepare, files=None, metadata=None):
    frames = [np.asarray(prepare(picture), "float32") for picture in PICTURES]
    if frames[0].ndim == 3 and len(frames[0]) == 3:
        np.savez(FOLDER / f"{len(cases)}.npz", *frames)
        cases[name] = {"files": files or {}, "metadata": metadata or {}, "shape": frames[0].shape}


def add_processor(name, kind, stated):
    """The file has only `stated`, and so leaves the rest to the class."""
    processor = getattr(transformers, kind)(**stated)
    config = json.dumps({"image_processor_type": kind, **stated})
    add(
        name,
        lambda picture: processor(picture, return_tensors="pt")["pixel_values"][0],
        {"preprocessor_config.json": config},
    )


SMALLER = {"DonutImageProcessor": {"size": {"height": 320, "width": 240}}}
for kind in dir(transformers):
    with contextlib.suppress(Exception):  # it needs more than a picture, or gives no picture
        if kind.endswith("ImageProcessor") and any(word in kind for word in json.loads(sys.argv[2])):
            add_processor(kind, kind, SMALLER.get(kind, {}))
            saved = json.loads(getattr(transformers, kind)(**SMALLER.get(kind, {})).to_json_string())
            cases[kind]["saved"] = json.dumps(saved)
for kind, stated in [
    ("EfficientNet", {"rescale_offset": True, "size": {"height": 224, "width": 224}}),
    ("ConvNext", {"size": 224, "crop_pct": 0.875}),
    ("MobileViT", {"size": 288, "crop_size": 256, "resample": 2}),
    ("ViT", {"size": 149, "resample": 0}),  # at this size, no pixel lies halfway between two
    ("DeiT", {"size": 256, "crop_size": 224}),
    ("PoolFormer", {"size": {"height": 224, "width": 224}}),
    ("CLIP", {"size": 336, "crop_size": 336}),
    ("Detr", {"size": {"height": 320, "width": 480}}),
]:
    add_processor(f"{kind} with {stated}", f"{kind}ImageProcessor", stated)

kinds = {}
for name in timm.list_pretrained():
    own = timm.get_pretrained_cfg(name).to_dict()
    channels, height, width = own["input_size"]
    key = own["crop_mode"], own["interpolation"], np.sign(own["crop_pct"] - 1), height == width
    if channels == 3 and (key not in kinds or height < kinds[key][1]["input_size"][1]):
        kinds[key] = name, own
for name, own in kinds.values():
    transform = timm.data.create_transform(**timm.data.resolve_data_config(pretrained_cfg=own))
    add(f"timm {name}", transform, {"config.json": json.dumps({"pretrained_cfg": own})})

for size in ([160, 160], [96, 160]):
    facts = {"stride": "32", "names": "{0: 'a'}", "imgsz": str(size)}
    add(f"Ultralytics classifier {size}", classify_transforms(tuple(size)), metadata=facts | {"task": "classify"})
    for head, box in {"Detect": LetterBox(size), "RTDETRDecoder": LetterBox(size, scale_fill=True)}.items():
        add(
            f"Ultralytics {head} {size}",
            lambda picture, box=box: box(image=np.asarray(picture)).transpose(2, 0, 1) / 255,
            metadata=facts | {"task": "detect", "head": head},
        )
(FOLDER / "cases.json").write_text(json.dumps(cases))
