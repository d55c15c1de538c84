// A TensorRT plugin around a launcher: IPluginV3 from TensorRT 10, and IPluginV2DynamicExt for 7 and 8.
#pragma once

#include <dlfcn.h>

#include <new>

#include "edgedeploy_launch.h"

namespace edgedeploy {

char const* const kVersion = "1";  // what the ONNX parser asks for by default

#if NV_TENSORRT_MAJOR >= 10

using CreatorInterface = nvinfer1::IPluginCreatorInterface;

template <class Op>
class Plugin final : public nvinfer1::IPluginV3,
                     public nvinfer1::IPluginV3OneCore,
                     public nvinfer1::IPluginV3OneBuild,
                     public nvinfer1::IPluginV3OneRuntime {
public:
    using Tensor = nvinfer1::PluginTensorDesc;
    using Range = nvinfer1::DynamicPluginTensorDesc;

    explicit Plugin(Launch<Op> const& launch) : mLaunch(launch) {}

    nvinfer1::IPluginCapability* getCapabilityInterface(nvinfer1::PluginCapabilityType type) noexcept override {
        if (type == nvinfer1::PluginCapabilityType::kBUILD) return static_cast<IPluginV3OneBuild*>(this);
        if (type == nvinfer1::PluginCapabilityType::kRUNTIME) return static_cast<IPluginV3OneRuntime*>(this);
        return static_cast<IPluginV3OneCore*>(this);
    }

    nvinfer1::IPluginV3* clone() noexcept override { return new (std::nothrow) Plugin(mLaunch); }
    nvinfer1::IPluginV3* attachToContext(nvinfer1::IPluginResourceContext*) noexcept override { return clone(); }
    char const* getPluginName() const noexcept override { return Op::name(); }
    char const* getPluginVersion() const noexcept override { return kVersion; }
    char const* getPluginNamespace() const noexcept override { return ""; }
    int32_t getNbOutputs() const noexcept override { return mLaunch.outputCount(); }
    int32_t configurePlugin(Range const*, int32_t, Range const*, int32_t) noexcept override { return 0; }
    int32_t onShapeChange(Tensor const*, int32_t, Tensor const*, int32_t) noexcept override { return 0; }

    int32_t getOutputDataTypes(nvinfer1::DataType* types, int32_t count, nvinfer1::DataType const*,
                               int32_t) const noexcept override {
        if (count != getNbOutputs()) return 1;
        std::copy_n(Op::outputTypes().begin(), count, types);
        return 0;
    }

    int32_t getOutputShapes(nvinfer1::DimsExprs const* inputs, int32_t inputCount, nvinfer1::DimsExprs const*, int32_t,
                            nvinfer1::DimsExprs* outputs, int32_t outputCount,
                            nvinfer1::IExprBuilder& builder) noexcept override {
        for (int32_t i = 0; i < outputCount; ++i) {
            if (!mLaunch.shape(i, inputs, inputCount, builder, outputs[i])) return 1;
        }
        return 0;
    }

    bool supportsFormatCombination(int32_t position, Range const* tensors, int32_t, int32_t) noexcept override {
        return mLaunch.accepts(position, tensors[position].desc);
    }

    size_t getWorkspaceSize(Range const* inputs, int32_t, Range const* outputs, int32_t) const noexcept override {
        return mLaunch.scratch(inputs, outputs);
    }

    int32_t enqueue(Tensor const* inputs, Tensor const* outputs, void const* const* in, void* const* out,
                    void* workspace, cudaStream_t stream) noexcept override {
        return mLaunch.run(inputs, outputs, in, out, workspace, stream);
    }

    nvinfer1::PluginFieldCollection const* getFieldsToSerialize() noexcept override {
        return mFields.of(mLaunch.attributes);
    }

private:
    Launch<Op> mLaunch;
    Fields mFields;
};

template <class Op>
class Creator final : public nvinfer1::IPluginCreatorV3One {
public:
    char const* getPluginName() const noexcept override { return Op::name(); }
    char const* getPluginVersion() const noexcept override { return kVersion; }
    char const* getPluginNamespace() const noexcept override { return ""; }
    nvinfer1::PluginFieldCollection const* getFieldNames() noexcept override { return mNames; }

    nvinfer1::IPluginV3* createPlugin(char const*, nvinfer1::PluginFieldCollection const* fields,
                                      nvinfer1::TensorRTPhase) noexcept override {
        Launch<Op> launch;
        return readFields(fields, launch.attributes) ? new (std::nothrow) Plugin<Op>(launch) : nullptr;
    }

private:
    Fields mFields;
    nvinfer1::PluginFieldCollection const* mNames = mFields.of(Op::attributes());
};

#else

using CreatorInterface = nvinfer1::IPluginCreator;

template <class Op>
class Plugin final : public nvinfer1::IPluginV2DynamicExt {
public:
    using Tensor = nvinfer1::PluginTensorDesc;
    using Range = nvinfer1::DynamicPluginTensorDesc;

    Plugin(Launch<Op> const& launch, std::string const& space) : mLaunch(launch), mNamespace(space) {}

    IPluginV2DynamicExt* clone() const noexcept override { return new (std::nothrow) Plugin(mLaunch, mNamespace); }
    void destroy() noexcept override { delete this; }
    int32_t initialize() noexcept override { return 0; }
    void terminate() noexcept override {}
    char const* getPluginType() const noexcept override { return Op::name(); }
    char const* getPluginVersion() const noexcept override { return kVersion; }
    char const* getPluginNamespace() const noexcept override { return mNamespace.c_str(); }
    void setPluginNamespace(char const* space) noexcept override { mNamespace = space ? space : ""; }
    int32_t getNbOutputs() const noexcept override { return mLaunch.outputCount(); }
    void configurePlugin(Range const*, int32_t, Range const*, int32_t) noexcept override {}

