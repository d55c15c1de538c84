// Hands the engine's decoded outputs to DeepStream. nvinfer would clip boxes before its own NMS, so NMS is done here.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <string>
#include <vector>

#include "nvdsinfer_custom_impl.h"

namespace {

template <typename Element>
double element(const void* buffer, long index) { return static_cast<const Element*>(buffer)[index]; }

struct Output { const char* name; unsigned size; double (*at)(const void*, long); };

#include "task.h"

using Layers = std::vector<NvDsInferLayerInfo>;

// One output of this frame. It has no buffer if the task lacks it.
struct Tensor {
    const Output& output;
    const void* buffer;
    double operator[](long index) const { return output.at(buffer, index); }
};

Tensor find(const Layers& layers, const Output& output, bool& is_whole) {
    if (!output.name) return {output, nullptr};
    for (const NvDsInferLayerInfo& layer : layers) {
        if (!std::strcmp(layer.layerName, output.name) && layer.inferDims.numElements == output.size) return {output, layer.buffer};
    }
    std::fprintf(stderr, "the engine has no output '%s' of %u numbers; build it from this package\n", output.name, output.size);
    is_whole = false;
    return {output, nullptr};
}

struct Box {
    double low[2], high[2];  // across and down, in the network's pixels
    double angle, score;
    int label;
    long row;
};

double side(const Box& box, int axis) { return box.high[axis] - box.low[axis]; }

double upright_overlap(const Box& a, const Box& b) {
    double shared = 1;
    for (int axis = 0; axis < 2; ++axis) {
        shared *= std::max(std::min(a.high[axis], b.high[axis]) - std::max(a.low[axis], b.low[axis]), 0.0);
    }
    return shared > 0 ? shared / (side(a, 0) * side(a, 1) + side(b, 0) * side(b, 1) - shared) : 0;
}

struct Spread {
    double xx, yy, xy;
    double determinant() const { return xx * yy - xy * xy; }
};

Spread spread_of(const Box& box) {
    double w = side(box, 0) * side(box, 0) / 12, h = side(box, 1) * side(box, 1) / 12;
    double c = std::cos(box.angle), s = std::sin(box.angle);
    return {w * c * c + h * s * s + 1e-9, w * s * s + h * c * c + 1e-9, (w - h) * c * s};
}

// ProbIoU: one minus the Hellinger distance between the boxes as Gaussians.
double oriented_overlap(const Box& a, const Box& b) {
    Spread p = spread_of(a), q = spread_of(b), mean = {(p.xx + q.xx) / 2, (p.yy + q.yy) / 2, (p.xy + q.xy) / 2};
    double x = (a.low[0] + a.high[0] - b.low[0] - b.high[0]) / 2, y = (a.low[1] + a.high[1] - b.low[1] - b.high[1]) / 2;
    double apart = (mean.yy * x * x - 2 * mean.xy * x * y + mean.xx * y * y) / mean.determinant() / 8;
    double unlike = std::log(mean.determinant() / std::sqrt(p.determinant() * q.determinant())) / 2;
    return 1 - std::sqrt(std::max(1 - std::exp(-apart - unlike), 0.0));
}

// Greedy, and within each class unless it is class-agnostic.
std::vector<Box> suppress(const std::vector<Box>& boxes) {
    auto overlap = ANGLES.name ? oriented_overlap : upright_overlap;
    std::vector<Box> kept;
    for (const Box& box : boxes) {
        auto hides = [&](const Box& better) {
            return (NMS_AGNOSTIC || better.label == box.label) && overlap(better, box) > NMS_IOU;
        };
        if (NMS_IOU >= 1 || std::none_of(kept.begin(), kept.end(), hides)) kept.push_back(box);
    }
    return kept;
}

// Those from their class's threshold up that survive NMS, the best first.
std::vector<Box> selected(const Layers& layers, const double* frame, const NvDsInferParseDetectionParams& wanted, bool& is_whole) {
    Tensor corners = find(layers, BOXES, is_whole), scores = find(layers, SCORES, is_whole);
    Tensor classes = find(layers, CLASSES, is_whole), angles = find(layers, ANGLES, is_whole);
    Tensor length = find(layers, LENGTH, is_whole);
    const std::vector<float>& thresholds = wanted.perClassPreclusterThreshold;
    if (!is_whole || thresholds.empty()) return {};
    const double lowest = *std::min_element(thresholds.begin(), thresholds.end());
    std::vector<Box> boxes;
    for (long row = 0; row < SCORES.size && (!length.buffer || row < length[0]); ++row) {
        if (!(scores[row] >= lowest)) continue;
        Box box = {{}, {}, angles.buffer ? angles[row] : 0, scores[row], int(std::lround(classes[row])), row};
        if (box.label < 0 || box.label >= int(wanted.numClassesConfigured) || box.score < thresholds[box.label]) continue;
        for (int axis = 0; axis < 2; ++axis) {
            box.low[axis] = std::min(corners[4 * row + axis], corners[4 * row + axis + 2]) * frame[axis];
            box.high[axis] = std::max(corners[4 * row + axis], corners[4 * row + axis + 2]) * frame[axis];
        }
        if (std::isfinite(side(box, 0) + side(box, 1))) boxes.push_back(box);
    }
    std::stable_sort(boxes.begin(), boxes.end(), [](const Box& a, const Box& b) { return a.score > b.score; });
    return suppress(boxes);
}

// The upright box around it, within the picture. nvinfer would move one that starts in a letterbox's bar, not cut it.
Box upright(const Box& box, const Tensor& corner, const double* frame) {
    Box cut = box;
    double c = std::abs(std::cos(box.angle)), s = std::abs(std::sin(box.angle));
    for (int axis = 0; axis < 2; ++axis) {
        double centre = (box.low[axis] + box.high[axis]) / 2, half = (side(box, axis) * c + side(box, 1 - axis) * s) / 2;
        double bar = corner.buffer && 2 * corner[axis] < frame[axis] ? corner[axis] : 0;  // a black frame shows none
        cut.low[axis] = std::min(std::max(centre - half, bar), frame[axis] - bar);
        cut.high[axis] = std::min(std::max(centre + half, bar), frame[axis] - bar);
    }
    return cut;
}

template <typename Object>
Object object_of(const Box& box) {
    Object object = {};
    object.classId = box.label;
    object.detectionConfidence = box.score;
    object.left = box.low[0];
    object.top = box.low[1];
    object.width = side(box, 0);
    object.height = side(box, 1);
    return object;
}

// The first is chosen where this release's objects have an angle.
template <typename Object>
auto turn(Object& object, const Box& box, int) -> decltype(void(object.rotation_angle)) {
    object = object_of<Object>(box);
    object.rotation_angle = box.angle;
}
template <typename Object>
void turn(Object&, const Box&, long) {}

// A probability for each of the box's pixels, between those of the four nearest cells of the prototypes.
void add_mask(NvDsInferInstanceMaskInfo& object, const Box& box, const Tensor& weights, const Tensor& planes, const double* frame) {
    const long cells = long(MASK_CELLS[0]) * MASK_CELLS[1], count = PROTOTYPES.size / cells;
    std::vector<double> places[2], logits(cells, NAN);
    for (int axis = 0; axis < 2; ++axis) {
        const long pixels = std::max(std::lround(side(box, axis)), 1L);
        for (long pixel = 0; pixel < pixels; ++pixel) {
            double place = (box.low[axis] + (pixel + 0.5) * side(box, axis) / pixels) * MASK_CELLS[axis] / frame[axis] - 0.5;
            places[axis].push_back(std::min(std::max(place, 0.0), MASK_CELLS[axis] - 1.0));
        }
    }
    auto at = [&](int x, int y) {
        const long cell = long(std::min(y, MASK_CELLS[1] - 1)) * MASK_CELLS[0] + std::min(x, MASK_CELLS[0] - 1);
        if (std::isnan(logits[cell])) {
            logits[cell] = 0;
            for (long plane = 0; plane < count; ++plane) logits[cell] += weights[box.row * count + plane] * planes[plane * cells + cell];
        }
        return logits[cell];
    };
    object.mask_width = places[0].size();
    object.mask_height = places[1].size();
    object.mask_size = object.mask_width * object.mask_height * sizeof(float);
    float* next = object.mask = new float[object.mask_width * object.mask_height];  // nvinfer deletes it
    for (double y : places[1]) {
        for (double x : places[0]) {
            auto across = [&](int row) { return at(int(x), row) + (x - int(x)) * (at(int(x) + 1, row) - at(int(x), row)); };
            double above = across(int(y)), logit = above + (y - int(y)) * (across(int(y) + 1) - above);
            *next++ = 1 / (1 + std::exp(-float(logit)));
        }
    }
}

}  // namespace

