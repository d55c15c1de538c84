// The kernels and launchers around pointnet.h.
#include <algorithm>

#include "pointnet.h"

namespace edgedeploy {
namespace pointnet {
namespace {

constexpr int kThreads = 128;
constexpr int kBallsPerBlock = kThreads / kLanes;
constexpr int kMostBlocks = 65535;  // on a grid's second axis

struct DeviceWarp {
    __device__ uint32_t vote(bool flag) const { return __ballot_sync(0xffffffffu, flag); }

    template <class T>
    __device__ T swap(T value, int mask) const {
        return __shfl_xor_sync(0xffffffffu, value, mask);
    }
};

// The warps of a block walk the same cloud at the same time, so most of their reads hit the cache.
__global__ void __launch_bounds__(kThreads)
    ballKernel(int batch, int points, int balls, float limit, int slots, float const* __restrict__ cloud,
               float const* __restrict__ centres, int* __restrict__ indices, int* __restrict__ counts) {
    int const ball = blockIdx.x * kBallsPerBlock + threadIdx.x / kLanes;
    if (ball >= balls) return;
    DeviceWarp warp;
    for (size_t item = blockIdx.y; item < size_t(batch); item += gridDim.y) {
        size_t const row = item * balls + ball;
        fillBall(warp, threadIdx.x % kLanes, cloud + item * points * 3, points, centres + row * 3, limit, slots,
                 indices + row * slots, counts + row);
    }
}

template <class Element, class Index>
__global__ void __launch_bounds__(kThreads)
    groupKernel(int batch, int points, int width, int picks, Element const* __restrict__ features,
                int const* __restrict__ indices, Element* __restrict__ out) {
    Index const size = Index(picks) * width, position = Index(blockIdx.x) * kThreads + threadIdx.x;
    if (position >= size) return;
    for (size_t item = blockIdx.y; item < size_t(batch); item += gridDim.y) {
        out[item * size + position] =
            pickElement(position, features + item * points * width, points, width, indices + item * picks);
    }
}

template <class Element>
void group(int batch, int points, int width, int picks, Element const* features, int const* indices, Element* out,
           cudaStream_t stream) {
    size_t const size = size_t(picks) * width;
    dim3 const grid(unsigned((size + kThreads - 1) / kThreads), std::min(batch, kMostBlocks));
    // A 64-bit division costs several times a 32-bit one, and each thread does little else.
    auto const kernel = size < (size_t(1) << 31) ? groupKernel<Element, uint32_t> : groupKernel<Element, uint64_t>;
    kernel<<<grid, kThreads, 0, stream>>>(batch, points, width, picks, features, indices, out);
}

}  // namespace

void queryBallPoint(int batch, int points, int balls, float radius, int slots, float const* cloud,
                    float const* centres, int* indices, int* counts, cudaStream_t stream) {
    if (batch == 0 || balls == 0) return;
    dim3 const grid((balls + kBallsPerBlock - 1) / kBallsPerBlock, std::min(batch, kMostBlocks));
    ballKernel<<<grid, kThreads, 0, stream>>>(batch, points, balls, largestSquareInside(radius), slots, cloud, centres,
                                              indices, counts);
}

void groupPoint(int batch, int points, int channels, int picks, float const* features, int const* indices, float* out,
                cudaStream_t stream) {
    if (batch == 0 || picks == 0 || channels == 0) return;
    if (channels % 4 == 0 && (uintptr_t(features) | uintptr_t(out)) % sizeof(float4) == 0) {
        group(batch, points, channels / 4, picks, reinterpret_cast<float4 const*>(features), indices,
              reinterpret_cast<float4*>(out), stream);
    } else {
        group(batch, points, channels, picks, features, indices, out, stream);
    }
}

}  // namespace pointnet
}  // namespace edgedeploy
