"""No command destroys a user's file, hangs, or blames the wrong thing."""

import errno
import os
import shutil
import subprocess
import sys
import time

import numpy as np
import onnx
import pytest
from PIL import Image

import edgedeploy
from edgedeploy.graph import export as exporting
from edgedeploy.graph.load import load
from edgedeploy.support import limits
from edgedeploy.support.hashing import tree_hashes
from edgedeploy_myriad.compiling import toolchain
from edgedeploy_trt.scripts.build_engine import record_built
from tests.support.cli import cli
from tests.support.models import normal
from tests.support.processes import peak_memory
from tests.support.projects import by_ort, parse, project, small_net, small_project

IMAGE = {"x": {"image": {"color": "rgb", "mean": 127.5, "scale": 127.5}}}


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    recipe = project(tmp_path, small_net(), inputs=IMAGE)
    edgedeploy.build(recipe, "oak-d", "out")
    shutil.copytree("out", "other")
    shutil.copy("out/samples/0.npz", "in.npz")
    Image.new("RGB", (8, 8)).save("photo.jpg")
    os.symlink("model.onnx", "link")
    shutil.make_archive("model", "xztar", "out", "samples")
    return tmp_path


PRECIOUS = ["model.onnx", "link", "recipe.yaml", "photo.jpg", "model.tar.xz", "out/model.blob", "other/expected.npz"]


@pytest.mark.parametrize("out", [*PRECIOUS, "in.npz", "out/samples/0.npz", "new.jpg", "new.json"])
def test_run_replaces_nothing_but_tensors(here, out):
    before = tree_hashes(here)
    done = cli("run", "out", "-i", "in.npz", "-o", out)
    assert (done.code, tree_hashes(here)) == (2, before), done.err


@pytest.mark.parametrize("out", PRECIOUS)
@pytest.mark.parametrize("command", [["package", "out", "--format", "nn-archive"], ["flash", "out", "--dry-run"]])
def test_a_package_replaces_nothing_but_a_package(here, command, out):
    before = tree_hashes(here)
    done = cli(*command, "--out", out)
    assert (done.code, tree_hashes(here)) == (2, before), done.err


@pytest.mark.parametrize(
    "command",
    [["run", "out", "-i", "in.npz"], ["package", "out", "--format", "nn-archive"], ["flash", "out", "--dry-run"]],
)
def test_a_command_replaces_its_own_earlier_result(here, command):
    assert [cli(*command, "--out", "result").code for _ in range(2)] == [0, 0]


def test_a_rebuild_keeps_a_users_plugin_and_drops_the_engine_of_the_old_build(tmp_path):
    recipe = small_project(tmp_path)
    out = edgedeploy.build(recipe, "jetson-nano", tmp_path / "out").folder
    (out / "plugins").mkdir()
    (out / "plugins/mine.cu").write_text("mine")
    (out / "model.engine").write_text("stale")
    record_built(str(out))
    edgedeploy.build(recipe, "jetson-nano", out, settings={"precision": "fp32"})
    assert ((out / "plugins/mine.cu").read_text(), (out / "model.engine").exists()) == ("mine", False)


def no_space(*arguments, **options):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def test_a_full_disk_is_no_usage_error_and_leaves_no_file(here, monkeypatch):
    before = tree_hashes(here)
    monkeypatch.setattr("tarfile.TarFile.addfile", no_space)
    assert cli("package", "out", "--format", "nn-archive", "-o", "a.tar.xz").code == 3
    monkeypatch.setattr("pathlib.Path.write_text", lambda path, *_, **__: no_space(path.touch()))
    assert cli("init", "model.onnx", "-o", "new.yaml").code == 3
    assert tree_hashes(here) == before


@pytest.mark.parametrize("form", ["unnamed", "with a label", "normalised", "interleaved", "old name", "rows"])
def test_run_takes_each_file_that_build_takes(tmp_path, form):
    pixels = np.random.default_rng(0).integers(0, 256, (3 if form == "rows" else 1, 3, 8, 8), "uint8")
    x = np.float32((pixels - 127.5) / 127.5)
    arrays, recipe = {
        "unnamed": ({"arr_0": x}, {}),
        "with a label": ({"x": x, "label": np.array(3)}, {}),
        "normalised": ({"x": x}, {"inputs": IMAGE}),
        "interleaved": ({"x": pixels[0].transpose(1, 2, 0)}, {"inputs": IMAGE}),
        "old name": ({"x": x}, {"rename": {"x": "frame"}}),
        "rows": ({"x": x}, {"batch": 2}),
    }[form]
    edgedeploy.build(project(tmp_path, small_net(), arrays, **recipe), "oak-d", tmp_path / "out")
    done = cli("run", tmp_path / "out", "-i", tmp_path / "sample.npz", "-o", tmp_path / "y.npz")
    assert done.code == 0, done.err
    expected = np.concatenate([by_ort(small_net(), {"x": row[None]})["y"] for row in x])
    np.testing.assert_allclose(np.load(tmp_path / "y.npz")["y"], expected, atol=2e-3)


