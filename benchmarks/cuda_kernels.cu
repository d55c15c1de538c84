// Times the grouping kernels at the sizes of PointNet++'s first layers. On a machine with a GPU:
//   CUDA=backends/edgedeploy_trt/plugins/cuda
//   nvcc -O3 -arch=native -I$CUDA $CUDA/pointnet.cu benchmarks/cuda_kernels.cu -o kernels && ./kernels
#include <algorithm>
#include <cstdio>
#include <random>
#include <vector>

#include "pointnet.h"

template <class T>
T* onGpu(size_t count) {
    std::vector<float> numbers(count);
    std::mt19937 random(count);
    for (float& each : numbers) each = std::uniform_real_distribution<float>(0, 1)(random);
    T* memory;
    cudaMalloc(&memory, count * sizeof(T));
    cudaMemcpy(memory, numbers.data(), count * sizeof(T), cudaMemcpyHostToDevice);
    return memory;
}

template <class Launch>
float medianMicroseconds(Launch launch) {
    cudaEvent_t start, end;
    cudaEventCreate(&start), cudaEventCreate(&end);
    std::vector<float> times(201);
    for (float& ms : times) {
        cudaEventRecord(start), launch(), cudaEventRecord(end), cudaEventSynchronize(end);
        cudaEventElapsedTime(&ms, start, end);
    }
    std::sort(times.begin(), times.end());
    return 1000 * times[100];
}

int main() {
    using namespace edgedeploy::pointnet;
    int const batch = 16, slots = 32, channels = 64;
    for (int points : {1024, 16384}) {
        int const balls = points / 4;
        float *cloud = onGpu<float>(batch * points * 3), *centres = onGpu<float>(batch * balls * 3);
        float *features = onGpu<float>(batch * points * channels), *out = onGpu<float>(batch * balls * slots * channels);
        int *indices = onGpu<int>(batch * balls * slots), *counts = onGpu<int>(batch * balls);
        float const query = medianMicroseconds(
            [&] { queryBallPoint(batch, points, balls, 0.1f, slots, cloud, centres, indices, counts, nullptr); });
        float const group = medianMicroseconds(
            [&] { groupPoint(batch, points, channels, balls * slots, features, indices, out, nullptr); });
        std::printf("%d points: QueryBallPoint %.0f us, GroupPoint %.0f us\n", points, query, group);
    }
    return cudaGetLastError() != cudaSuccess;
}
