"""Our stand-in for the client, against what Model Optimizer makes of the same flags."""

import hashlib
import inspect
import shutil
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
import yaml

from edgedeploy import EdgeDeployError
from edgedeploy_myriad import blobconverter
from edgedeploy_myriad.artifact.blob import read_blob
from edgedeploy_myriad.simulator import Simulator
from tests.support.conversion import FRAME, TUTORIAL, answer, assert_computes, save_net
from tests.support.intel import model_optimizer, run_zoo
from tests.support.models import normal
from tests.support.projects import parse
from tests.support.sources import locate, run_reference


@pytest.fixture(autouse=True)
def _own_defaults(tmp_path, monkeypatch):
    monkeypatch.setattr(blobconverter, "_defaults", blobconverter._defaults | {"output_dir": tmp_path / "blobs"})


@pytest.fixture
def net(tmp_path):
    return save_net(tmp_path / "net.onnx")


@pytest.mark.parametrize("name", sorted(set(blobconverter.__all__) - {"Versions"}))
def test_each_function_takes_the_clients_arguments_in_their_order(name):
    theirs, ours = (
        inspect.signature(getattr(module, name)).parameters
        for module in (pytest.importorskip("blobconverter"), blobconverter)
    )
    assert [name for name in ours if name != "samples"] == list(theirs)


def test_the_defaults_are_the_clients_and_a_retrained_model_gets_a_new_blob(tmp_path):
    for seed in (0, 1):
        path = blobconverter.from_onnx(net := save_net(tmp_path / "net.onnx", seed))
        blob = assert_computes(path, answer(net))
    assert path == tmp_path / "blobs/net_openvino_2022.1_4shave.blob"
    assert (blob.inputs[0].dtype, blob.outputs[0].dtype, blob.shaves, blob.version) == (
        "uint8",
        "float16",
        4,
        (2022, 1),
    )


@pytest.mark.parametrize(
    ("flags", "types", "shape"),
    [
        (TUTORIAL, "-ip U8", (1, 3, 8, 10)),
        ([*TUTORIAL[:2], "--layout=nchw->nhwc"], "-ip U8", (1, 8, 10, 3)),
        ([*TUTORIAL[:2], "--source_layout=nchw", "--target_layout=nhwc"], "-ip FP16", (1, 8, 10, 3)),
        (["--mean_values", "x[10,20,30]", "--scale", "128"], "-ip FP32 -op FP32", (1, 3, 8, 10)),
        (["--input_shape=[1,3,6,4]", "--scale_values=x[255]"], "-iop x:U8,y:FP16", (1, 3, 6, 4)),
        (["--reverse", "--mean_v=[10,20,30]", "--scale_val", "[64,32,16]"], "-ip U8", (1, 3, 8, 10)),
        (["--batch=2", "--scale=255"], "-ip U8", (2, 3, 8, 10)),
        (["--output=conv", "--scale=255"], "-ip U8", (1, 3, 8, 10)),
        (["--layout=y(nchw->nhwc)", "--scale=255"], "-ip U8", (1, 3, 8, 10)),
    ],
    ids=lambda value: " ".join(value)[-40:] if isinstance(value, list) else "",
)
def test_flags_mean_what_they_meant_to_model_optimizer(tmp_path, flags, types, shape):
    net = save_net(tmp_path / "net.onnx", batch="1" if shape[0] == 1 else "N")
    given = np.random.default_rng(0).integers(0, 256, shape, "uint8")
    xml = model_optimizer(net, tmp_path, *flags, *["--layout=nchw"] * (shape[0] > 1))
    path = blobconverter.from_onnx(net, optimizer_params=flags, compile_params=[types], shaves=6)
    (expected,) = run_reference(locate(xml), {"x": given.astype("float32")}).values()
    blob = assert_computes(path, expected, given)
    wanted = next(
        dtype for word, dtype in {"U8": "uint8", "FP16": "float16", "FP32": "float32"}.items() if word in types
    )
    assert (blob.inputs[0].dtype, blob.inputs[0].shape, blob.shaves) == (wanted, shape, 6)
    assert blob.outputs[0].dtype == ("float32" if "-op FP32" in types else "float16")


