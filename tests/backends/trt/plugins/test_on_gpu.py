"""The generated plugins and their kernels on a real GPU, enqueued by a stand-in for TensorRT."""

import ctypes

import numpy as np
import pytest

from edgedeploy.custom import Launcher, define
from edgedeploy.custom.pointnet import GROUP_POINT, QUERY_BALL_POINT
from edgedeploy.graph import Builder
from edgedeploy.graph.core import placeholder
from edgedeploy_trt.plugins import write_sources
from edgedeploy_trt.scripts.build_engine import compile_plugins, find_headers, find_nvcc, header_major
from edgedeploy_trt.scripts.nvidia_stack import PLUGIN_LIBRARY, Cuda, find_gpu
from tests.backends.trt.plugins.test_generate import graph_of, grouping, stretch
from tests.support.pointnet import CLOUDS, cloud

pytestmark = pytest.mark.hardware
NON_BLOCKING = 1  # such a stream does not wait for the default one, and TensorRT's users make them
# It takes no stream, as TensorFlow's kernels often do not, and is slow enough to be overtaken.
SLOW_DOUBLE = """
__global__ void slowly(int count, float const* x, float* y) {
    for (long long start = clock64(); clock64() - start < 20000000;) {}
    for (int i = threadIdx.x; i < count; i += blockDim.x) y[i] = 2 * x[i];
}
void slowDouble(int count, float const* x, float* y) { slowly<<<1, 128>>>(count, x, y); }
"""


class Gpu:
    def __init__(self, library):
        self.cuda, self.library = Cuda(), ctypes.CDLL(library, ctypes.RTLD_GLOBAL)
        self.cuda.activate()
        self.stream = self.cuda.create("cuStreamCreate", NON_BLOCKING)

    def run(self, name, inputs, outputs, radius=0, nsample=0, shift=0):
        """`outputs` only lend their shapes and types. `shift` moves each tensor off its alignment, in bytes."""
        arrays = [*map(np.ascontiguousarray, inputs), *(np.full_like(each, -7) for each in outputs)]
        sizes = [ctypes.c_size_t(each.nbytes) for each in arrays]
        held = [self.cuda.create("cuMemAlloc_v2", ctypes.c_size_t(max(each.nbytes + shift, 1))) for each in arrays]
        memory = [ctypes.c_void_p(each.value + shift) for each in held]
        for place, array, size in zip(memory, arrays, sizes, strict=True):
            self.cuda.call("cuMemcpyHtoDAsync_v2", place, array.ctypes, size, self.stream)
        shapes = np.int32([[each.ndim, *each.shape, 0, 0, 0][:5] for each in arrays])
        counts, pointers = (len(inputs), len(arrays)), (ctypes.c_void_p * len(memory))(*memory)
        attributes = (name.encode(), ctypes.c_float(radius), nsample)
        assert self.library.enqueue(*attributes, *counts, shapes.ctypes, pointers, self.stream) == 0
        for place, array, size in list(zip(memory, arrays, sizes, strict=True))[len(inputs) :]:
            self.cuda.call("cuMemcpyDtoHAsync_v2", array.ctypes, place, size, self.stream)
        self.cuda.call("cuStreamSynchronize", self.stream)
        for place in held:
            self.cuda.call("cuMemFree_v2", place)
        return arrays[len(inputs) :]


@pytest.fixture(scope="module")
def gpu(tmp_path_factory):
    if not (find_nvcc() and find_headers() and find_gpu()):
        pytest.skip("needs a GPU, nvcc and TensorRT's headers; set TENSORRT_INCLUDE")
    folder = tmp_path_factory.mktemp("plugins")
    (folder / "slow.cu").write_text(SLOW_DOUBLE)
    launcher = Launcher(
        [folder / "slow.cu"], "void slowDouble(int, float const*, float*)", "slowDouble(x_shape[0], x, y)"
    )
    ports = {"inputs": {"x": "float32"}, "outputs": {"y": "float32"}}
    slow = define("SlowDouble", **ports, shapes=lambda x: [x], reference=print, launcher=launcher)
    graph = graph_of(stretch(), grouping(), Builder().node(slow, [placeholder("x", "float32", (5,))])[0])
    compile_plugins(str(folder), write_sources(graph, folder), header_major(find_headers()), find_gpu()["sm"])
    return Gpu(folder / PLUGIN_LIBRARY)


def assert_equals_the_reference(gpu, xyz1, xyz2, features, attrs, shift=0):
    """The tests of edgedeploy.custom hold that reference against the TensorFlow library."""
    idx, counts = QUERY_BALL_POINT.reference([xyz1, xyz2], attrs)
    (out,) = GROUP_POINT.reference([features, idx], {})
    got = gpu.run("QueryBallPoint", [xyz1, xyz2], [idx, counts], **attrs, shift=shift)
    got += gpu.run("GroupPoint", [features, idx], [out], shift=shift)
    for have, want in zip(got, (idx, counts, out), strict=True):
        np.testing.assert_array_equal(have, want)


@pytest.mark.parametrize("shift", [0, 4])
@pytest.mark.parametrize("name", CLOUDS)
def test_the_grouping_plugins_equal_the_reference(gpu, name, shift):
    assert_equals_the_reference(gpu, *cloud(name), shift)


@pytest.mark.parametrize("seed", range(40))
def test_on_random_clouds_too(gpu, seed):
    random = np.random.default_rng(seed)
    batch, points, centres, nsample, channels = (int(each) for each in random.integers(1, [5, 3000, 200, 70, 17]))
    xyz1, xyz2 = (random.random((batch, count, 3), "float32") for count in (points, centres))
    features = random.random((batch, points, channels), "float32")
    radius = float(np.linalg.norm(xyz1[0, 0] - xyz2[0, 0]) if seed % 2 else random.random() / 4)
    assert_equals_the_reference(gpu, xyz1, xyz2, features, {"radius": radius, "nsample": nsample})


def test_a_batch_larger_than_a_grid_is_covered(gpu):
    xyz = np.random.default_rng(0).random((66_000, 4, 3), "float32")
    assert_equals_the_reference(gpu, xyz, xyz[:, :2], xyz, {"radius": 0.5, "nsample": 3})


def test_an_index_out_of_range_gives_zeros(gpu):
    (out,) = gpu.run("GroupPoint", [np.float32([[[5], [6]]]), np.int32([[[1, 2, -1]]])], [np.ones((1, 1, 3, 1), "f4")])
    assert out.ravel().tolist() == [6, 0, 0]


def test_a_launcher_with_no_stream_is_waited_for(gpu):
    x = np.arange(1000, dtype="float32")
    np.testing.assert_array_equal(gpu.run("SlowDouble", [x], [x])[0], 2 * x)
