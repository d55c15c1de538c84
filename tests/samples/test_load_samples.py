import io
import re
import zipfile

import numpy as np
import pytest
from PIL import Image

from edgedeploy.contracts.manifest import ImageContract
from edgedeploy.graph import Axis, Builder, Graph, placeholder
from edgedeploy.recipe.schema import Range, Settings
from edgedeploy.samples.files import list_files
from edgedeploy.samples.load import load_samples
from edgedeploy.samples.matching import Slot
from edgedeploy.samples.npz import read_npz
from edgedeploy.samples.sizes import trial_sizes
from edgedeploy.support.errors import UsageError
from edgedeploy.support.hashing import path_hash
from edgedeploy.support.journal import Journal
from tests.support.models import normal

OAK = {"x": ImageContract(color="bgr", layout="nchw", width=4, height=2)}
IMAGE = {"x": {"image": {"mean": 100, "scale": 50}}}


def load(ports, samples=(), ranges=None, contracts=None, journal=None, graph=None, **keys):
    inputs = graph.inputs if graph else {name: placeholder(name, *port) for name, port in ports.items()}
    settings = Settings(source={"path": "m"}, samples=samples, **keys)
    return load_samples(settings, inputs, ranges or {}, contracts or {}, journal or Journal(), graph)


@pytest.fixture
def npz(tmp_path):
    def save(arrays, name="a.npz"):
        np.savez(tmp_path / name, **arrays)
        return [tmp_path / name]

    return save


@pytest.mark.parametrize("name", ["x", "x:0", "old", "old:0", "arr_0"])
def test_a_sample_may_use_the_new_name_or_the_sources(npz, name):
    found = load({"x": ("float32", (2,))}, npz({name: np.array([1.5, 2], ">f8")}), rename={"old:0": "x"})
    assert found.real
    assert (found.items[0].feed["x"].tolist(), found.items[0].feed["x"].dtype) == ([1.5, 2], np.float32)


def test_a_frozen_input_in_a_sample_passes_in_silence_and_other_extras_with_a_note(npz):
    journal, files = Journal(), npz({"x": [1], "sr": 8, "label": 3})
    found = load({"x": ("int32", (1,))}, files, journal=journal, inputs={"sr": {"value": 8}})
    assert list(found.items[0].source) == ["x"]
    assert journal.notes == ["the samples also hold 'label', which the model does not take"]


@pytest.mark.parametrize(
    ("arrays", "dtype", "words"),
    [
        (
            {"Image": normal(1, 3, 4, 5)},
            "float32",
            "it holds 'Image', and the model takes 'image' (float32 [1, 3, 4, 5])",
        ),
        ({"image": normal(1, 3, 4, 6)}, "float32", "has shape [1, 3, 4, 6], but the model takes [1, 3, 4, 5]"),
        ({"image": normal(3, 4, 5)}, "float32", "add the batch axis"),
        ({"image": normal(1, 4, 5, 3)}, "float32", "transpose"),
        ({"image": normal(9, 3, 4, 5)}, "float32", "set batch: 1"),
        ({"image": np.ones((1, 3, 4, 5), "uint8")}, "float32", "is uint8, but the model takes float32"),
        ({"image": normal(1, 3, 4, 5)}, "int32", "is float32, but the model takes int32"),
        ({"image": np.full((1, 3, 4, 5), 2**40)}, "int32", "values that do not fit"),
    ],
)
def test_a_wrong_sample_is_told_what_was_expected(npz, arrays, dtype, words):
    with pytest.raises(UsageError, match=re.escape(words)):
        load({"image": (dtype, (1, 3, 4, 5))}, npz(arrays))


def test_a_file_is_never_unpickled(npz, tmp_path):
    class Payload:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    with pytest.raises(UsageError, match="never unpickled"):
        read_npz(npz({"x": np.array([Payload()])})[0])
    assert not (tmp_path / "ran").exists()