@pytest.mark.parametrize("place", ["0:gate", "features", "conv:0", "conv"])
def test_the_graph_is_cut_at_a_nodes_port_or_at_a_tensor(net, place):
    given, flags = normal(1, 4, 8, 10, scale=4), [f"--input={place}", "--output=gate:0", f"--scale_values={place}[2]"]
    path = blobconverter.from_onnx(net, optimizer_params=flags, compile_params=[])
    assert_computes(path, np.clip(given / 2 * 0.2 + 0.5, 0, 1), given)


@pytest.mark.parametrize(
    "flags",
    [
        ["--input=gate"],
        ["--input=conv", "--use_legacy_frontend"],
        ["--input=0:gate", "--output=gate", "--input_shape=[1,4,3,5]", "--use_legacy_frontend"],
    ],
    ids=" ".join,
)
def test_a_cut_has_the_input_that_model_optimizer_gave_it(tmp_path, flags):
    nodes = "[conv] features = Conv(x, w) [gate] gated = Sigmoid(features) [last] y = Tanh(gated)"
    model = parse(f"g (float[1, 3, 8, 10] x) => (float[1, 4, H, W] y) {{ {nodes} }}", 13, {"w": normal(4, 3, 1, 1)})
    model.ir_version = 7
    onnx.save(model, net := tmp_path / "net.onnx")
    xml = model_optimizer(net, tmp_path, *flags)
    (layer,) = ElementTree.parse(xml).findall(".//layer[@type='Parameter']")
    given = normal(*(int(dim.text) for dim in layer.iter("dim")))
    theirs = read_blob(blobconverter.from_openvino(xml, xml.with_suffix(".bin"), compile_params=[], shaves=5))
    (expected,) = Simulator(theirs)({theirs.inputs[0].name: given}).values()
    blob = assert_computes(blobconverter.from_onnx(net, optimizer_params=flags, compile_params=[]), expected, given)
    assert [port.name for port in blob.inputs] == [layer.get("name")]


@pytest.mark.parametrize("cut", ["--input=1:mul", "--input=fitted", "--input=1:mul[1,3,8,10]"])
def test_what_an_onnx_cut_removes_may_be_open_or_unknown(tmp_path, cut):
    model = parse(
        """g (float[1, 3, H, W] x) => (float[1, 3, 8, 10] y) <float half = {0.5}> {
            fitted = mine.Fit(x)
            [mul] y = Mul(half, fitted)
        }""",
        domains=["mine"],
    )
    onnx.save(model, tmp_path / "net.onnx")
    flags = [cut, *["--input_shape=[1,3,8,10]"] * ("[" not in cut)]
    assert_computes(blobconverter.from_onnx(tmp_path / "net.onnx", optimizer_params=flags), FRAME / 2)


def test_an_input_that_the_chosen_outputs_do_not_read_is_dropped(tmp_path):
    model = parse("g (float[1, 3, 8, 10] x, float[1, L] text) => (float[1, L] z) { y = Neg(x) z = Neg(text) }")
    onnx.save(model, tmp_path / "net.onnx")
    path = blobconverter.from_onnx(tmp_path / "net.onnx", optimizer_params=["--output=y", "--mean_values=[1,1,1]"])
    assert_computes(path, 1.0 - FRAME)


@pytest.fixture
def preprocessed(tmp_path):
    """A frozen graph that decodes a JPEG and checks it, before its network."""
    tf = pytest.importorskip("tensorflow")
    with tf.Graph().as_default() as graph:
        picture = tf.cast(tf.io.decode_jpeg(tf.compat.v1.placeholder(tf.string, (), "file"), 3), tf.float32)
        fitted = tf.compat.v1.image.resize_bilinear(picture[None], (8, 10), name="fit")
        with tf.control_dependencies([tf.Assert(tf.size(picture) > 0, [picture])]):
            scaled = tf.multiply(0.5, fitted, name="mul")
        tf.subtract(scaled, 1.0, name="y")
    (tmp_path / "frozen.pb").write_bytes(graph.as_graph_def().SerializeToString())
    return tmp_path / "frozen.pb"


