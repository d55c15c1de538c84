"""The bundle's scripts, run as a user runs them on a board."""

import ast
import json
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from onnx import helper
from uv import find_uv_bin

from edgedeploy.support.paths import environments_root
from edgedeploy_trt.library import SCRIPTS
from tests.support.models import make_model, normal
from tests.support.nvidia import build_model, dense, dense_model, fake_machine, needs, python_3_6, told

BATCH = {"min": 1, "opt": 2, "max": 8}
STUBS = "tensorrt-stubs==10.13.0.35.1"


def script(folder, name, *arguments, machine=None, python=sys.executable):
    command = [python, folder / name, *arguments]
    return subprocess.run(command, env={**os.environ, **(machine or {})}, capture_output=True, text=True)


@pytest.fixture(scope="module")
def bundle_for(tmp_path_factory):
    def make(version, **settings):
        folder = tmp_path_factory.mktemp("bundle")
        return build_model(folder, dense_model(), "jetson-xavier", tensorrt=version, **settings).folder

    return make


def change_spec(folder, **changes):
    (folder / "engine.json").write_text(json.dumps(json.loads((folder / "engine.json").read_text()) | changes))


def test_a_moved_bundle_builds_a_real_engine_with_tensorrt_rtx_standing_in(tmp_path):
    built = build_model(tmp_path, dense_model(), "jetson-thor", batch=BATCH)
    assert built.manifest.artifact == "bundle"
    assert "No engine exists yet" in built.manifest.runtime
    assert not (built.folder / "model.engine").exists()
    moved = built.folder.rename(tmp_path / "a board's $(folder)")
    done = script(moved, "build_engine.py")
    assert (done.returncode, "warning" in done.stderr) == (0, False), done.stderr
    assert (moved / "model.engine").read_bytes()[1:4] == b"trt"


def test_a_library_without_the_fp16_flag_says_that_it_gave_fp32(bundle_for):
    done = script(bundle_for("8.5"), "build_engine.py")
    assert done.returncode == 0
    assert "computes in FP32 where FP16 was asked for" in done.stderr


@pytest.mark.parametrize(
    ("version", "network", "flags", "workspace"),
    [
        ("7.1.3", ["EXPLICIT_BATCH"], ["FP16"], 1 << 30),
        ("8.0.1", ["EXPLICIT_BATCH"], ["FP16"], 1 << 30),
        ("8.2.1", ["EXPLICIT_BATCH"], ["FP16"], 1 << 30),
        ("8.5.2", ["EXPLICIT_BATCH"], ["FP16"], None),
        ("10.3.0", [], ["FP16"], None),
        ("10.13.3", ["STRONGLY_TYPED"], [], None),
        ("11.1.0", ["STRONGLY_TYPED"], [], None),
    ],
)
def test_each_generation_builds_and_runs_through_its_own_api(bundle_for, version, network, flags, workspace):
    folder, machine = bundle_for(version, batch=BATCH), fake_machine(version, 72)
    assert script(folder, "build_engine.py", machine=machine).returncode == 0
    settings = told(folder / "model.engine")
    assert (settings["network"], settings["flags"], settings["workspace"]) == (network, flags, workspace)
    assert settings["profiles"] == [{"x": [[1, 4], [2, 4], [8, 4]]}]

    np.save(folder / "x.npy", x := normal(5, 4))
    done = script(folder, "run_engine.py", folder / "x.npy", "--out", folder, machine=machine)
    assert done.returncode == 0, done.stderr
    np.testing.assert_allclose(np.load(folder / "out-0.npy"), dense(x), atol=5e-3)


def test_an_output_whose_length_depends_on_the_data_is_read_whole(bundle_for):
    folder, machine = bundle_for("10.3"), fake_machine("10.3.0", 87)
    model = make_model([helper.make_node("NonZero", ["x"], ["y"])], {"x": normal(1, 4)}, ["y"], opset=17)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    np.save(folder / "x.npy", np.float32([[0, 2, 0, 3]]))
    script(folder, "build_engine.py", machine=machine)
    script(folder, "run_engine.py", folder / "x.npy", "--out", folder, machine=machine)
    assert np.load(folder / "out-0.npy").tolist() == [[0, 0], [1, 3]]


