// Turns the engine's outputs into DeepStream's boxes or classes. task.h says where each number is.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <string>
#include <vector>

#include "nvdsinfer_custom_impl.h"
#include "task.h"

namespace {

using Layers = std::vector<NvDsInferLayerInfo>;
using Buffers = std::vector<const void*>;  // in the order of OUTPUTS

bool find_buffers(const Layers& layers, Buffers& buffers) {
    for (const Output& output : OUTPUTS) {
        auto layer = std::find_if(layers.begin(), layers.end(), [&](const NvDsInferLayerInfo& each) {
            return std::strcmp(each.layerName, output.name) == 0 && each.inferDims.numElements == output.size;
        });
        if (layer == layers.end()) {
            std::fprintf(stderr, "the engine has no output '%s' of %u numbers; build it from this package\n",
                         output.name, output.size);
            return false;
        }
        buffers.push_back(layer->buffer);
    }
    return true;
}

double sigmoid(double x) { return 0.5 + 0.5 * std::tanh(x / 2); }

// One row of a field, activated. It is empty for a field that the task lacks.
void read(const Buffers& buffers, const Field& field, long row, std::vector<double>& values) {
    values.clear();
    if (field.runs.empty()) return;
    const Run* run = field.runs.data();
    for (; row >= run->rows; ++run) row -= run->rows;
    for (int column = 0; column < field.covered; ++column) {
        long index = run->start + row * run->row_step + column * run->column_step;
        values.push_back((OUTPUTS[run->output].at(buffers[run->output], index) - field.zero_point) * field.scale);
    }
    if (field.activation == Activation::softmax) {
        double largest = *std::max_element(values.begin(), values.end()), sum = 0;
        for (double& value : values) sum += value = std::exp(value - largest);
        for (double& value : values) value /= sum;
    }
    values.erase(values.begin(), values.begin() + field.skipped);
    values.resize(field.count);
    for (double& value : values) {
        if (field.activation == Activation::sigmoid) value = sigmoid(value);
        if (field.power != 1) value = std::pow(std::max(value, 0.0), field.power);
    }
}

struct Box {
    double low[2], high[2];  // across, down
    double angle, score;
    int label;
};

// The corners, from a box's four numbers and, in a grid, from the cell that its row stands for.
void place(Box& box, const std::vector<double>& numbers, long row) {
    const Block* block = BLOCKS.data();
    if (!BLOCKS.empty()) {
        for (; row >= block->cells[0] * block->cells[1]; ++block) row -= block->cells[0] * block->cells[1];
    }
    for (int axis = 0; axis < 2; ++axis) {
        int source = FORMAT == Format::yxyx && BLOCKS.empty() ? 1 - axis : axis;
        double a = numbers[source], b = numbers[source + 2];
        if (!BLOCKS.empty()) {
            double cell = axis ? row / block->cells[0] : row % block->cells[0], cells = block->cells[axis];
            if (FORMAT == Format::ltrb) {
                a = (cell + 0.5 - a) / cells;
                b = (cell + 0.5 + b) / cells;
            } else {
                double offset = CENTRE == Centre::sigmoid   ? sigmoid(a)
                                : CENTRE == Centre::tanh    ? std::tanh(a)
                                : CENTRE == Centre::doubled ? 2 * a - 0.5
                                                            : a;
                a = (cell + offset) / cells;
                b = SIZE == Size::sigmoid ? sigmoid(b) : (SIZE == Size::exp ? std::exp(b) : 4 * b * b) * block->unit[axis];
            }
        }
        bool is_centred = BLOCKS.empty() ? FORMAT == Format::cxcywh : FORMAT != Format::ltrb;
        box.low[axis] = is_centred ? a - b / 2 : a;
        box.high[axis] = is_centred ? a + b / 2 : FORMAT == Format::xywh ? a + b : b;
        if (box.low[axis] > box.high[axis]) std::swap(box.low[axis], box.high[axis]);
    }
}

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

std::vector<Box> candidates(const Buffers& buffers, const NvDsInferParseDetectionParams& wanted) {
    std::vector<Box> boxes;
    std::vector<double> values;
    double rows = ROWS;
    for (const Field& count : COUNTS) {
        read(buffers, count, 0, values);
        rows = std::min(rows, values[0]);
    }
    for (long row = 0; row < rows; ++row) {
        Box box = {};
        read(buffers, SCORES, row, values);
        auto best = std::max_element(values.begin(), values.end());
        box.score = *best;
        box.label = best - values.begin();
        read(buffers, OBJECTNESS, row, values);
        if (!values.empty()) box.score *= values[0];
        read(buffers, CLASSES, row, values);
        if (!values.empty()) box.label = std::lround(values[0]);
        bool is_known = box.label >= 0 && box.label < int(wanted.numClassesConfigured);
        if (!is_known || !(box.score >= wanted.perClassPreclusterThreshold[box.label])) continue;
        read(buffers, ANGLE, row, values);
        if (!values.empty()) box.angle = values[0];
        read(buffers, BOXES, row, values);
        place(box, values, row);
        if (std::isfinite(side(box, 0) + side(box, 1))) boxes.push_back(box);
    }
    std::stable_sort(boxes.begin(), boxes.end(), [](const Box& a, const Box& b) { return a.score > b.score; });
    return boxes;
}

// Greedy, within each class.
std::vector<Box> suppress(const std::vector<Box>& boxes) {
    auto overlap = ANGLE.runs.empty() ? upright_overlap : oriented_overlap;
    std::vector<Box> kept;
    for (const Box& box : boxes) {
        auto hides = [&](const Box& better) { return better.label == box.label && overlap(better, box) > NMS_IOU; };
        if (NMS_IOU >= 1 || std::none_of(kept.begin(), kept.end(), hides)) kept.push_back(box);
    }
    return kept;
}

bool are_pixels(const std::vector<Box>& boxes) {
    return UNITS == Units::pixels || (UNITS == Units::unknown && std::any_of(boxes.begin(), boxes.end(), [](const Box& box) {
        return std::max(box.high[0], box.high[1]) > LARGEST_SHARE;
    }));
}

}  // namespace