@pytest.mark.parametrize(
    ("flags", "name", "rows"),
    [
        (["--input=1:mul", "--input_shape=[1,4,10,3]", "--output=y"], "mul/placeholder_port_1", 4),
        (["--input=mul"], "mul/placeholder_port_1", 8),
        (["--input=fit:0"], "fit/placeholder_out_port_0", 8),
    ],
)
def test_a_frozen_graph_is_cut_before_it_is_converted(preprocessed, flags, name, rows):
    frame = FRAME.transpose(0, 2, 3, 1)[:, :rows]
    path = blobconverter.from_tf(preprocessed, optimizer_params=[*flags, "--reverse_input_channels"])
    assert [port.name for port in assert_computes(path, frame[..., ::-1] / 2 - 1, frame).inputs] == [name]


@pytest.mark.parametrize(("place", "words"), [("2:mul", "choose from 0:mul, 1:mul"), ("1:mull", "did you mean 'mul'")])
def test_a_port_that_a_frozen_graph_lacks_is_refused(preprocessed, place, words):
    with pytest.raises(EdgeDeployError, match=words):
        blobconverter.from_tf(preprocessed, optimizer_params=[f"--input={place}"])


def test_compile_blob_takes_the_request_that_the_client_would_send(net, tmp_path):
    builder = pytest.importorskip("blobconverter").ConfigBuilder().framework("onnx").with_file("net.onnx", Path(net))
    (tmp_path / "config").mkdir()
    config = shutil.move(builder.model_optimizer_args(["--scale=255"]).build(), tmp_path / "config")
    with pytest.raises(EdgeDeployError, match=r"given no model\n.*req_files"):
        blobconverter.compile_blob("mine")
    with pytest.raises(EdgeDeployError, match=r"req_files as 'net\.onnx'"):
        blobconverter.compile_blob("mine", req_files={"config": config})
    path = blobconverter.compile_blob("mine", "2021.4", 4, {"myriad_shaves": "7"}, {"config": config, "net.onnx": net})
    assert (path.name, assert_computes(path, answer(net, mean=0)).shaves) == ("mine_openvino_2021.4_7shave.blob", 7)


def test_an_operator_that_the_compiler_lacks_is_repaired_and_the_ir_comes_along(tmp_path):
    net = save_net(tmp_path / "net.onnx", activation="Sin")
    with zipfile.ZipFile(blobconverter.from_onnx(net, download_ir=True, version="2021.4")) as archive:
        assert sorted(archive.namelist()) == ["net.bin", "net.blob", "net.xml"]
        assert assert_computes(archive.read("net.blob"), answer(net)).version == (2021, 4)


def test_an_ir_a_config_and_a_zoo_give_the_same_answers(net, tmp_path, monkeypatch):
    xml = model_optimizer(net, tmp_path / "zoo/intel/tiny/FP16", "--data_type=FP16", "--scale=255")
    shutil.move(xml.with_suffix(".bin"), xml.with_name("tiny.bin"))
    xml = xml.rename(xml.with_name("tiny.xml"))
    (public := tmp_path / "zoo/public/listed").mkdir(parents=True)
    digest = hashlib.sha256(shutil.copyfile(net, public / "net.onnx").read_bytes()).hexdigest()
    config = {
        "framework": "onnx",
        "files": [{"name": "net.onnx", "size": 1, "sha256": digest, "source": "gone/net.onnx"}],
        "model_optimizer_args": ["--input_model=$dl_dir/net.onnx", "--scale_values=x[255]"],
    }
    (public / "model.yml").write_text(yaml.safe_dump(config))
    with pytest.raises(EdgeDeployError, match=r"no local copy.*\n.*omz_downloader.*EDGEDEPLOY_ZOO"):
        blobconverter.from_zoo("tiny")
    monkeypatch.setenv("EDGEDEPLOY_ZOO", str(tmp_path / "zoo"))
    assert blobconverter.zoo_list() == ["listed", "tiny"]
    for path in (
        blobconverter.from_openvino(xml=xml, bin=xml.with_suffix(".bin"), data_type="FP16", shaves=5),
        blobconverter.from_config("named", public / "model.yml"),
        blobconverter.from_zoo("tiny", zoo_type="depthai"),
        blobconverter.from_zoo(name="listed", shaves=6),
        blobconverter.compile_blob("other", req_data={"name": "tiny", "use_zoo": "True"}),
    ):
        assert_computes(path, answer(net, mean=0))