@pytest.mark.parametrize(("version", "flag"), [("7.1.3", "STRICT_TYPES"), ("10.3.0", "OBEY_PRECISION_CONSTRAINTS")])
def test_every_layer_of_a_node_that_overflows_fp16_is_pinned_to_fp32(tmp_path, version, flag):
    nodes = [
        helper.make_node("Tanh", ["x"], ["t"], "safe"),
        helper.make_node("Mul", ["t", "large"], ["m"], "grow"),
        helper.make_node("Mul", ["m", "m"], ["s"], "square"),
        helper.make_node("Sqrt", ["s"], ["y"], "root"),
    ]
    model = make_model(nodes, {"x": normal(1, 8)}, ["y"], {"large": np.float32(1000)}, opset=17)
    np.savez(tmp_path / "sample.npz", x=normal(1, 8))
    built = build_model(tmp_path, model, "jetson-xavier", tensorrt=version, samples=str(tmp_path / "sample.npz"))
    script(built.folder, "build_engine.py", machine=fake_machine(version, 72))
    settings, pinned = told(built.folder / "model.engine"), built.manifest.fp32_nodes
    assert "square/Mul" in pinned and "safe/Tanh" not in pinned
    assert settings["flags"] == ["FP16", flag]
    assert set(pinned) < set(settings["fp32"])
    assert len(settings["fp32"]) == 2 * len(pinned)  # the fake makes two layers of each node


@pytest.mark.parametrize(("precision", "flags"), [("fp32", []), ("int8", ["INT8"])])
def test_other_precisions_set_neither_fp16_nor_tf32(bundle_for, precision, flags):
    folder = bundle_for("8.5")
    change_spec(folder, precision=precision)
    script(folder, "build_engine.py", machine=fake_machine("8.5.2", 72))
    assert told(folder / "model.engine")["flags"] == flags


def test_the_dla_is_used_where_it_exists_and_missed_where_it_does_not(bundle_for):
    folder = bundle_for("8.5", dla_core=1)
    done = script(folder, "build_engine.py", machine=fake_machine("8.5.2", 87, FAKE_DLA_CORES="0"))
    assert (done.returncode, "asks for DLA core 1, but this machine has 0" in done.stderr) == (3, True)
    script(folder, "build_engine.py", machine=fake_machine("8.5.2", 72, FAKE_DLA_CORES="2"))
    settings = told(folder / "model.engine")
    assert (settings["dla"], settings["flags"]) == (1, ["FP16", "GPU_FALLBACK"])


def test_the_timing_cache_is_kept_and_a_damaged_one_replaced(bundle_for):
    folder, machine = bundle_for("8.5"), fake_machine("8.5.2", 72)
    (folder / "timing.cache").write_bytes(b"damaged")
    for _ in range(2):
        script(folder, "build_engine.py", machine=machine)
    assert (folder / "timing.cache").read_bytes() == b"timed;timed;"


@pytest.mark.parametrize(
    ("version", "sm", "code", "text"),
    [("8.2.1", 72, 1, "lowered for TensorRT 8.5, and this machine has 8.2.1"), ("8.5.2", 0, 3, "no usable GPU")],
)
def test_a_machine_that_cannot_build_says_why(bundle_for, version, sm, code, text):
    folder = bundle_for("8.5")
    done = script(folder, "build_engine.py", machine=fake_machine(version, sm))
    assert (done.returncode, text in done.stderr, "Traceback" in done.stderr) == (code, True, False)
    assert not (folder / "model.engine").exists()


