"""The generated plugins. Those tests that need TensorRT's headers find them as a build does, or are skipped."""

import json
import subprocess
import sys

import pytest

from edgedeploy.custom import Launcher, define
from edgedeploy.custom.pointnet import GROUP_POINT, QUERY_BALL_POINT
from edgedeploy.graph import Builder, Graph
from edgedeploy.graph.core import placeholder
from edgedeploy.support.errors import UsageError
from edgedeploy_trt.plugins import runs_natively, write_sources
from edgedeploy_trt.scripts.build_engine import compile_plugins, find_headers, find_nvcc, header_major
from edgedeploy_trt.scripts.nvidia_stack import PLUGIN_LIBRARY

DRIVE = """
import ctypes, json, sys
x, y, facts = (ctypes.c_float * 2)(2, 4), (ctypes.c_float * 6)(), (ctypes.c_int * 3)()
print(json.dumps([ctypes.CDLL(sys.argv[1], ctypes.RTLD_GLOBAL).drive(x, y, facts), list(y), list(facts)]))
"""
REGISTER = """
import json, sys, numpy as np, tensorrt_rtx as trt
registry = trt.get_plugin_registry()
assert registry.load_library(sys.argv[1])
creator = registry.get_creator("QueryBallPoint", "1", "")
radius, nsample = np.float32([0.25]), np.int32([8])
fields = [trt.PluginField("radius", radius, trt.PluginFieldType.FLOAT32), trt.PluginField("nsample", nsample, trt.PluginFieldType.INT32)]
plugin = creator.create_plugin("ball", trt.PluginFieldCollection(fields), trt.TensorRTPhase.BUILD)
print(json.dumps([[field.name for field in creator.field_names], plugin is not None]))
"""  # noqa: E501


def stretch(source="drive_plugin.cu", shapes=lambda x, times, **_: [(x[0], x[1] * times)], dtype="float32"):
    launcher = Launcher(
        [source],
        "void stretch(int, int, int, float, std::vector<int> const&, char const*, float const*, float*, cudaStream_t)",
        "stretch(x_shape[0], x_shape[1], times, gain, offsets, mode.c_str(), x, y, stream)",
        workspace="sizeof(float) * y_shape[1]",
    )
    op = define(
        "Stretch",
        inputs={"x": "float32"},
        outputs={"y": "float32"},
        attributes={"times": int, "gain": float, "offsets": list[int], "mode": str},
        shapes=shapes,
        reference=print,
        launcher=launcher,
    )
    attrs = {"times": 2, "gain": 1.0, "offsets": (0, 0), "mode": "down"}
    return Builder().node(op, [placeholder("x", dtype, (4, 5))], attrs)[0]


def graph_of(*outputs):
    return Graph({}, {str(index): value for index, value in enumerate(outputs)})


def grouping():
    op, points = Builder(), placeholder("points", "float32", (1, 9, 3))
    idx, _ = op.node(QUERY_BALL_POINT, [points, points], {"radius": 0.5, "nsample": 4}, 2)
    return op.node(GROUP_POINT, [points, idx])[0]


def test_a_launcher_serves_only_its_own_types():
    assert [runs_natively(value.node) for value in (grouping(), stretch(), stretch(dtype="float16"))] == [
        True,
        True,
        False,
    ]


def test_a_file_that_two_ops_share_is_compiled_once(tmp_path):
    files = write_sources(graph_of(grouping()), tmp_path)
    assert sum("pointnet.cu" in (tmp_path / file).read_text() for file in files) == 1


def test_shapes_that_branch_on_an_attribute_hold_only_for_its_value(tmp_path):
    write_sources(graph_of(stretch(shapes=lambda x, mode, **_: [x[::-1] if mode == "down" else x])), tmp_path)
    rule = r'mode == "\144\157\167\156") return {edgedeploy::Shape{_s.dim(0, 1), _s.dim(0, 0)}};'
    assert rule in (tmp_path / "plugins/plugins.cu").read_text()


def test_a_missing_launcher_file_is_named(tmp_path):
    with pytest.raises(UsageError, match=r"absent\.cu"):
        write_sources(graph_of(stretch("absent.cu")), tmp_path)


@pytest.fixture(scope="module")
def major():
    if find_nvcc() is None or find_headers() is None:
        pytest.skip("needs nvcc and TensorRT's headers; set TENSORRT_INCLUDE")
    return header_major(find_headers())


@pytest.fixture(scope="module")
def library(major, tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugins")
    compile_plugins(str(folder), write_sources(graph_of(stretch(), grouping()), folder), major, 87)
    return folder / PLUGIN_LIBRARY


def run(script, library):
    return json.loads(subprocess.check_output([sys.executable, "-c", script, library], text=True).splitlines()[-1])


def test_a_plugin_keeps_its_attributes_through_serialisation_and_calls_the_launcher(library):
    assert run(DRIVE, library) == [0, [12, 22, 12, 23, 13, 23], [1, 6, 24]]


def test_a_real_registry_loads_the_library_and_creates_a_plugin(major, library):
    if major < 11:
        pytest.skip("TensorRT-RTX has the interfaces of TensorRT 11")
    assert run(REGISTER, library) == [["radius", "nsample"], True]
