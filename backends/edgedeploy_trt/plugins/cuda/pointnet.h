// PointNet++'s grouping ops. What each thread does is plain C++ here, so that it also runs, and is tested, on a CPU.
#pragma once

#include <cuda_runtime_api.h>

#include <cmath>
#include <cstddef>
#include <cstdint>

#ifdef __CUDACC__
#define EDGEDEPLOY_ANYWHERE __host__ __device__ inline
#else
#define EDGEDEPLOY_ANYWHERE inline
#endif

namespace edgedeploy {
namespace pointnet {

// cloud [batch, points, 3] and centres [batch, balls, 3] give indices [batch, balls, slots] and counts [batch, balls].
void queryBallPoint(int batch, int points, int balls, float radius, int slots, float const* cloud,
                    float const* centres, int* indices, int* counts, cudaStream_t stream);

// features [batch, points, channels] and indices [batch, picks] give out [batch, picks, channels].
void groupPoint(int batch, int points, int channels, int picks, float const* features, int const* indices, float* out,
                cudaStream_t stream);

constexpr int kLanes = 32;
constexpr int kLoadsInFlight = 4;

// The largest float whose root is below the radius, so that no thread takes a root.
inline float largestSquareInside(float radius) {
    if (!(radius > 0)) return -1;
    float limit = std::nextafter(radius * radius, INFINITY);
    while (std::sqrt(limit) >= radius) limit = std::nextafter(limit, -1.0f);
    return limit;
}

// Each step is rounded on its own. A fused multiply-add would move points across the edge of a ball.
EDGEDEPLOY_ANYWHERE float squaredLength(float x, float y, float z) {
#ifdef __CUDA_ARCH__
    return __fadd_rn(__fadd_rn(__fmul_rn(x, x), __fmul_rn(y, y)), __fmul_rn(z, z));
#else
    float volatile const xx = x * x, yy = y * y, zz = z * z;
    return xx + yy + zz;
#endif
}

EDGEDEPLOY_ANYWHERE int countBits(uint32_t bits) {
#ifdef __CUDA_ARCH__
    return __popc(bits);
#else
    return __builtin_popcount(bits);
#endif
}

// One lane of the warp that fills one ball. The lanes read neighbouring points, and a vote gives each hit its slot in
// index order, with no atomics and no shared memory. The warp stops as soon as the ball is full.
// `warp.vote(flag)` gives every lane's flag as a bit, and `warp.swap(value, mask)` the value of lane ^ mask.
template <class Warp>
EDGEDEPLOY_ANYWHERE void fillBall(Warp& warp, int lane, float const* __restrict__ cloud, int points,
                                  float const* __restrict__ centre, float limit, int slots, int* __restrict__ row,
                                  int* __restrict__ count) {
    float const x = centre[0], y = centre[1], z = centre[2];
    float least = INFINITY;
    int found = 0, first = 0, nearest = 0;
    for (int start = 0; start < points && found < slots; start += kLanes * kLoadsInFlight) {
        float squared[kLoadsInFlight];
        for (int step = 0; step < kLoadsInFlight; ++step) {
            int const point = start + step * kLanes + lane;
            float const* at = cloud + 3 * size_t(point < points ? point : 0);
            float const length = squaredLength(at[0] - x, at[1] - y, at[2] - z);
            squared[step] = point < points ? length : INFINITY;
        }
        for (int step = 0; step < kLoadsInFlight; ++step) {
            int const base = start + step * kLanes;
            bool const inside = squared[step] <= limit;
            uint32_t const hits = warp.vote(inside);
            int const slot = found + countBits(hits & ((1u << lane) - 1));
            if (inside && slot < slots) row[slot] = base + lane;
            if (hits && !found) first = base + countBits(~hits & (hits - 1));
            found += countBits(hits);
            if (squared[step] < least) {
                least = squared[step];
                nearest = base + lane;
            }
        }
    }
    if (!found) {
        for (int mask = kLanes / 2; mask; mask /= 2) {
            float const otherLeast = warp.swap(least, mask);
            int const other = warp.swap(nearest, mask);
            if (otherLeast < least || (otherLeast == least && other < nearest)) {
                least = otherLeast;
                nearest = other;
            }
        }
        first = nearest;
    }
    for (int slot = found + lane; slot < slots; slot += kLanes) row[slot] = first;
    if (lane == 0) *count = found < slots ? found : slots;
}

// One thread's element of one cloud's output, in which a point has `width` elements. Neighbouring threads write
// neighbouring addresses. An index out of range gives zeros, as TensorFlow's gather does on a GPU.
template <class Element, class Index>
EDGEDEPLOY_ANYWHERE Element pickElement(Index position, Element const* __restrict__ features, int points, int width,
                                        int const* __restrict__ indices) {
    Index const pick = position / Index(width);
    int const point = indices[pick];
    if (unsigned(point) >= unsigned(points)) return Element();
    return features[size_t(point) * width + (position - pick * Index(width))];
}

}  // namespace pointnet
}  // namespace edgedeploy
