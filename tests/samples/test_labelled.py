"""Label files as people save them."""

import json

import numpy as np
import pytest
from PIL import Image

from edgedeploy.samples.labelled import open_data
from edgedeploy.support.errors import UsageError

CLEAN = "1 0.5 0.5 0.2 0.4\n"
DOG = [("dog", [0.4, 0.3, 0.6, 0.7])]
COCO = {
    "images": [{"id": 7, "file_name": "a.jpg", "width": 20, "height": 10}],
    "annotations": [{"image_id": 7, "category_id": 18, "bbox": [8, 3, 4, 4]}],
    "categories": [{"id": 18, "name": "dog"}, {"id": 2, "name": "cat"}],
}


def write(folder, files):
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            Image.new("RGB", (20, 10)).save(path, "JPEG")
        else:
            content = json.dumps(content) if isinstance(content, dict) else content
            path.write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def yolo(labels=CLEAN, settings="val: images/val\nnames: [cat, dog]"):
    return {"data.yaml": settings, "images/val/a.jpg": None, "labels/val/a.txt": labels}


def things(path):
    data = open_data(path)
    return [
        (data.names[each.label], np.round(each.box, 6).tolist()) for example in data.examples for each in example.things
    ]


@pytest.mark.parametrize(
    "files",
    [
        yolo(),
        yolo("\ufeff1.0\t.5  5e-1 0.2 0.4 \r\n\r\n# checked\r\n"),
        yolo(CLEAN * 2),
        yolo("1 0.4 0.3 0.6 0.3 0.6 0.7 0.45 0.6"),
        yolo("1 0.5 0.5 0.2 0.4 0.1 0.1 2 0 0 0"),
        yolo("1 0.5 0.5 0.2 0.4 0.1 0.1", "val: images/val\nnames: [cat, dog]\nkpt_shape: [1, 2]"),
        yolo(settings="\ufeffpath: .\r\nval: images\\val\r\nnames:\r\n  1: dog\r\n  0: no\r\n"),
        yolo(settings="train: gone\nval: [images/val]\ntest:\nnames: [cat, dog]"),
        yolo(settings="val: val.txt\nnames: [cat, dog]") | {"val.txt": "./images/val/a.jpg\r\n\r\n"},
        {
            "data.yaml": "val: ../valid/images\nnames: ['cat', 'dog']",
            "valid/images/a.b.JPG": None,
            "valid/labels/a.b.txt": CLEAN,
        },
        {"a.jpg": None, "a.txt": CLEAN, "classes.txt": "cat\ndog\n", "._a.jpg": b"\0", "Thumbs.db": b"\0"},
        {"images/a.jpg": None, "labels/a.txt": CLEAN, "classes.txt": "cat\ndog", "notes.json": {"categories": []}},
        {"a.jpg": None, "coco.json": COCO},
        {"valid/a.jpg": None, "valid/_annotations.coco.json": "\ufeff" + json.dumps(COCO), "train/b.jpg": None},
        {
            "val2017/a.jpg": None,
            "train2017/a.jpg": None,
            "annotations/instances_val2017.json": COCO,
            "annotations/captions_val2017.json": COCO,
        },
        {"deep/er/a.jpg": None, "x.json": COCO | {"images": [{"id": "7", "file_name": "deep\\er\\a.jpg"}]}},
    ],
)
def test_each_way_to_save_a_box_gives_the_same_one(tmp_path, files):
    assert things(write(tmp_path, files)) == DOG


def test_a_folder_of_pictures_finds_its_labels_and_classes_above_it(tmp_path):
    assert things(write(tmp_path, yolo()) / "images/val") == DOG


def annotated(**keys):
    return {"a.jpg": None, "x.json": COCO | {"annotations": [COCO["annotations"][0] | keys]}}


@pytest.mark.parametrize(
    ("files", "words"),
    [
        (yolo(CLEAN + "1 0,5 0,5 0,2 0,4"), r"a\.txt:2: .* is not numbers"),
        (yolo("dog 0.5 0.5 0.2 0.4"), r"a\.txt:1: .* is not numbers"),
        (yolo("\n1 0.5 0.5 0.2 0.4 0.9"), r"a\.txt:2: it has 6 columns, as a prediction"),
        (yolo("1 10 5 4 4"), r"a\.txt:1: .* in pixels"),
        (yolo("1 nan 0.5 0.2 0.4"), r"a\.txt:1: "),
        (yolo("2 0.5 0.5 0.2 0.4"), r"a\.txt:1: there is no class 2: they go from 0 to 1"),
        (yolo(CLEAN.encode("utf-16")), r"a\.txt:1: it is not UTF-8"),
        (yolo(""), "none of its pictures has a box"),
        (yolo(settings="val: images/val\nnames:\n\t0: cat"), r"data\.yaml:3: it is not YAML"),
        (yolo(settings="val: pictures\nnames: [a, b]"), "'pictures' does not exist"),
        ({"data.yaml": "val: images\nnames: [a]", "images/a.jpg": None}, "no picture has a label file"),
        ({"a.jpg": None, "x.json": '{"annotations": [],\n}'}, r"x\.json:2: it is not JSON"),
        (annotated(bbox=[1, 2, 3]), r"annotations\[0\]\.bbox"),
        (annotated(bbox=[0.1, 0.2, 0.3, 0.3]), "boxes are normalised"),
        (annotated(category_id=5), r"annotations\[0\] has category 5"),
        (annotated(image_id=5), r"annotations\[0\] is on image 5"),
        ({"b.jpg": None, "x.json": COCO}, "'a.jpg' is not in"),
        (
            {"a.jpg": None, "x.json": COCO | {"images": [{"id": 7, "file_name": "other/a.jpg"}]}},
            "'other/a.jpg' is not in",
        ),
        (
            yolo(settings="path: /gone/set\nval: images/val\nnames: [a, b]"),
            r"`path` is /gone/set.*\n.*remove that line",
        ),
        (yolo(settings="val: elsewhere/images/val\nnames: [a, b]"), "'elsewhere/images/val' does not exist"),
        ({"a.jpg": None}, "its pictures have no labels"),
        ({"a.jpg": None, "cat/b.jpg": None}, "in no class's folder"),
        ({"images/a.jpg": None, "masks/b.png": None}, "it has no mask"),
        ({"images/a.jpg": None, "masks/a.jpg": None}, "JPEG blurs"),
    ],
)
def test_a_mistake_is_named_with_its_place(tmp_path, files, words):
    with pytest.raises(UsageError, match=words):
        open_data(write(tmp_path, files))


def test_the_part_for_validation_is_the_one_that_is_scored(tmp_path):
    data = open_data(write(tmp_path, dict.fromkeys(["train/cat/a.jpg", "val/dog/b.jpg", "val/cat/more/c.jpg"])))
    assert [(each.path.name, data.names[each.label]) for each in data.examples] == [("c.jpg", "cat"), ("b.jpg", "dog")]
