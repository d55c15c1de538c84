// Calls a parser as nvinfer does. It compiles against the real header, and against the stand-in.
#include <cstddef>
#include <cstring>

#include "nvdsinfer_custom_impl.h"

using Layers = std::vector<NvDsInferLayerInfo>;
struct Found { unsigned label; float sides[4], score, angle; unsigned mask_size[2]; float* mask; };

void add(Found& found, const NvDsInferObjectDetectionInfo& object) {
#ifdef ROTATION
    found.angle = object.rotation_angle;
#endif
}
void add(Found& found, const NvDsInferInstanceMaskInfo& object) {
    if (object.mask_size != object.mask_width * object.mask_height * sizeof(float)) return;
    found.mask = object.mask, found.mask_size[0] = object.mask_height, found.mask_size[1] = object.mask_width;
}

// Each host gives the number of results, or -1.
template <typename Object>
int host(void* parser, const Layers& layers, NvDsInferNetworkInfo network, unsigned classes, float threshold, Found* out) {
    NvDsInferParseDetectionParams wanted;
    wanted.numClassesConfigured = classes;
    wanted.perClassPreclusterThreshold.assign(classes, threshold);
    std::vector<Object> objects;
    using Parser = bool(const Layers&, const NvDsInferNetworkInfo&, const NvDsInferParseDetectionParams&, std::vector<Object>&);
    if (!reinterpret_cast<Parser*>(parser)(layers, network, wanted, objects)) return -1;
    for (const Object& each : objects) {
        *out = {each.classId, {each.left, each.top, each.width, each.height}, each.detectionConfidence};
        add(*out++, each);
    }
    return objects.size();
}

extern "C" int host_boxes(void* parser, bool has_masks, NvDsInferLayerInfo* layers, int count, unsigned width,
                          unsigned height, unsigned classes, float threshold, Found* out) {
    auto call = has_masks ? host<NvDsInferInstanceMaskInfo> : host<NvDsInferObjectDetectionInfo>;
    return call(parser, {layers, layers + count}, {width, height, 3}, classes, threshold, out);
}

using Classifier = bool(const Layers&, const NvDsInferNetworkInfo&, float, std::vector<NvDsInferAttribute>&, std::string&);
extern "C" int host_class(Classifier* parse, NvDsInferLayerInfo* layers, int count, float threshold, NvDsInferAttribute* out) {
    std::vector<NvDsInferAttribute> found;
    std::string description;
    if (!parse({layers, layers + count}, {}, threshold, found, description)) return -1;
    for (auto& each : found) *out++ = each;
    return found.size();
}

// Of all that a parser reads and writes.
#define AT(type, field) offsetof(NvDsInfer##type, field)
#define OBJECT(type) sizeof(NvDsInfer##type), AT(type, classId), AT(type, left), AT(type, top), AT(type, width), \
    AT(type, height), AT(type, detectionConfidence)
extern "C" void layout(size_t* out) {
    const size_t numbers[] = {
        sizeof(NvDsInferLayerInfo), AT(LayerInfo, inferDims.numElements), AT(LayerInfo, layerName), AT(LayerInfo, buffer),
        AT(NetworkInfo, width), AT(NetworkInfo, height), OBJECT(ObjectDetectionInfo), OBJECT(InstanceMaskInfo),
        AT(InstanceMaskInfo, mask), AT(InstanceMaskInfo, mask_width), AT(InstanceMaskInfo, mask_height),
        AT(InstanceMaskInfo, mask_size), sizeof(NvDsInferAttribute), AT(Attribute, attributeValue),
        AT(Attribute, attributeConfidence), AT(Attribute, attributeLabel), AT(ParseDetectionParams, numClassesConfigured),
        AT(ParseDetectionParams, perClassPreclusterThreshold)};
    std::memcpy(out, numbers, sizeof numbers);
}
