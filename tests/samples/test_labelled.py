"""Label files as people save them."""

import json
import re
import unicodedata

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


def xml(name="dog", box=(8, 3, 12, 7), more="", size=(20, 10), head=""):
    corners = "".join(
        f"<{key}>{value}</{key}>" for key, value in zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True)
    )
    sides = "<size><width>{}</width><height>{}</height></size>".format(*size)
    return f"{head}<annotation>{sides}<object>{more}<name>{name}</name><bndbox>{corners}</bndbox></object></annotation>"


def split(pictures, labels, line=CLEAN):
    return {f"{pictures}/a.jpg": None, f"{labels}/a.txt": line}


WRONG = "0 0.5 0.5 1 1\n"
NAMES = {"classes.txt": "cat\ndog"}
HEIC = b"\0\0\0\x18ftypheic"
HEAD = "<part><name>head</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>2</xmax><ymax>2</ymax></bndbox></part>"
VOC = {"JPEGImages/a.jpg": None, "Annotations/a.xml": xml(), "JPEGImages/b.jpg": None, "Annotations/b.xml": xml("cat")}
FLAT = split("images", "labels") | {"images/b.jpg": None, "labels/b.txt": WRONG} | NAMES
BOMB = "".join(f"a{i}: &a{i} [{', '.join([f'*a{i - 1}' if i else 'x'] * 9)}]\n" for i in range(11))
ENTITIES = "".join(f'<!ENTITY e{i} "{f"&e{i - 1};" * 10 if i else "x"}">' for i in range(12))


def annotated_on(name):
    return COCO | {"images": [{"id": 7, "file_name": name}], "categories": [{"id": 18, "name": "cat"}]}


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
        # Names as other file systems spell them
        {"DATA.YAML": "val: images/VAL\nnames: [cat, dog]", "Images/val/A.jpg": None, "LABELS/Val/a.TXT": CLEAN},
        {unicodedata.normalize("NFD", "images/é.jpg"): None, "labels/é.txt": CLEAN} | NAMES,
        {
            unicodedata.normalize("NFD", "é/é.JPG"): None,
            "x.json": COCO | {"images": [{"id": 7, "file_name": "é/é.jpg"}]},
        },
        # Lists of classes
        *(
            split(".", ".") | {name: "cat\ndog"}
            for name in ("labels.txt", "_darknet.labels", "pets.names", "Class_Names.TXT")
        ),
        yolo(settings="val: images/val") | {"labels/labels.txt": "0 cat\n1 dog"},
        {"labels.jpg": None, "labels.txt": CLEAN} | NAMES,
        # Splits
        split("images/train2017", "labels/train2017", WRONG) | split("images/val2017", "labels/val2017") | NAMES,
        split("Training", "Training", WRONG) | split("Validation set", "Validation set") | NAMES,
        split("set/train/images", "set/train/labels", WRONG)
        | split("set/test/images", "set/test/labels")
        | {"set/obj.names": "cat\ndog"},
        yolo(settings="train: gone\nval:\ntest: images/val\nnames: [cat, dog]"),
        FLAT | {"train.txt": "data/obj/b.jpg", "valid.txt": "C:\\data\\obj\\a.jpg\r\n", "val_log.txt": "epoch 1"},
        {"images/a.jpg": None, "images/b.jpg": None, "trainval.json": annotated_on("b.jpg"), "test.json": COCO},
        {"images/train/a.jpg": b"", "images/valid/a.jpg": None, "annotations/val.json": COCO},
        yolo() | {"images/train/b.heic": HEIC, "images/val/a.heic": HEIC, "images/val/@eaDir/a.jpg": None},
        split("images", "labels") | NAMES | {"runs/detect/val/val_batch0_pred.jpg": None},
        # Pascal VOC
        VOC
        | {
            "ImageSets/Main/val.txt": "a\n",
            "ImageSets/Main/trainval.txt": "a\nb",
            "ImageSets/Main/cat_val.txt": "b -1",
        },
        {
            f"VOC2007/{name}": each
            for name, each in (VOC | {"ImageSets/Main/val.txt": "", "ImageSets/Main/test.txt": "a"}).items()
        },
        {"JPEGImages/a.jpg": None, "Annotations/a.xml": xml(more=HEAD), "SegmentationClass/a.png": None},
        {"a.jpg": None, "a.xml": "\ufeff" + xml("\n dog\n", ("8.0", 3, " 12 ", 7), size=(0, 0)), "empty.jpg": None},
        {"images/a.jpg": None, "annotations/a.xml": xml(box=(16, 6, 24, 14), size=(40, 20)).encode("utf-16")},
        {"valid/a.jpg": None, "valid/a.xml": xml(), "train/a.jpg": None, "train/a.xml": xml("cat")},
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
        (yolo(settings="val: images/val\nnames:\n\t0: cat"), r"data\.yaml, line 3: this is not valid YAML"),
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
        (yolo(settings="train: images/val\nval:\nnames: [a, b]"), "where the pictures for validation are"),
        (yolo(settings=f"{BOMB}path: *a10\nval: images/val"), "a YAML file may have at most 100,000 values"),
        (yolo(settings="val: images/val\nnames:\n  0: a\n  1: b\n  1: c"), "line 5: the key '1' is given twice"),
        (split("val2014", "val2014") | split("val2017", "val2017"), "both .*val2014 and .*val2017"),
        (
            split(".", ".") | NAMES | {"labels.txt": "dog\ncat"},
            "classes.txt and labels.txt name the classes differently",
        ),
        (split(".", ".") | {"classes.txt": "cat\n\ndog"}, "no name for number 1"),
        (yolo() | {"images/val/b.HEIC": HEIC}, r"b\.HEIC: edgedeploy does not decode HEIC"),
        ({"cat/a.jpg": None, "dog/b.dng": b""}, "does not decode DNG"),
        (FLAT | {"val.txt": "a.jpg\nc.jpg"}, r"val\.txt:2: there is no picture 'c\.jpg'"),
        ({"a.jpg": None, "x.json": '{"annotations": [' + "9" * 5000 + "]}"}, "thousands of digits"),
        ({"a.jpg": None, "x.json": COCO | {"categories": [{"id": 18, "name": each} for each in "ab"]}}, "the same id"),
        ({"a.jpg": None, "a.xml": xml("&e11;", head=f"<!DOCTYPE annotation [{ENTITIES}]>")}, "it has a DOCTYPE"),
        ({"a.jpg": None, "a.xml": "\n" + xml("cat & dog")}, r"a\.xml:2: it is not XML"),
        ({"a.jpg": None, "a.xml": xml(box=("8,5", 3, 12, 7))}, "object 1: its bndbox/xmin is '8,5'"),
        ({"a.jpg": None, "a.xml": xml(box=(0.1, 0.1, 0.5, 0.5))}, "its box is normalised"),
        ({"a.jpg": None, "a.xml": xml(box=(8, 3, 4, 4))}, "ends before it starts"),
        (VOC | {"JPEGImages/c.jpg": None, "Annotations/d.xml": xml()}, r"c\.jpg: it has no XML file, and .*d\.xml"),
        ({"a.jpg": None, "a.xml": xml(), "b.jpg": None, "b.txt": CLEAN}, "only a .txt"),
        (split(".", ".") | {"labels.txt": ""}, r"labels\.txt: it is empty"),
        (VOC | {"ImageSets/Main/val.txt": ""}, "it names no pictures"),
        (yolo(settings="val: images/val\nnames: {0: a, 2: c}"), "the class 1 has no name"),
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