def test_a_damaged_or_foreign_file_is_refused(npz):
    (path,) = npz({"x": normal(100)})
    other = io.BytesIO()
    with zipfile.ZipFile(other, "w") as archive:
        archive.writestr("a.txt", "text")
    cases = {path.read_bytes()[:200]: "truncated", b"": "empty", b"1,2": "not an .npz", other.getvalue(): "other than"}
    for data, words in cases.items():
        path.write_bytes(data)
        with pytest.raises(UsageError, match=words):
            read_npz(path)


def test_rows_are_pooled_across_files_and_regrouped_in_step(npz, tmp_path):
    npz({"x": [[1], [2]], "state": [[10, 20]] * 2})
    npz({"x": [[3], [4], [5]], "state": [[30, 40, 50]] * 2}, "b.npz")
    items = load({"x": ("int32", (3, 1)), "state": ("int32", (2, 3))}, [tmp_path], batch=3).items
    assert [item.feed["x"].ravel().tolist() for item in items] == [[1, 2, 3], [4, 5, 1]]
    assert [item.feed["state"][0].tolist() for item in items] == [[10, 20, 30], [40, 50, 10]]


def test_inputs_with_different_numbers_of_rows_are_refused(npz):
    with pytest.raises(UsageError, match="'x' has 2, 'y' has 1"):
        load({"x": ("int32", (4,)), "y": ("int32", (4,))}, npz({"x": [1, 2], "y": [1]}), batch=4)


@pytest.mark.parametrize("real", [True, False])
def test_a_batch_range_is_tried_at_its_ends_its_optimum_and_between(npz, real):
    span = Range(min=1, opt=8, max=32)
    files = npz({"x": [[1], [2], [3]]}) if real else ()
    items = load({"x": ("int32", (Axis("n"), 1))}, files, {"n": span}, batch=span).items
    assert sorted(len(item.feed["x"]) for item in items) == [1, 8, 20, 32]


def test_trial_sizes_keep_the_stride_of_the_range_and_a_real_sample_stays_as_it_is(npz):
    x = normal(1, 96)
    items = load({"x": ("float32", (1, Axis("w")))}, npz({"x": x}), {"w": Range(min=32, opt=64, max=160)}).items
    assert [item.feed["x"].shape[1] for item in items] == [96, 64, 32, 160]
    np.testing.assert_array_equal(items[0].feed["x"], x)


@pytest.mark.parametrize(("width", "expected"), [(2**17, [2, 1, 32]), (2**30, [2, 1])])
def test_a_huge_maximum_is_not_tried_and_the_build_says_so(width, expected):
    journal, span = Journal(), Range(min=1, opt=2, max=10**6)
    slot = Slot("x", placeholder("x", "uint8", (Axis("n"), width)), (), None, None)
    assert [sizes["n"] for sizes in trial_sizes([slot], {"n": span}, journal)] == expected
    assert "maximum of 1000000" in journal.notes[0]


def test_random_data_is_seeded_and_suits_what_reads_it():
    kinds = {"ids": "int64", "mask": "int64", "root": "float32", "x": "float32", "flag": "bool", "byte": "uint8"}
    inputs, op = {name: placeholder(name, dtype, (50, 4)) for name, dtype in kinds.items()}, Builder()
    outputs = {"a": op.Gather(normal(17, 2), op.Reshape(inputs["ids"], [-1])), "b": op.Log(inputs["root"])}
    first, again = (load({}, graph=Graph(inputs, outputs)) for _ in range(2))
    drawn = {name: np.stack([item.feed[name] for item in first.items]) for name in kinds}
    assert not first.real
    assert {name: array.dtype.name for name, array in drawn.items()} == kinds
    assert (set(drawn["ids"].flat), set(drawn["mask"].flat)) == (set(range(17)), {0, 1})
    assert drawn["mask"].any(axis=-1).all()
    assert drawn["root"].min() > 0 > drawn["x"].min()
    assert drawn["byte"].max() > 200
    np.testing.assert_array_equal(again.items[1].feed["x"], drawn["x"][1])