@pytest.mark.parametrize("pixels", [np.full((8, 8), 200, "int32"), np.full((8, 8), 4000, "float32")])
def test_a_tiff_whose_white_is_not_known_is_refused(here, pixels):
    Image.fromarray(pixels).save("deep.tif")
    done = cli("run", "out", "-i", "deep.tif")
    assert (done.code, "32-bit" in done.err) == (2, True)


ENDLESS = """g (float[1, 4] x) => (float[1, 4] y) {
    a = Tanh(x)
    yes = Constant<value = bool {1}>()
    [forever] y = Loop("", yes, a) <body = body (int64 i, bool go, float[1, 4] v) => (bool again, float[1, 4] w) {
        w = Abs(v)
        top = ReduceMax<keepdims = 0>(w)
        two = Constant<value = float {2}>()
        again = Less(top, two)
    }>
}"""


def test_a_loop_that_never_ends_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "LOOP_SECONDS", 1)
    with pytest.raises(edgedeploy.EdgeDeployError, match=r"endless-loop.*'forever'"):
        edgedeploy.build(project(tmp_path, parse(ENDLESS)), "myriad", tmp_path / "out")


def program(*arguments, start=("-m", "edgedeploy"), **options):
    command = [sys.executable, *start, *arguments]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def test_sigterm_stops_a_loop_that_never_ends(tmp_path):
    patient = "from edgedeploy import __main__; from edgedeploy.support import limits; limits.LOOP_SECONDS = 3600"
    start = "-c", f"{patient}; __main__.main()"
    process = program("build", project(tmp_path, parse(ENDLESS)), "-t", "myriad", "-o", tmp_path / "out", start=start)
    try:
        assert any("lowering" in line for line in process.stderr)
        time.sleep(2)
        process.terminate()
        assert (process.wait(60), process.stderr.read()) == (130, "interrupted; earlier builds are unchanged\n")
    finally:
        process.kill()


def test_ctrl_c_while_a_thread_is_in_onnx_runtime_cleans_up_and_does_not_abort(tmp_path):
    onnx.save(small_net(), tmp_path / "model.onnx")
    busy = """
import os, pathlib, signal, tempfile, threading, time, numpy
from edgedeploy import __main__, cli
from edgedeploy.graph.ort import Session
def step():
    with tempfile.TemporaryDirectory(dir="."):
        session, feed = Session(pathlib.Path("model.onnx")), {"x": numpy.zeros((1, 3, 8, 8), "float32")}
        os.kill(os.getpid(), signal.SIGINT)
        while session.run(feed): pass
def command(interrupted):
    print("so far")
    threading.Thread(target=step, daemon=True).start()
    while True: time.sleep(0.01)
cli.main = command
__main__.main()
"""
    process = program(start=("-c", busy), cwd=tmp_path)
    assert process.communicate(timeout=60) == ("so far\n", "interrupted; earlier builds are unchanged\n")
    assert (process.returncode, os.listdir(tmp_path)) == (130, ["model.onnx"])


def test_nested_loops_are_refused_after_one_outer_trip(tmp_path):
    def loop(name, given, body):
        ports = f"(int64 i{name}, bool c{name}, float[1, 4] v{name}) => (bool d{name}, float[1, 4] w{name})"
        return f"Loop(trips, yes, {given}) <body = {name} {ports} {{ d{name} = Identity(c{name}) {body} }}>"

    inner = loop("b", "va", "wb = Tanh(vb)")
    text = f"g (float[1, 4] x) => (float[1, 4] y) {{ [outer] y = {loop('a', 'x', f'wa = {inner}')} }}"
    model = parse(text, weights={"trips": np.int64(1000), "yes": np.bool_(True)})
    with pytest.raises(edgedeploy.EdgeDeployError, match=r"too-many-nodes.*'outer', which loops 1,000 times"):
        edgedeploy.build(project(tmp_path, model), "myriad", tmp_path / "out")


