// What a plugin does whatever its TensorRT interface: attributes, shapes, types and the launch. C++14.
#pragma once

#include <NvInfer.h>
#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <string>
#include <vector>

#define EDGEDEPLOY_UNUSED __attribute__((unused))

namespace edgedeploy {

// Held as int32, float32 or characters, whichever type the parser hands over.
struct Attribute {
    char const* name;
    nvinfer1::PluginFieldType type;
    std::vector<char> bytes;

    template <class T>
    std::vector<T> items() const {
        std::vector<T> values(bytes.size() / sizeof(T));
        if (!values.empty()) std::memcpy(values.data(), bytes.data(), values.size() * sizeof(T));
        return values;
    }

    template <class T>
    T scalar() const {
        return bytes.size() < sizeof(T) ? T() : items<T>()[0];
    }

    std::string text() const { return std::string(bytes.begin(), std::find(bytes.begin(), bytes.end(), '\0')); }

    int32_t length() const { return int32_t(bytes.size() / (type == nvinfer1::PluginFieldType::kCHAR ? 1 : 4)); }

    bool read(nvinfer1::PluginField const& field) {
        using Type = nvinfer1::PluginFieldType;
        if (field.length < 0 || (field.length > 0 && !field.data)) return false;
        if (type == Type::kCHAR) {
            auto const* first = static_cast<char const*>(field.data);
            if (field.type == Type::kCHAR) bytes.assign(first, first + field.length);
            return field.type == Type::kCHAR;
        }
        switch (field.type) {
            case Type::kFLOAT32: return convert<float>(field);
            case Type::kFLOAT64: return convert<double>(field);
            case Type::kINT32: return convert<int32_t>(field);
#if NV_TENSORRT_MAJOR >= 10
            case Type::kINT64: return convert<int64_t>(field);
#endif
            default: return false;
        }
    }

private:
    template <class From>
    bool convert(nvinfer1::PluginField const& field) {
        bytes.resize(size_t(field.length) * 4);
        for (int32_t i = 0; i < field.length; ++i) {
            From value;
            std::memcpy(&value, static_cast<char const*>(field.data) + i * sizeof(From), sizeof(From));
            if (type == nvinfer1::PluginFieldType::kFLOAT32) {
                float const stored = float(value);
                std::memcpy(&bytes[i * 4], &stored, 4);
            } else {
                int32_t const stored = int32_t(value);
                std::memcpy(&bytes[i * 4], &stored, 4);
            }
        }
        return true;
    }
};

using Attributes = std::vector<Attribute>;

// False if a field is missing, since a default could be silently wrong.
inline bool readFields(nvinfer1::PluginFieldCollection const* given, Attributes& attributes) {
    for (Attribute& attribute : attributes) {
        bool found = false;
        for (int32_t i = 0; given && i < given->nbFields && !found; ++i) {
            nvinfer1::PluginField const& field = given->fields[i];
            found = field.name && std::strcmp(field.name, attribute.name) == 0 && attribute.read(field);
        }
        if (!found) return false;
    }
    return true;
}

// A view of attributes, valid while they are.
class Fields {
public:
    nvinfer1::PluginFieldCollection const* of(Attributes const& attributes) {
        mFields.clear();
        for (Attribute const& each : attributes) {
            mFields.emplace_back(each.name, each.bytes.empty() ? nullptr : each.bytes.data(), each.type, each.length());
        }
        mCollection.nbFields = int32_t(mFields.size());
        mCollection.fields = mFields.data();
        return &mCollection;
    }

private:
    std::vector<nvinfer1::PluginField> mFields;
    nvinfer1::PluginFieldCollection mCollection{};
};

// The size of an axis while the engine is built, when it may still be a range.
struct Size {
    nvinfer1::IExprBuilder* builder;
    nvinfer1::IDimensionExpr const* expression;

