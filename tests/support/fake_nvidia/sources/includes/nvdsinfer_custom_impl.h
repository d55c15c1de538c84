// The parts of DeepStream's interface for parsers, with its names, types and order: 6.2's, or with ROTATION 9.1's.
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
typedef struct {
    unsigned int classId;
    float left, top, width, height, detectionConfidence;
#ifdef ROTATION
    float rotation_angle;
#endif
} NvDsInferObjectDetectionInfo;
typedef struct {
    unsigned int classId;
    float left, top, width, height, detectionConfidence, *mask;
    unsigned int mask_width, mask_height, mask_size;
} NvDsInferInstanceMaskInfo;
typedef struct { unsigned int attributeIndex, attributeValue; float attributeConfidence; char* attributeLabel; } NvDsInferAttribute;
struct NvDsInferParseDetectionParams {
    unsigned int numClassesConfigured;
    std::vector<float> perClassPreclusterThreshold, perClassPostclusterThreshold;
};

typedef bool BoxParser(std::vector<NvDsInferLayerInfo> const&, NvDsInferNetworkInfo const&,
                       NvDsInferParseDetectionParams const&, std::vector<NvDsInferObjectDetectionInfo>&);
typedef bool MaskParser(std::vector<NvDsInferLayerInfo> const&, NvDsInferNetworkInfo const&,
                        NvDsInferParseDetectionParams const&, std::vector<NvDsInferInstanceMaskInfo>&);
typedef bool ClassParser(std::vector<NvDsInferLayerInfo> const&, NvDsInferNetworkInfo const&, float,
                         std::vector<NvDsInferAttribute>&, std::string&);
#define CHECK_CUSTOM_PARSE_FUNC_PROTOTYPE(name) extern "C" BoxParser name
#define CHECK_CUSTOM_INSTANCE_MASK_PARSE_FUNC_PROTOTYPE(name) extern "C" MaskParser name
#define CHECK_CUSTOM_CLASSIFIER_PARSE_FUNC_PROTOTYPE(name) extern "C" ClassParser name