// Boxes are in the network's pixels. An oriented one becomes the upright box around it.
extern "C" bool parse_boxes(const Layers& layers, const NvDsInferNetworkInfo& network,
                            const NvDsInferParseDetectionParams& wanted,
                            std::vector<NvDsInferObjectDetectionInfo>& objects) {
    Buffers buffers;
    if (!find_buffers(layers, buffers)) return false;
    std::vector<Box> boxes = suppress(candidates(buffers, wanted));
    const double frame[2] = {double(network.width), double(network.height)};
    const double unit[2] = {are_pixels(boxes) ? 1 : frame[0], are_pixels(boxes) ? 1 : frame[1]};
    for (const Box& box : boxes) {
        double low[2], high[2], c = std::abs(std::cos(box.angle)), s = std::abs(std::sin(box.angle));
        for (int axis = 0; axis < 2; ++axis) {
            double centre = (box.low[axis] + box.high[axis]) / 2 * unit[axis];
            double half = (side(box, axis) * unit[axis] * c + side(box, 1 - axis) * unit[1 - axis] * s) / 2;
            low[axis] = std::min(std::max(centre - half, 0.0), frame[axis]);
            high[axis] = std::min(std::max(centre + half, 0.0), frame[axis]);
        }
        NvDsInferObjectDetectionInfo object = {};
        object.classId = box.label;
        object.detectionConfidence = box.score;
        object.left = low[0];
        object.top = low[1];
        object.width = high[0] - low[0];
        object.height = high[1] - low[1];
        objects.push_back(object);
    }
    return true;
}

extern "C" bool parse_class(const Layers& layers, const NvDsInferNetworkInfo&, float threshold,
                            std::vector<NvDsInferAttribute>& attributes, std::string& description) {
    Buffers buffers;
    if (!find_buffers(layers, buffers)) return false;
    std::vector<double> scores;
    read(buffers, SCORES, 0, scores);
    if (scores.size() == 1) scores = {1 - scores[0], scores[0]};
    size_t best = std::max_element(scores.begin(), scores.end()) - scores.begin();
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
CHECK_CUSTOM_CLASSIFIER_PARSE_FUNC_PROTOTYPE(parse_class);
