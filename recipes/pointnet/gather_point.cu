// The op's own CUDA code, which knows nothing of TensorRT or edgedeploy.
#include <cuda_runtime.h>

__global__ void gatherPointKernel(int total, int n, int m, const float* inp, const int* idx, float* out) {
    int const i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < total) out[i] = inp[(i / (m * 3) * n + idx[i / 3]) * 3 + i % 3];
}

void gatherPointLauncher(int b, int n, int m, const float* inp, const int* idx, float* out, cudaStream_t stream) {
    int const total = b * m * 3;
    gatherPointKernel<<<(total + 255) / 256, 256, 0, stream>>>(total, n, m, inp, idx, out);
}
