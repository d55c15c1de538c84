// A launcher that works on the host, and a stand-in for TensorRT that takes its plugin through a build and a reload.
#include <NvInfer.h>
#include <cuda_runtime_api.h>

#include <cstdio>
#include <deque>
#include <string>
#include <vector>

using namespace nvinfer1;

void stretch(int rows, int columns, int times, float gain, std::vector<int> const& offsets, char const* mode,
             float const* x, float* y, cudaStream_t) {
    for (int i = 0; i < rows * columns * times; ++i) y[i] = x[i / times] * gain + offsets[i % 2] + (mode[0] == 'u');
}

#if NV_TENSORRT_MAJOR >= 10
using Extent = int64_t;
extern "C" IPluginCreatorInterface* const* getCreators(int32_t& count);
#else
using Extent = int32_t;
#endif

// An expression is a pointer to its value, which the plugin never looks into.
struct Arithmetic {
    std::deque<Extent> values;

    IDimensionExpr const* make(Extent value) {
        values.push_back(value);
        return reinterpret_cast<IDimensionExpr const*>(&values.back());
    }

    static Extent value(IDimensionExpr const& expression) { return *reinterpret_cast<Extent const*>(&expression); }

    IDimensionExpr const* apply(DimensionOperation operation, IDimensionExpr const& a, IDimensionExpr const& b) {
        return make(operation == DimensionOperation::kPROD ? value(a) * value(b) : -1);
    }
};