    Size operator+(Size other) const { return with(nvinfer1::DimensionOperation::kSUM, other); }
    Size operator-(Size other) const { return with(nvinfer1::DimensionOperation::kSUB, other); }
    Size operator*(Size other) const { return with(nvinfer1::DimensionOperation::kPROD, other); }
    Size operator/(Size other) const { return with(nvinfer1::DimensionOperation::kFLOOR_DIV, other); }

    Size with(nvinfer1::DimensionOperation operation, Size other) const {
        return {builder, builder->operation(operation, *expression, *other.expression)};
    }
};

using Shape = std::vector<Size>;
using Shapes = std::vector<Shape>;

struct Sizes {
    nvinfer1::IExprBuilder* builder;
    nvinfer1::DimsExprs const* inputs;

    int rank(int input) const { return inputs[input].nbDims; }
    Size dim(int input, int axis) const { return {builder, inputs[input].d[axis]}; }
    Size constant(int value) const { return {builder, builder->constant(value)}; }
};

inline nvinfer1::Dims const& dimsOf(nvinfer1::PluginTensorDesc const& tensor) { return tensor.dims; }
inline nvinfer1::Dims const& dimsOf(nvinfer1::DynamicPluginTensorDesc const& tensor) { return tensor.max; }

// `Op` is one of the generated structs.
template <class Op>
struct Launch {
    Attributes attributes = Op::attributes();

    static int32_t inputCount() { return int32_t(Op::inputTypes().size()); }
    static int32_t outputCount() { return int32_t(Op::outputTypes().size()); }

    static bool accepts(int32_t position, nvinfer1::PluginTensorDesc const& tensor) {
        std::vector<nvinfer1::DataType> types = Op::inputTypes();
        for (nvinfer1::DataType type : Op::outputTypes()) types.push_back(type);
        return size_t(position) < types.size() && tensor.type == types[position] &&
               tensor.format == nvinfer1::TensorFormat::kLINEAR;
    }

    bool shape(int32_t output, nvinfer1::DimsExprs const* inputs, int32_t count, nvinfer1::IExprBuilder& builder,
               nvinfer1::DimsExprs& result) const {
        Shapes const shapes = count == inputCount() ? Op::shapes(attributes, Sizes{&builder, inputs}) : Shapes();
        if (size_t(output) >= shapes.size()) return false;
        result.nbDims = int32_t(shapes[output].size());
        for (int32_t axis = 0; axis < result.nbDims; ++axis) result.d[axis] = shapes[output][axis].expression;
        return true;
    }

    template <class Tensor>
    static std::vector<std::vector<int>> dims(Tensor const* inputs, Tensor const* outputs) {
        std::vector<std::vector<int>> all;
        for (int32_t i = 0; i < inputCount() + outputCount(); ++i) {
            nvinfer1::Dims const& each = dimsOf(i < inputCount() ? inputs[i] : outputs[i - inputCount()]);
            all.emplace_back(each.d, each.d + each.nbDims);
        }
        return all;
    }

    template <class Tensor>
    size_t scratch(Tensor const* inputs, Tensor const* outputs) const {
        return Op::scratch(attributes, dims(inputs, outputs));
    }

    int32_t run(nvinfer1::PluginTensorDesc const* inputs, nvinfer1::PluginTensorDesc const* outputs,
                void const* const* in, void* const* out, void* workspace, cudaStream_t stream) const {
        auto const sizes = dims(inputs, outputs);
        auto const empty = [](std::vector<int> const& shape) { return std::count(shape.begin(), shape.end(), 0) > 0; };
        if (std::all_of(sizes.begin() + inputCount(), sizes.end(), empty)) return 0;  // CUDA refuses an empty grid
        // A launcher with no stream uses the default one, which TensorRT's does not wait for.
        if (!Op::kTakesStream && cudaStreamSynchronize(stream) != cudaSuccess) return 1;
        try {
            Op::launch(attributes, sizes, in, out, workspace, stream);
        } catch (...) {
            return 1;
        }
        if (!Op::kTakesStream && cudaStreamSynchronize(nullptr) != cudaSuccess) return 1;
        return cudaGetLastError() == cudaSuccess ? 0 : 1;
    }
};

}  // namespace edgedeploy