    nvinfer1::DataType getOutputDataType(int32_t index, nvinfer1::DataType const*, int32_t) const noexcept override {
        return Op::outputTypes()[index];
    }

    nvinfer1::DimsExprs getOutputDimensions(int32_t index, nvinfer1::DimsExprs const* inputs, int32_t count,
                                            nvinfer1::IExprBuilder& builder) noexcept override {
        nvinfer1::DimsExprs result{};
        if (!mLaunch.shape(index, inputs, count, builder, result)) result.nbDims = -1;
        return result;
    }

    bool supportsFormatCombination(int32_t position, Tensor const* tensors, int32_t, int32_t) noexcept override {
        return mLaunch.accepts(position, tensors[position]);
    }

    size_t getWorkspaceSize(Tensor const* inputs, int32_t, Tensor const* outputs, int32_t) const noexcept override {
        return mLaunch.scratch(inputs, outputs);
    }

    int32_t enqueue(Tensor const* inputs, Tensor const* outputs, void const* const* in, void* const* out,
                    void* workspace, cudaStream_t stream) noexcept override {
        return mLaunch.run(inputs, outputs, in, out, workspace, stream);
    }

    // Each attribute is stored as its size in four bytes, and then its bytes.
    size_t getSerializationSize() const noexcept override {
        size_t size = 0;
        for (Attribute const& each : mLaunch.attributes) size += 4 + each.bytes.size();
        return size;
    }

    void serialize(void* buffer) const noexcept override {
        char* next = static_cast<char*>(buffer);
        for (Attribute const& each : mLaunch.attributes) {
            uint32_t const size = uint32_t(each.bytes.size());
            std::memcpy(next, &size, 4);
            next = std::copy(each.bytes.begin(), each.bytes.end(), next + 4);
        }
    }

private:
    using IPluginV2Ext::configurePlugin;
    using IPluginV2::enqueue;
    using IPluginV2::getOutputDimensions;
    using IPluginV2::getWorkspaceSize;

    Launch<Op> mLaunch;
    std::string mNamespace;
};

template <class Op>
class Creator final : public nvinfer1::IPluginCreator {
public:
    char const* getPluginName() const noexcept override { return Op::name(); }
    char const* getPluginVersion() const noexcept override { return kVersion; }
    char const* getPluginNamespace() const noexcept override { return mNamespace.c_str(); }
    void setPluginNamespace(char const* space) noexcept override { mNamespace = space ? space : ""; }
    nvinfer1::PluginFieldCollection const* getFieldNames() noexcept override { return mNames; }

    nvinfer1::IPluginV2* createPlugin(char const*, nvinfer1::PluginFieldCollection const* fields) noexcept override {
        Launch<Op> launch;
        return readFields(fields, launch.attributes) ? new (std::nothrow) Plugin<Op>(launch, mNamespace) : nullptr;
    }

    nvinfer1::IPluginV2* deserializePlugin(char const*, void const* data, size_t length) noexcept override {
        Launch<Op> launch;
        char const* next = static_cast<char const*>(data);
        for (Attribute& each : launch.attributes) {
            uint32_t size = 0;
            if (length < 4) return nullptr;
            std::memcpy(&size, next, 4);
            if (length - 4 < size) return nullptr;
            each.bytes.assign(next + 4, next + 4 + size);
            next += 4 + size;
            length -= 4 + size;
        }
        return length == 0 ? new (std::nothrow) Plugin<Op>(launch, mNamespace) : nullptr;
    }

private:
    Fields mFields;
    nvinfer1::PluginFieldCollection const* mNames = mFields.of(Op::attributes());
    std::string mNamespace;
};

#endif

// Registers the creators as the library is opened, which trtexec --plugins and LD_PRELOAD rely on. TensorRT is found
// at run time, so the library links against none of it, and also opens where only another runtime's registry is.
template <class... Ops>
struct Library {
    std::vector<CreatorInterface*> creators{new Creator<Ops>()...};  // never freed: the registry outlives this
    bool registered = false;

    Library() {
        void* find = dlsym(RTLD_DEFAULT, "getPluginRegistry");
        std::string const name = "libnvinfer.so." + std::to_string(NV_TENSORRT_MAJOR);
        if (void* tensorrt = find ? nullptr : dlopen(name.c_str(), RTLD_LAZY)) {
            find = dlsym(tensorrt, "getPluginRegistry");
        }
        auto* registry = find ? reinterpret_cast<nvinfer1::IPluginRegistry* (*)()>(find)() : nullptr;
        for (size_t i = 0; registry && i < creators.size(); ++i) {
            registered = registry->registerCreator(*creators[i], "") || registered;
        }
    }
};

}  // namespace edgedeploy

#if NV_TENSORRT_MAJOR >= 10
// For IPluginRegistry::loadLibrary, which refuses a creator that it already has.
#define EDGEDEPLOY_PLUGINS(...)                                                          \
    static edgedeploy::Library<__VA_ARGS__> library;                                     \
    extern "C" void setLoggerFinder(nvinfer1::ILoggerFinder*) {}                         \
    extern "C" nvinfer1::IPluginCreatorInterface* const* getCreators(int32_t& count) {   \
        count = library.registered ? 0 : int32_t(library.creators.size());               \
        return library.creators.data();                                                  \
    }
#else
#define EDGEDEPLOY_PLUGINS(...) static edgedeploy::Library<__VA_ARGS__> library;
#endif