@pytest.mark.parametrize("raised", ["", "; raise ImportError"])
@pytest.mark.parametrize("module", ["typer", "numpy"])
def test_ctrl_c_while_the_program_starts_prints_no_traceback(tmp_path, module, raised):
    stop = "import os, signal, time\ntry: os.kill(os.getpid(), signal.SIGINT); time.sleep(9)\n"
    (tmp_path / f"{module}.py").write_text(f"{stop}finally: pass{raised}")
    process = program("build", small_project(tmp_path / "source"), "-t", "myriad", cwd=tmp_path)
    assert (process.stderr.read(), process.wait()) == ("interrupted; earlier builds are unchanged\n", 130)


def test_a_latin_1_file_and_a_chinese_tensor_build_on_an_ascii_terminal(tmp_path):
    model, path = small_net(), tmp_path / os.fsdecode(b"caf\xe9.onnx")
    model.graph.output[0].name = model.graph.node[-1].output[0] = "输出"
    path.write_bytes(model.SerializeToString())
    process = program("build", path, "-t", "myriad", cwd=tmp_path, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    out, err = process.communicate()
    assert (process.returncode, "\\u8f93\\u51fa" in out) == (0, True), err
    assert list(edgedeploy.Build.open(tmp_path / "build" / path.stem / "myriad").run({"x": normal(1, 3, 8, 8)})) == [
        "输出"
    ]


@pytest.mark.parametrize(
    "flags", [["--input", "x=1x999999x999999"], ["--input", "x=1x9x9", "--set", "batch=999999999"]]
)
def test_an_absurd_shape_is_refused_at_once(tmp_path, flags):
    recipe = project(tmp_path, parse("g (float[n, h, w] x) => (float[n, h, w] y) { y = Relu(x) }"))
    done = cli("build", recipe, "-t", "trt", *flags)
    assert (done.code, "shape-too-large" in done.err) == (2, True), done.err


def test_external_weights_can_be_read_by_whoever_can_read_the_model(tmp_path, monkeypatch):
    onnx.save(
        parse("g (float[1, 64] x) => (float[1, 64] y) { y = MatMul(x, w) }", weights={"w": normal(64, 64)}),
        tmp_path / "a",
    )
    monkeypatch.setattr(exporting, "PROTOBUF_LIMIT", 0)
    exporting.export(load(tmp_path / "a"), 17).save(tmp_path / "model.onnx")
    assert (tmp_path / "model.onnx.data").stat().st_mode == (tmp_path / "model.onnx").stat().st_mode


@pytest.mark.parametrize(
    "lost", ["libopenvino_intel_myriad_plugin.so", "libopenvino_onnx_frontend.so", "libopenvino.so"]
)
def test_a_damaged_compiler_is_not_blamed_on_the_model(tmp_path, lost):
    sound = toolchain.ENVIRONMENT.ensure().parents[1]
    copy = tmp_path / "envs" / sound.name
    shutil.copytree(sound, copy, symlinks=True)
    next(copy.rglob(lost)).unlink()
    environment = os.environ | {"EDGEDEPLOY_ENVS": str(copy.parent)}
    process = program("build", small_project(tmp_path), "-t", "myriad", "--no-cache", cwd=tmp_path, env=environment)
    err = process.communicate()[1]
    shutil.rmtree(copy)
    assert (process.returncode, f"delete {copy}" in err, "node" in err) == (3, True, False), err


def test_a_hundred_samples_need_at_most_half_as_much_memory_again_as_ten(tmp_path):
    text = "g (float[1, 3, 360, 640] x) => (float[1, 3, 360, 640] y) { f = Conv(x, w) y = Sigmoid(f) }"
    recipe = project(tmp_path, parse(text, weights={"w": normal(3, 3, 1, 1)}), inputs=IMAGE)

    def peak(count):
        (folder := tmp_path / str(count)).mkdir()
        for index in range(count):
            Image.fromarray(np.random.default_rng(index).integers(0, 256, (9, 16, 3), "uint8")).save(
                folder / f"{index}.png"
            )
        return peak_memory("build", recipe, "-t", "myriad", "--set", f"samples={folder}", cwd=tmp_path)

    assert peak(100) <= 1.5 * peak(10)


def test_running_out_of_memory_is_no_mismatch(tmp_path, monkeypatch):
    def fail(*arguments):
        raise RuntimeError("Status Message: std::bad_alloc")

    monkeypatch.setattr("onnxruntime.InferenceSession.run", fail)
    with pytest.raises(edgedeploy.EdgeDeployError, match="out-of-memory"):
        edgedeploy.build(small_project(tmp_path), "myriad", tmp_path / "out", cache=False)
