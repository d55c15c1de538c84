import json
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgedeploy.support.errors import UsageError
from edgedeploy_myriad import backend
from edgedeploy_myriad.artifact.blob import read_blob, restamp

BLOBS = ["face_landmark_2021.4_6shave.blob", "pointcloud_640x400.blob", "PDPostProcessing_top2_sh1.blob"]
TYPES = {"FP16": "float16", "U8F": "uint8", "INT": "int32"}


@pytest.fixture(scope="module")
def small(shared):
    return (shared / "blobs" / BLOBS[2]).read_bytes()


@pytest.mark.parametrize("name", BLOBS)
def test_inspect_reads_a_published_blob_as_depthai_does(name, shared):
    theirs = pytest.importorskip("depthai").OpenVINO.Blob(shared / "blobs" / name)
    facts = json.loads(json.dumps(backend.inspect(shared / "blobs" / name)))
    assert (facts["shaves"], facts["stages"]) == (theirs.numShaves, theirs.stageCount)
    assert sum(facts["stages_by_kind"].values()) == theirs.stageCount
    for ours, ports in ((facts["inputs"], theirs.networkInputs), (facts["outputs"], theirs.networkOutputs)):
        listed = {port["name"]: (port["dtype"], port["shape"]) for port in ours if "@shape" not in port["name"]}
        assert listed == {name: (TYPES[port.dataType.name], port.dims[::-1]) for name, port in ports.items()}


def test_inspect_leaves_other_files_to_other_readers(shared):
    assert backend.inspect(shared / "blobs/pointcloud_640x400_simplified.onnx") is None


def test_a_file_named_blob_that_is_not_one_is_refused(tmp_path):
    (tmp_path / "page.blob").write_text("<html>Not found</html>")
    with pytest.raises(UsageError, match=r"page\.blob cannot be read as a Myriad X blob"):
        backend.inspect(tmp_path / "page.blob")


def test_restamping_changes_only_the_version(shared):
    data = (shared / "blobs" / BLOBS[1]).read_bytes()
    assert struct.unpack_from("<2I", data, 60) == (2021, 4)
    assert restamp(data) == data[:60] + struct.pack("<2I", 6, 0) + data[68:]


@given(st.data())
def test_a_truncated_blob_is_refused(small, data):
    (size,) = struct.unpack_from("<I", small, 56)
    with pytest.raises(UsageError):
        read_blob(small[: data.draw(st.integers(0, size - 1))])


@given(st.randoms(use_true_random=True))
def test_a_damaged_blob_is_read_or_refused_and_never_crashes_the_reader(small, random):
    for _ in range(40):
        damaged = bytearray(small)
        for _ in range(random.randint(1, 4)):
            word = random.choice([0, 1, 9, 2**31, 2**32 - 1, random.getrandbits(32), random.getrandbits(12)])
            struct.pack_into("<I", damaged, 4 * random.randrange(13, 160), word)
        try:
            blob = read_blob(bytes(damaged))
        except UsageError as error:
            assert error.code == "bad-blob"
        else:
            assert all(port.layout and 1 <= len(port.shape) <= 8 for port in (*blob.inputs, *blob.outputs))
