"""nvcc compiles the kernels, and their per-thread code runs on the CPU against the TensorFlow library."""

import ctypes
import subprocess
from pathlib import Path

import numpy as np
import pytest

from edgedeploy_trt.plugins.generate import CUDA
from edgedeploy_trt.scripts.build_engine import find_nvcc
from tests.support.models import assert_same
from tests.support.pointnet import CLOUDS, cloud, library_results


@pytest.fixture(scope="module")
def kernels(tmp_path_factory):
    if find_nvcc() is None:
        pytest.skip("nvcc is not installed")
    library = tmp_path_factory.mktemp("kernels") / "kernels.so"
    sources = [CUDA / "pointnet.cu", Path(__file__).with_name("kernels_on_host.cpp")]
    options = ["-shared", "-O1", "-std=c++14", "-Werror", "all-warnings", "-Xcompiler", "-fPIC", f"-I{CUDA}"]
    subprocess.run([find_nvcc(), *options, *sources, "-o", library], check=True)
    return ctypes.CDLL(library)


@pytest.mark.parametrize("name", CLOUDS)
def test_the_kernels_equal_the_library(kernels, tmp_path_factory, shared, name):
    expected = library_results(tmp_path_factory, shared)[name]
    got = {key: np.full_like(array, -7) for key, array in expected.items()}
    xyz1, xyz2, features, _ = cloud(name)
    batch, points, centres, radius, slots, channels = CLOUDS[name]
    pointers = [array.ctypes for array in (xyz1, xyz2, got["idx"], got["pts_cnt"])]
    assert kernels.query_ball_point(batch, points, centres, ctypes.c_float(radius), slots, *pointers) == 0
    kernels.group_point(batch, points, channels, centres * slots, features.ctypes, got["idx"].ctypes, got["out"].ctypes)
    assert_same(got, expected, 0)


def test_an_index_out_of_range_gives_zeros(kernels):
    features, indices, out = np.float32([5, 6]), np.int32([1, 2, -1]), np.ones(3, "float32")
    kernels.group_point(1, 2, 1, 3, features.ctypes, indices.ctypes, out.ctypes)
    assert out.tolist() == [6, 0, 0]
