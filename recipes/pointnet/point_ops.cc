// A TensorFlow op library with CPU kernels for three PointNet++ ops. It uses the C API, which compiles in a second.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <vector>

#include "tensorflow/c/kernels.h"
#include "tensorflow/c/ops.h"

namespace {

using Tensor = std::unique_ptr<TF_Tensor, decltype(&TF_DeleteTensor)>;

TF_Status* status() {
    thread_local TF_Status* const own = TF_NewStatus();
    return own;
}

Tensor input(TF_OpKernelContext* context, int index) {
    TF_Tensor* tensor = nullptr;
    TF_GetInput(context, index, &tensor, status());
    return {tensor, TF_DeleteTensor};
}

Tensor output(TF_OpKernelContext* context, int index, TF_DataType type, std::vector<int64_t> const& dims) {
    size_t bytes = 4;
    for (int64_t size : dims) bytes *= size;
    return {TF_AllocateOutput(context, index, type, dims.data(), int(dims.size()), bytes, status()), TF_DeleteTensor};
}

template <class T>
T* data(Tensor const& tensor) {
    return static_cast<T*>(TF_TensorData(tensor.get()));
}

struct Ball {
    float radius;
    int32_t slots;
};

void* newBall(TF_OpKernelConstruction* context) {
    auto* ball = new Ball;
    TF_OpKernelConstruction_GetAttrFloat(context, "radius", &ball->radius, status());
    TF_OpKernelConstruction_GetAttrInt32(context, "nsample", &ball->slots, status());
    return ball;
}

void queryBallPoint(void* kernel, TF_OpKernelContext* context) {
    auto const [radius, slots] = *static_cast<Ball*>(kernel);
    Tensor const cloud = input(context, 0), centres = input(context, 1);
    int64_t const batch = TF_Dim(cloud.get(), 0), points = TF_Dim(cloud.get(), 1), balls = TF_Dim(centres.get(), 1);
    Tensor const indices = output(context, 0, TF_INT32, {batch, balls, slots});
    Tensor const counts = output(context, 1, TF_INT32, {batch, balls});
    std::vector<float> squares(points);
    for (int64_t row = 0; row < batch * balls; ++row) {
        float const *c = data<float>(centres) + row * 3, *p = data<float>(cloud) + row / balls * points * 3;
        std::vector<int32_t> hits;
        for (int32_t i = 0; i < points; ++i, p += 3) {
            float const x = p[0] - c[0], y = p[1] - c[1], z = p[2] - c[2];
            squares[i] = x * x + y * y + z * z;
            if (std::sqrt(squares[i]) < radius) hits.push_back(i);
        }
        data<int32_t>(counts)[row] = std::min<int32_t>(hits.size(), slots);
        if (hits.empty()) hits.push_back(std::min_element(squares.begin(), squares.end()) - squares.begin());
        hits.resize(slots, hits.front());
        std::copy(hits.begin(), hits.end(), data<int32_t>(indices) + row * slots);
    }
}

// GroupPoint and GatherPoint differ only in the rank of their indices.
void pickPoints(void*, TF_OpKernelContext* context) {
    Tensor const features = input(context, 0), indices = input(context, 1);
    int64_t const points = TF_Dim(features.get(), 1), channels = TF_Dim(features.get(), 2);
    int64_t const picks = TF_TensorElementCount(indices.get()), batch = TF_Dim(indices.get(), 0);
    std::vector<int64_t> dims;
    for (int axis = 0; axis < TF_NumDims(indices.get()); ++axis) dims.push_back(TF_Dim(indices.get(), axis));
    dims.push_back(channels);
    Tensor const out = output(context, 0, TF_FLOAT, dims);
    for (int64_t pick = 0; pick < picks; ++pick) {
        int64_t const point = std::clamp<int64_t>(data<int32_t>(indices)[pick], 0, points - 1);
        float const* from = data<float>(features) + (pick / (picks / batch) * points + point) * channels;
        std::copy_n(from, channels, data<float>(out) + pick * channels);
    }
}

using Specs = std::initializer_list<char const*>;

bool add(char const* name, Specs inputs, Specs outputs, Specs attributes, void (*compute)(void*, TF_OpKernelContext*),
         void* (*create)(TF_OpKernelConstruction*) = nullptr, void (*destroy)(void*) = nullptr) {
    TF_OpDefinitionBuilder* op = TF_NewOpDefinitionBuilder(name);
    for (char const* spec : inputs) TF_OpDefinitionBuilderAddInput(op, spec);
    for (char const* spec : outputs) TF_OpDefinitionBuilderAddOutput(op, spec);
    for (char const* spec : attributes) TF_OpDefinitionBuilderAddAttr(op, spec);
    TF_OpDefinitionBuilderSetShapeInferenceFunction(op, TF_ShapeInferenceContextSetUnknownShape);
    TF_RegisterOpDefinition(op, status());
    TF_RegisterKernelBuilder(name, TF_NewKernelBuilder(name, "CPU", create, compute, destroy), status());
    return true;
}

bool const registered =
    add("QueryBallPoint", {"xyz1: float", "xyz2: float"}, {"idx: int32", "pts_cnt: int32"},
        {"radius: float", "nsample: int"}, queryBallPoint, newBall,
        [](void* ball) { delete static_cast<Ball*>(ball); }) &&
    add("GroupPoint", {"points: float", "idx: int32"}, {"out: float"}, {}, pickPoints) &&
    add("GatherPoint", {"inp: float", "idx: int32"}, {"out: float"}, {}, pickPoints);

}  // namespace
