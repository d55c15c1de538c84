// The parts of DeepStream 6.2's interface for parsers, with its names, types and order; and a host that calls one.
#include <string>
#include <vector>

typedef struct { unsigned int numDims, d[8], numElements; } NvDsInferDims;
typedef enum { FLOAT, HALF, INT8, INT32 } NvDsInferDataType;
typedef struct {
    NvDsInferDataType dataType;
    NvDsInferDims inferDims;
    int bindingIndex;
    const char* layerName;
    void* buffer;
    int isInput;
} NvDsInferLayerInfo;
typedef struct { unsigned int width, height, channels; } NvDsInferNetworkInfo;
typedef struct { unsigned int classId; float left, top, width, height, detectionConfidence; } NvDsInferObjectDetectionInfo;
typedef struct { unsigned int attributeIndex, attributeValue; float attributeConfidence; char* attributeLabel; } NvDsInferAttribute;
struct NvDsInferParseDetectionParams {
    unsigned int numClassesConfigured;
    std::vector<float> perClassPreclusterThreshold, perClassPostclusterThreshold;
};

typedef bool BoxParser(std::vector<NvDsInferLayerInfo> const&, NvDsInferNetworkInfo const&,
                       NvDsInferParseDetectionParams const&, std::vector<NvDsInferObjectDetectionInfo>&);
typedef bool ClassParser(std::vector<NvDsInferLayerInfo> const&, NvDsInferNetworkInfo const&, float,
                         std::vector<NvDsInferAttribute>&, std::string&);
#define CHECK_CUSTOM_PARSE_FUNC_PROTOTYPE(name) extern "C" BoxParser name
#define CHECK_CUSTOM_CLASSIFIER_PARSE_FUNC_PROTOTYPE(name) extern "C" ClassParser name

// Each gives the number of results, or -1.
extern "C" int host_boxes(BoxParser* parse, NvDsInferLayerInfo* layers, int count, unsigned width, unsigned height,
                          unsigned classes, float threshold, NvDsInferObjectDetectionInfo* out) {
    std::vector<NvDsInferObjectDetectionInfo> found;
    if (!parse({layers, layers + count}, {width, height, 3}, {classes, std::vector<float>(classes, threshold), {}}, found)) return -1;
    for (auto& each : found) *out++ = each;
    return found.size();
}

extern "C" int host_class(ClassParser* parse, NvDsInferLayerInfo* layers, int count, float threshold, NvDsInferAttribute* out) {
    std::vector<NvDsInferAttribute> found;
    std::string description;
    if (!parse({layers, layers + count}, {}, threshold, found, description)) return -1;
    for (auto& each : found) *out++ = each;
    return found.size();
}