#if NV_TENSORRT_MAJOR >= 8
struct Expressions : apiv::VExprBuilder, Arithmetic {
#else
struct Expressions : IExprBuilder, Arithmetic {
#endif
    IDimensionExpr const* constant(Extent value) override { return make(value); }
    IDimensionExpr const* operation(DimensionOperation op, IDimensionExpr const& a, IDimensionExpr const& b) override {
        return apply(op, a, b);
    }
#if NV_TENSORRT_MAJOR >= 10
    IDimensionExpr const* declareSizeTensor(int32_t, IDimensionExpr const&, IDimensionExpr const&) override {
        return nullptr;
    }
#endif
};

#if NV_TENSORRT_MAJOR >= 8
struct Builder : IExprBuilder {
    Expressions sizes;
    Builder() { mImpl = &sizes; }
};
#else
struct Builder : Expressions {
    Expressions& sizes = *this;
};
#endif

#if NV_TENSORRT_MAJOR < 10
// The library registers itself with what getPluginRegistry returns. registerCreator is that class's first method.
struct Registry {
    std::vector<IPluginCreator*> creators;
    virtual bool registerCreator(IPluginCreator& creator, char const*) { return creators.push_back(&creator), true; }
};

Registry& registry() {
    static Registry only;
    return only;
}

extern "C" IPluginRegistry* fakeRegistry() __asm__("getPluginRegistry");
extern "C" IPluginRegistry* fakeRegistry() { return reinterpret_cast<IPluginRegistry*>(&registry()); }
#endif

// Returns the output's shape and the workspace's size in `facts`, and its values in `y`.
extern "C" int drive(float const* x, float* y, int* facts) {
    int32_t const times = 3, offsets[] = {10, 20};
    double const gain = 0.5;
    PluginField const given[] = {{"mode", "up", PluginFieldType::kCHAR, 2},
                                 {"gain", &gain, PluginFieldType::kFLOAT64, 1},
                                 {"offsets", offsets, PluginFieldType::kINT32, 2},
                                 {"times", &times, PluginFieldType::kINT32, 1}};
    PluginFieldCollection const fields{4, given}, incomplete{3, given};
    Builder builder;
    DimsExprs input{}, output{};
    input.nbDims = 2;
    input.d[0] = builder.sizes.make(1);
    input.d[1] = builder.sizes.make(2);
    PluginTensorDesc tensors[2]{};
    tensors[0].dims = Dims2(1, 2);
    tensors[1].dims = Dims2(1, 6);
    void const* inputs[] = {x};
    void* outputs[] = {y};
#if NV_TENSORRT_MAJOR >= 10
    int32_t count = 0;
    auto* creator = static_cast<IPluginCreatorV3One*>(getCreators(count)[0]);
    if (creator->createPlugin("", &incomplete, TensorRTPhase::kBUILD)) return 1;
    IPluginV3* built = creator->createPlugin("", &fields, TensorRTPhase::kBUILD)->clone();
    auto* build = static_cast<IPluginV3OneBuild*>(built->getCapabilityInterface(PluginCapabilityType::kBUILD));
    auto const runtime = [](IPluginV3* plugin) {
        return static_cast<IPluginV3OneRuntime*>(plugin->getCapabilityInterface(PluginCapabilityType::kRUNTIME));
    };
    if (build->getOutputShapes(&input, 1, nullptr, 0, &output, 1, builder)) return 2;
    DynamicPluginTensorDesc ranges[2]{};
    for (int i : {0, 1}) ranges[i].max = tensors[i].dims;
    if (!build->supportsFormatCombination(1, ranges, 1, 1)) return 3;
    ranges[1].desc.type = DataType::kHALF;
    if (build->supportsFormatCombination(1, ranges, 1, 1)) return 4;
    facts[2] = int(build->getWorkspaceSize(ranges, 1, ranges + 1, 1));
    IPluginV3* stored = creator->createPlugin("", runtime(built)->getFieldsToSerialize(), TensorRTPhase::kRUNTIME);
    auto* loaded = runtime(runtime(stored)->attachToContext(nullptr));
#else
    IPluginCreator* creator = registry().creators.at(0);
    if (creator->createPlugin("", &incomplete)) return 1;
    auto* built = static_cast<IPluginV2DynamicExt*>(creator->createPlugin("", &fields))->clone();
    output = built->getOutputDimensions(0, &input, 1, builder);
    if (!built->supportsFormatCombination(1, tensors, 1, 1)) return 3;
    facts[2] = int(built->getWorkspaceSize(tensors, 1, tensors + 1, 1));
    std::vector<char> bytes(built->getSerializationSize());
    built->serialize(bytes.data());
    built->destroy();
    if (creator->deserializePlugin("", bytes.data(), bytes.size() - 1)) return 4;
    auto* loaded = static_cast<IPluginV2DynamicExt*>(creator->deserializePlugin("", bytes.data(), bytes.size()));
#endif
    for (int axis : {0, 1}) facts[axis] = int(Arithmetic::value(*output.d[axis]));
    loaded->enqueue(tensors, tensors + 1, inputs, outputs, nullptr, nullptr);
    return 0;
}

// Enqueues the plugin of that name. Each tensor has five numbers in `shapes`: its rank, and up to four sizes.
extern "C" int enqueue(char const* name, float radius, int32_t nsample, int inputs, int tensorCount, int const* shapes,
                       void* const* memory, cudaStream_t stream) {
    PluginField const given[] = {{"radius", &radius, PluginFieldType::kFLOAT32, 1},
                                 {"nsample", &nsample, PluginFieldType::kINT32, 1}};
    PluginFieldCollection const fields{2, given};
    std::vector<PluginTensorDesc> tensors(tensorCount);
    for (int i = 0; i < tensorCount; ++i) {
        tensors[i].dims.nbDims = shapes[5 * i];
        for (int axis = 0; axis < shapes[5 * i]; ++axis) tensors[i].dims.d[axis] = shapes[5 * i + 1 + axis];
    }
#if NV_TENSORRT_MAJOR >= 10
    int32_t count = 0;
    auto const* creators = getCreators(count);
    for (int32_t i = 0; i < count; ++i) {
        auto* creator = static_cast<IPluginCreatorV3One*>(creators[i]);
        if (std::string(creator->getPluginName()) != name) continue;
        IPluginV3* created = creator->createPlugin("", &fields, TensorRTPhase::kRUNTIME);
        auto* plugin = static_cast<IPluginV3OneRuntime*>(created->getCapabilityInterface(PluginCapabilityType::kRUNTIME));
#else
    for (IPluginCreator* creator : registry().creators) {
        if (std::string(creator->getPluginName()) != name) continue;
        auto* plugin = static_cast<IPluginV2DynamicExt*>(creator->createPlugin("", &fields));
#endif
        return plugin->enqueue(tensors.data(), tensors.data() + inputs, memory, memory + inputs, nullptr, stream);
    }
    return -1;
}
