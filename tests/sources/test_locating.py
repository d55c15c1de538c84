"""Files that are not usable models, and models in unusual wrappings."""

import gzip
import io
import pickle
import shutil
import struct
import tarfile
import zipfile

import numpy as np
import pytest

from edgedeploy import sources
from edgedeploy.support.errors import UsageError
from tests.support.cli import cli
from tests.support.sources import locate

MODELS = {
    "onnx": "models/yunet/model.onnx",
    "tflite": "models/selfie_segmentation/model.tflite",
    "keras": "field/keras_h5_opset9/model.h5",
    "frozen": "models/mtcnn/model.pb",
}
SAVED_MODEL = "cases/field/ssd_nms/saved_model"


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def refusal(path, **source):
    with pytest.raises(UsageError) as raised:
        locate(path, **source)
    assert raised.value.hint
    return raised.value


@pytest.mark.parametrize(
    ("name", "content", "code", "words"),
    [
        ("model.onnx", b"", "empty-model", "empty"),
        ("model.onnx", b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "lfs-pointer", "git lfs pull"),
        ("model.tflite", b"\n\n<!DOCTYPE html>\n<html><body>Sign in</body></html>", "html-page", "raw"),
        ("model.pt", zipped({"archive/data.pkl": b"\x80\x02}."}), "pytorch-checkpoint", "torch.onnx.export"),
        ("model.onnx", pickle.dumps({"weight": [1.0]}, protocol=2), "pytorch-checkpoint", "torch.onnx.export"),
        ("model.safetensors", b'\x02\0\0\0\0\0\0\0{"a":1}', "weights-only", "without an architecture"),
        ("weights.npz", zipped({"kernel.npy": b""}), "weights-only", "model.save"),
        ("model.ckpt.index", b"\0\0\x06\x08\x01", "weights-only", "model.save"),
        ("model.json", b'{"class_name": "Sequential"}', "architecture-only", "weights"),
        ("yolo.cfg", b"# tiny\r\n\r\n[net]\r\nwidth=416\r\n", "darknet-model", "darknet2onnx -i"),
        ("yolov4.weights", struct.pack("<3iq2f", 0, 2, 5, 32032000, 1, 2), "darknet-model", "darknet2onnx -i"),
        ("yolov2.backup", struct.pack("<4i2f", 0, 1, 0, 32013312, 1, 2), "darknet-model", "Darknet weights"),
        ("setup.cfg", b"[metadata]\nname = net\n", "not-a-model", "SavedModel"),
        ("notes.onnx", b"a model goes here", "not-a-model", "SavedModel"),
        ("model.zip", zipped({"a.onnx": b"", "b.onnx": b""}), "several-models", "a.onnx, b.onnx"),
        ("model.zip", zipped({"saved_model.pb": b"", "../outside": b""}), "unsafe-archive", "../outside"),
        ("model.keras", zipped({"config.json": b"{}" * 99})[:90], "damaged-model", "again"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_no_model_is_named_for_what_it_is(tmp_path, name, content, code, words):
    (tmp_path / name).write_bytes(content)
    error = refusal(tmp_path / name)
    assert error.code == code
    assert name in error.message
    assert words in str(error)


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("share", [0.01, 0.5, 0.99])
def test_a_truncated_model_is_refused_before_any_runtime_starts(shared, tmp_path, kind, share):
    whole = shared / "cases" / MODELS[kind]
    content = whole.read_bytes()
    (tmp_path / whole.name).write_bytes(content[: int(len(content) * share)])
    with pytest.raises(UsageError, match="truncated or damaged"):
        sources.import_model(locate(tmp_path / whole.name), sources.Request(), tmp_path / "out")


@pytest.mark.parametrize("kind", MODELS)
def test_content_decides_the_format_whatever_the_extension(shared, tmp_path, kind):
    path = tmp_path / ("model.h5" if kind == "onnx" else "model.onnx")
    path.symlink_to(shared / "cases" / MODELS[kind])
    located = locate(path)
    assert located.kind == kind
    assert "extension" in located.notes[0]


def test_the_graph_file_of_a_saved_model_stands_for_its_folder(shared):
    assert locate(shared / SAVED_MODEL / "saved_model.pb").path == shared / SAVED_MODEL


@pytest.mark.parametrize("form", ["zip", "gztar"])
def test_an_archived_saved_model_is_the_same_source(shared, tmp_path, form):
    folder = shared / SAVED_MODEL
    archive = shutil.make_archive(tmp_path / "export", form, folder.parent, folder.name)
    located = locate(archive)
    assert (located.kind, sources.fingerprint(located)) == ("saved_model", sources.fingerprint(locate(folder)))
    (located.path / "saved_model.pb").write_bytes(b"damaged in the cache")
    assert sources.fingerprint(locate(archive)) == sources.fingerprint(locate(folder))


def test_links_in_an_archive_are_not_unpacked(shared, tmp_path):
    with tarfile.open(tmp_path / "model.tar", "w") as archive:
        archive.add(shared / "cases" / MODELS["onnx"], "model.onnx")
        link = tarfile.TarInfo("data")
        link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path)
        archive.addfile(link)
    assert [path.name for path in locate(tmp_path / "model.tar").path.parent.iterdir()] == ["model.onnx"]


def tar_header(name, size=0, kind=tarfile.REGTYPE, form=tarfile.GNU_FORMAT):
    member = tarfile.TarInfo(name)
    member.size, member.type = size, kind
    return member.tobuf(form)


@pytest.mark.parametrize(
    ("headers", "words"),
    [
        (tar_header("model.onnx", 4 << 30), "100 times its size"),
        (tar_header("model.onnx", 20 << 30, form=tarfile.PAX_FORMAT), "16 GiB"),
        (tar_header("name", 4 << 30, tarfile.GNUTYPE_LONGNAME), "16 MiB of headers"),
        (tar_header("folder", kind=tarfile.DIRTYPE) * 10_001, "10,000 files"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bomb_is_refused_from_its_headers_alone(tmp_path, headers, words):
    (tmp_path / "model.tar.gz").write_bytes(gzip.compress(headers))
    assert words in refusal(tmp_path / "model.tar.gz").message


@pytest.mark.parametrize("names", [["model.onnx"], ["config.json", "metadata.json"]])
def test_a_zip_bomb_is_refused_before_it_is_unpacked(tmp_path, names):
    content = bytearray(zipped(dict.fromkeys(names, b"")))
    struct.pack_into("<I", content, content.index(b"PK\1\2") + 24, 3 << 30)
    (tmp_path / "model.zip").write_bytes(content)
    assert refusal(tmp_path / "model.zip").code == "archive-too-large"


@pytest.mark.parametrize(
    ("content", "kind"), [(b"[" * 200_000, tarfile.REGTYPE), (b"", tarfile.SYMTYPE)], ids=["deep", "loop"]
)
def test_an_nn_archive_whose_config_never_ends_is_refused(tmp_path, content, kind):
    member = tarfile.TarInfo("config.json")
    member.size, member.type, member.linkname = len(content), kind, "config.json"
    with tarfile.open(tmp_path / "model.tar.xz", "w:xz") as archive:
        archive.addfile(member, io.BytesIO(content))
    assert "error[bad-archive]" in cli("inspect", tmp_path / "model.tar.xz").err


def test_weights_of_a_saved_model_that_are_an_lfs_pointer_are_noticed(shared, tmp_path):
    (tmp_path / "variables").mkdir()
    (tmp_path / "saved_model.pb").symlink_to(shared / SAVED_MODEL / "saved_model.pb")
    (tmp_path / "variables/variables.index").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert refusal(tmp_path).code == "lfs-pointer"


def test_a_misspelt_path_offers_its_neighbour(tmp_path):
    (tmp_path / "detector.onnx").touch()
    assert "detector.onnx" in refusal(tmp_path / "detecter.onnx").hint


def test_keys_that_the_format_cannot_use_are_refused(shared):
    model = shared / "cases" / MODELS["onnx"]
    assert refusal(model, signature="serve").code == "no-signatures"
    assert refusal(model, op_libraries=[model]).code == "no-op-libraries"


def test_a_bad_file_exits_with_2_and_no_traceback(tmp_path):
    (tmp_path / "model.onnx").write_bytes(np.random.default_rng(0).bytes(4000))
    outcome = cli("build", tmp_path / "model.onnx", "--target", "myriad", "--out", tmp_path / "out")
    assert (outcome.code, "Traceback" in outcome.err, "hint:" in outcome.err) == (2, False, True)