def test_caffe_gets_its_mean_and_scale_and_can_be_cut(tmp_path):
    files = run_zoo("caffe", tmp_path) / "deploy.prototxt", tmp_path / "ssd.caffemodel"
    frame = np.random.default_rng(0).integers(0, 256, (1, 3, 32, 32), "uint8")
    flags = ["--mean_values=[104,117,123]", "--scale_values=[64,64,64]", "--output=conf_s"]
    xml = model_optimizer(files[1], tmp_path, f"--input_proto={files[0]}", *flags)
    (expected,) = run_reference(locate(xml), {"data": frame.astype("float32")}).values()
    assert_computes(blobconverter.from_caffe(*files, optimizer_params=flags), expected, frame)

    flags = ["--input=conf", "--input_shape=[1,8,2,3]", "--scale=2", "--output=conf_s"]
    xml = model_optimizer(files[1], tmp_path, f"--input_proto={files[0]}", *flags)
    blob = read_blob(path := blobconverter.from_caffe(*files, optimizer_params=flags, compile_params=[]))
    given = normal(*blob.inputs[0].shape)
    (expected,) = run_reference(locate(xml), {blob.inputs[0].name: given}).values()
    assert_computes(path, expected, given)


@pytest.mark.parametrize("version", ["2021.4", "2022.1"])
def test_tensorflows_pictures_are_planar_only_for_the_versions_that_made_them_so(tmp_path, version):
    tf = pytest.importorskip("tensorflow")
    with tf.Graph().as_default() as graph:
        tf.nn.avg_pool2d(tf.compat.v1.placeholder(tf.float32, (None, 8, 10, 3), "x"), 2, 2, "VALID", name="y")
    (tmp_path / "frozen.pb").write_bytes(graph.as_graph_def().SerializeToString())
    flags = ["--reverse_input_channels", "--input_shape=[1,8,10,3]", "--input=x", "--output=y"]
    path = blobconverter.from_tf(tmp_path / "frozen.pb", optimizer_params=flags, version=version)
    expected = FRAME[:, ::-1].reshape(1, 3, 4, 2, 5, 2).mean((3, 5))
    order = (0, 1, 2, 3) if version < "2022" else (0, 2, 3, 1)
    assert_computes(path, expected.transpose(order), FRAME.transpose(order))


def test_set_defaults_holds_for_later_calls(net, tmp_path, capsys):
    blobconverter.set_defaults(shaves=7, optimizer_params=["--scale=255"], output_dir=tmp_path / "other", silent=True)
    assert assert_computes(blobconverter.from_onnx(net), answer(net, mean=0)).shaves == 7
    assert [read_blob(path).shaves for path in (tmp_path / "other").glob("*.blob")] == [7]
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"optimizer_params": ["--transformations_config=/etc/a.json"]}, "--transformations_config is not supported"),
        ({"optimizer_params": ["--means=[1,2,3]"]}, "--means is not.*\n.*--mean_values"),
        ({"optimizer_params": ["--scal=2"]}, "start of several flags\n.*--scale_values, --scale"),
        ({"optimizer_params": ["--input=2:gate"]}, "names '2:gate', which the model lacks"),
        ({"compile_params": ["-c a.conf"]}, "-c is not supported"),
        ({"optimizer_params": ["--mean_values=[1,2]"]}, "--mean_values is for 2 channels"),
        ({"optimizer_params": ["--mean_values=data[1,2,3]"]}, "names 'data', which the model lacks"),
        ({"optimizer_params": ["--scale_values=[1,0,1]"]}, "holds a 0"),
        ({"optimizer_params": ["--input_shape=[1,3,a,8]"]}, "where numbers belong"),
        ({"compile_params": ["-op U8"]}, "-op asks for U8"),
        ({"version": blobconverter.Versions.v2022_3_RVC3}, "no compiler for OpenVINO 2022.3_RVC3"),
        ({"shaves": 17}, "shaves"),
        ({"optimizer_params": ["--scale=0.0001"]}, "FP16"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(net, tmp_path, given, words):
    with pytest.raises(EdgeDeployError, match=words):
        blobconverter.from_onnx(net, **given)
    assert not list(tmp_path.glob("blobs/*.blob"))