@pytest.mark.parametrize("entry", ["__attribute__((constructor)) void on_load", "void getCreators"])
def test_a_prebuilt_plugin_library_ships_with_the_bundle_and_is_loaded(tmp_path, entry):
    source = f'#include <stdio.h>\n{entry}(void) {{ fputs("registered", stderr); }}'
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "mine.so"], input=source, text=True)
    built = build_model(tmp_path, dense_model(), "jetson-orin", plugin_libraries=[str(tmp_path / "mine.so")])
    (tmp_path / "mine.so").unlink()
    done = script(built.folder, "build_engine.py", machine=fake_machine("10.3.0", 87))
    assert (done.returncode, "registered" in done.stderr) == (0, True)


def test_plugins_are_compiled_for_the_gpu_that_is_there_from_any_folder(bundle_for, tmp_path):
    needs(shutil.which("nvcc"), "nvcc")
    folder = bundle_for("10.3").rename(tmp_path / 'a "$(folder)"')
    (folder / "plugins").mkdir()
    (folder / "plugins" / "one.cu").write_text(
        '#include <NvInfer.h>\n#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ != 870\n#error "wrong SM"\n#endif\n'
    )
    change_spec(folder, plugin_sources=["plugins/one.cu"], plugin_ops=["One"])
    headers, machine = tmp_path / "head ers", fake_machine("10.3.0", 87)
    headers.mkdir()
    (headers / "NvInfer.h").touch()
    for major, code in ((8, 3), (10, 0)):
        (headers / "NvInferVersion.h").write_text(f"#define NV_TENSORRT_MAJOR {major}\n")
        done = script(folder, "build_engine.py", "--include", headers, machine=machine)
        assert done.returncode == code, done.stderr
    assert (folder / "libedgedeploy_plugins.so").is_file()
    assert "takes no plugins, and the graph has One" in script(folder, "build_engine.py").stderr


@pytest.mark.parametrize("version", ["7.1.3", "8.0.1", "8.2.1"])
def test_the_scripts_build_and_run_under_jetpack_4s_python(bundle_for, version):
    folder, machine, python = bundle_for(version), fake_machine(version, 53, LC_ALL="C"), python_3_6()
    np.save(folder / "x.npy", x := normal(1, 4))
    for command in (["build_engine.py"], ["run_engine.py", folder / "x.npy", "--out", folder, "--runs", "2"]):
        done = script(folder, *command, machine=machine, python=python)
        assert done.returncode == 0, done.stderr
    assert told(folder / "model.engine")["flags"] == ["FP16"]
    np.testing.assert_allclose(np.load(folder / "out-0.npy"), dense(x), atol=5e-3)


def _parsable(stub):
    """A few generated signatures are not Python, and none of those is one that the scripts call."""
    lines = stub.splitlines()
    for index, line in enumerate(lines):
        if found := re.match(r"(\s*def \w+)\(.*:$", line):
            try:
                ast.parse(f"{line.strip()} ...")
            except SyntaxError:
                lines[index] = f"{found[1]}(*args, **kwargs):"
    return "\n".join(lines)


def test_the_calls_type_check_against_tensorrts_stubs(tmp_path):
    installed = environments_root() / STUBS.replace("==", "-")
    if not installed.exists():  # without its dependency, which is TensorRT itself
        subprocess.run(
            [find_uv_bin(), "pip", "install", "--no-deps", "--python", sys.executable, "--target", installed, STUBS]
        )
    stub = needs(next(installed.glob("tensorrt_bindings/tensorrt.pyi"), None), STUBS)
    (tmp_path / "tensorrt.pyi").write_text(f"# mypy: ignore-errors\n{_parsable(stub.read_text())}")
    (tmp_path / "numpy.pyi").write_text("def __getattr__(name: str): ...")  # the real one takes long to read
    shutil.copytree(SCRIPTS, tmp_path / "edgedeploy_trt" / "scripts")
    (tmp_path / "edgedeploy_trt" / "__init__.py").touch()
    (tmp_path / "control.py").write_text("import tensorrt\ndef f(b: tensorrt.Builder) -> None: b.create_network('x')")
    command = [sys.executable, "-m", "mypy", "--no-error-summary", "edgedeploy_trt", "control.py"]
    errors = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout.splitlines()
    assert [line.partition(":")[0] for line in errors] == ["control.py"], "\n".join(errors)