// Boxes are in the network's pixels.
extern "C" bool parse_boxes(const Layers& layers, const NvDsInferNetworkInfo& network,
                            const NvDsInferParseDetectionParams& wanted,
                            std::vector<NvDsInferObjectDetectionInfo>& objects) {
    bool is_whole = true;
    const double frame[2] = {double(network.width), double(network.height)};
    Tensor corner = find(layers, CORNER, is_whole);
    for (const Box& box : selected(layers, frame, wanted, is_whole)) {
        objects.push_back(object_of<NvDsInferObjectDetectionInfo>(upright(box, corner, frame)));
        if (ANGLES.name && KEEPS_ANGLES) turn(objects.back(), box, 0);
    }
    return is_whole;
}

extern "C" bool parse_masks(const Layers& layers, const NvDsInferNetworkInfo& network,
                            const NvDsInferParseDetectionParams& wanted,
                            std::vector<NvDsInferInstanceMaskInfo>& objects) {
    bool is_whole = PROTOTYPES.name;
    const double frame[2] = {double(network.width), double(network.height)};
    Tensor corner = find(layers, CORNER, is_whole);
    Tensor weights = find(layers, MASK_WEIGHTS, is_whole), planes = find(layers, PROTOTYPES, is_whole);
    for (const Box& box : selected(layers, frame, wanted, is_whole)) {
        const Box cut = upright(box, corner, frame);
        objects.push_back(object_of<NvDsInferInstanceMaskInfo>(cut));
        add_mask(objects.back(), cut, weights, planes, frame);
    }
    return is_whole;
}

extern "C" bool parse_class(const Layers& layers, const NvDsInferNetworkInfo&, float threshold,
                            std::vector<NvDsInferAttribute>& attributes, std::string& description) {
    bool is_whole = true;
    Tensor scores = find(layers, SCORES, is_whole);
    if (!is_whole) return false;
    size_t best = 0;
    for (size_t label = 1; label < LABELS.size(); ++label) best = scores[label] > scores[best] ? label : best;
    if (scores[best] >= threshold) {
        NvDsInferAttribute attribute = {};
        attribute.attributeValue = best;
        attribute.attributeConfidence = scores[best];
        attribute.attributeLabel = strdup(LABELS[best]);  // nvinfer frees it
        attributes.push_back(attribute);
        description.append(LABELS[best]).append(" ");
    }
    return true;
}

CHECK_CUSTOM_PARSE_FUNC_PROTOTYPE(parse_boxes);
CHECK_CUSTOM_INSTANCE_MASK_PARSE_FUNC_PROTOTYPE(parse_masks);
CHECK_CUSTOM_CLASSIFIER_PARSE_FUNC_PROTOTYPE(parse_class);