@pytest.mark.parametrize(
    "files",
    [
        split("images/train", "labels/train") | split("images/holdout", "labels/holdout", WRONG) | NAMES,
        {"a.jpg": None, "instances_train.json": COCO},
        VOC | {"ImageSets/Main/train.txt": "a"},
        FLAT | {"train.txt": "images/a.jpg"},
    ],
)
def test_training_pictures_are_scored_only_when_they_are_named(tmp_path, files):
    with pytest.raises(UsageError, match="a split for training") as refusal:
        open_data(write(tmp_path, files))
    assert things(tmp_path / re.search(r"--data (/\S+)$", refusal.value.hint)[1]) == DOG


@pytest.mark.parametrize("classes", [("bus", "train"), ("invalid", "valid"), ("images of a", "masks", "test tube")])
def test_a_class_may_be_named_like_a_split(tmp_path, classes):
    data = open_data(write(tmp_path, {f"{name}/a.jpg": None for name in classes}))
    assert (data.names, data.split) == (list(classes), "")


def test_numbered_class_folders_take_their_names_from_the_list(tmp_path):
    data = open_data(write(tmp_path, {"0/a.jpg": None, "2/a.jpg": None, "labels.txt": "dog\nbird\ncat"}))
    assert [data.names[each.label] for each in data.examples] == ["dog", "cat"]


def test_masks_follow_their_pictures_split(tmp_path):
    names = ["Images/train/a.jpg", "Masks/train/a.png", "Images/val2/b.jpg", "Masks/val2/B_mask.PNG"]
    (example,) = open_data(write(tmp_path, dict.fromkeys(names))).examples
    assert example.mask == tmp_path / names[-1]


def test_the_summary_has_the_split_and_the_counts(tmp_path):
    files = VOC | {"Annotations/b.xml": xml(more="<difficult>1</difficult>"), "ImageSets/Main/test.txt": "a\nb"}
    summary = open_data(write(tmp_path, files)).summary
    assert summary.startswith("2 pictures of the split test, 1 box in 1 class, 1 more ignored")


def test_linked_folders_are_read_once_and_a_broken_link_is_refused(tmp_path):
    write(tmp_path, yolo() | {"store/b.jpg": None, "labels/val/more/b.txt": CLEAN, "images/train/c.jpg": None})
    for name, target in {"more": "../../store", "same": "../../store", "loop": ".", "up": ".."}.items():
        (tmp_path / "images/val" / name).symlink_to(target)
    assert (things(tmp_path), len(open_data(tmp_path).examples)) == (DOG * 2, 2)
    (tmp_path / "store").rename(tmp_path / "unmounted")
    with pytest.raises(UsageError, match=r"more is a link to \.\./\.\./store, which does not exist"):
        open_data(tmp_path)


def test_a_list_never_gets_a_training_picture_of_the_same_name(tmp_path):
    write(tmp_path, split("images/train", "labels/train") | {"val.txt": "/content/images/val/a.jpg"} | NAMES)
    with pytest.raises(UsageError, match="there is no picture"):
        open_data(tmp_path / "val.txt")
    assert things(write(tmp_path, yolo() | {"labels/train/a.txt": WRONG}) / "val.txt") == DOG