def test_a_folder_of_photos_works_as_people_keep_it(tmp_path):
    (tmp_path / "trip").mkdir()
    Image.new("RGB", (9, 7), (200, 100, 0)).save(tmp_path / "A.PNG")
    Image.new("L", (3, 30), 150).save(tmp_path / "trip/b.bmp")
    for stray in ("notes.txt", "._A.PNG", "broken.jpg"):
        (tmp_path / stray).write_text("?")
    journal = Journal()
    found = load({"x": ("float32", (1, 2, 4, 3))}, [tmp_path], contracts=OAK, journal=journal, inputs=IMAGE)
    assert (found.real, found.description, [item.name for item in found.items]) == (
        True,
        "2 images",
        ["A.PNG", "b.bmp"],
    )
    orange = found.items[0]
    assert orange.source["x"][0, 0, 0].tolist() == [2, 0, -2]
    assert orange.feed["x"][0, :, 0, 0].tolist() == [0, 100, 200]
    assert orange.pictures["x"][0, 0].tolist() == [200, 100, 0]
    assert "notes.txt" in journal.notes[0]
    assert ["broken.jpg" in warning for warning in journal.warnings] == [True]


def test_photos_fill_a_batch_and_other_inputs_get_random_data(tmp_path):
    for shade in (10, 20, 30):
        Image.new("L", (4, 2), shade).save(tmp_path / f"{shade}.png")
    found = load({"x": ("float32", (2, 3, 2, 4)), "k": ("float32", (5,))}, [tmp_path], contracts=OAK, inputs=IMAGE)
    assert [item.feed["x"][:, 0, 0, 0].tolist() for item in found.items] == [[10, 20], [30, 10]]
    assert (found.real, found.items[1].feed["k"].shape) == (False, (5,))


def test_what_the_source_gets_does_not_depend_on_the_targets_frame():
    other = {"x": ImageContract(color="rgb", layout="nhwc", width=4, height=2)}
    a, b = (load({"x": ("float32", (1, 3, 2, 4))}, contracts=each, inputs=IMAGE).items[0] for each in (OAK, other))
    np.testing.assert_array_equal(a.source["x"], b.source["x"])
    np.testing.assert_array_equal(a.feed["x"], b.feed["x"][..., ::-1].transpose(0, 3, 1, 2))


@pytest.mark.parametrize(
    "array", [np.tile(np.float32([2, 0, -2]), (1, 2, 4, 1)), np.tile(np.uint8([200, 100, 0]), (2, 4, 1))]
)
def test_an_image_input_takes_the_models_own_tensor_or_raw_pixels(npz, array):
    (item,) = load({"x": ("float32", (1, 2, 4, 3))}, npz({"x": array}), contracts=OAK, inputs=IMAGE).items
    assert item.feed["x"][0, :, 1, 3].tolist() == [0, 100, 200]


def test_a_sample_that_contradicts_the_mean_and_scale_is_refused(npz):
    with pytest.raises(UsageError, match="pixels of 600 to 600"):
        load({"x": ("float32", (1, 3, 2, 4))}, npz({"x": np.full((1, 3, 2, 4), 10.0)}), contracts=OAK, inputs=IMAGE)


def test_a_folder_with_nothing_usable_says_why(tmp_path):
    with pytest.raises(UsageError, match=r"no images or \.npz files"):
        load({"x": ("float32", (1,))}, [tmp_path])
    (tmp_path / "a.jpg").touch()
    with pytest.raises(UsageError, match=r"add inputs\.x\.image"):
        load({"x": ("float32", (1,))}, [tmp_path])


def test_a_linked_folder_of_samples_is_used_and_the_cache_notices_a_change_in_it(tmp_path):
    for name in ("photos", "store"):
        (tmp_path / name).mkdir()
    (tmp_path / "photos/more").symlink_to(tmp_path / "store")
    before = path_hash(tmp_path / "photos")
    (tmp_path / "store/a.jpg").touch()
    assert list_files([tmp_path / "photos"]) == [tmp_path / "photos/more/a.jpg"]
    assert path_hash(tmp_path / "photos") != before
