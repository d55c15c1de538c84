"""Writes a small SSD with seeded random weights, laid out as the TensorFlow Object Detection API exports one.

python make_model.py [FOLDER]
"""

import os
import sys
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import numpy as np
import tensorflow as tf

SIZE = 128  # what the network sees; the input may have any size
STRIDE = 8
SHAPES = [(0.2, 0.2), (0.2, 0.4), (0.4, 0.2)]  # the anchors' heights and widths
MOST = 20  # detections, of a class and in all


def anchors():
    centres = (np.arange(SIZE // STRIDE) + 0.5) * STRIDE / SIZE
    return np.array([(y, x, *shape) for y in centres for x in centres for shape in SHAPES], "float32")


def with_length(rows, length):
    """Clips or pads the first axis."""
    kept = tf.where(tf.shape(rows)[0] > length, length, -1)
    rest = rows.shape.rank - 1
    rows = tf.slice(rows, [0] * (rest + 1), [kept, *[-1] * rest])
    return tf.pad(rows, [[0, length - tf.shape(rows)[0]], *[[0, 0]] * rest])


class Detector(tf.Module):
    def __init__(self, classes=3, threshold=0.3):
        super().__init__()
        self.classes, self.threshold = classes, threshold
        random = np.random.default_rng(0)

        def weights(inputs, outputs, gain):
            return tf.Variable(random.normal(0, gain / np.sqrt(9 * inputs), (3, 3, inputs, outputs)).astype("float32"))

        self.backbone = [weights(3, 8, 1.4), weights(8, 16, 1.4), weights(16, 16, 1.4)]
        self.box_head = weights(16, len(SHAPES) * 4, 1.0)
        self.class_head = weights(16, len(SHAPES) * (classes + 1), 2.5)

    def suppress(self, boxes, scores):
        """NMS for each class of one image, then sorting, clipping and pruning."""
        found = []
        for label in range(self.classes):
            index, best = tf.image.non_max_suppression_with_scores(boxes, scores[:, label], MOST, 0.6, self.threshold)
            count = tf.shape(index)[0]
            index = tf.concat([index, tf.zeros(MOST - count, tf.int32)], 0)
            best = tf.concat([best, tf.zeros(MOST - count)], 0)
            best = tf.where(tf.range(MOST) < count, best, -1.0)
            found.append((tf.gather(boxes, index), best, tf.zeros_like(best) + label))
        boxes, scores, labels = (tf.concat(field, 0) for field in zip(*found, strict=True))
        tf.debugging.assert_equal(tf.shape(boxes)[0], tf.size(scores))

        order = tf.math.top_k(scores, tf.size(scores)).indices
        boxes = tf.clip_by_value(tf.gather(boxes, order), 0.0, 1.0)
        area = (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])
        visible = tf.cast(tf.reshape(tf.where(area > 0), [-1]), tf.int32)
        boxes, order = tf.gather(boxes, visible), tf.gather(order, visible)
        scores, labels = tf.gather(scores, order), tf.gather(labels, order)

        count = tf.cast(tf.math.count_nonzero(scores >= 0), tf.int32)
        most = tf.minimum(MOST, tf.shape(boxes)[0])
        count = tf.where(most > count, count, most)
        fields = (tf.gather(tf.gather(field, tf.range(most)), tf.range(count)) for field in (boxes, scores, labels))
        return (*(with_length(field, MOST) for field in fields), count)

    @tf.function(input_signature=[tf.TensorSpec([1, None, None, 3], tf.uint8, name="input_tensor")])
    def __call__(self, images):
        tf.debugging.assert_positive(tf.shape(images)[1:3])
        features = tf.map_fn(lambda image: tf.image.resize(image, (SIZE, SIZE)), tf.cast(images, tf.float32))
        features = features / 127.5 - 1
        for kernel in self.backbone:
            features = tf.nn.relu6(tf.nn.conv2d(features, kernel, 2, "SAME"))
        offsets = tf.reshape(tf.nn.conv2d(features, self.box_head, 1, "SAME"), [1, -1, 4]) / [10.0, 10.0, 5.0, 5.0]
        logits = tf.reshape(tf.nn.conv2d(features, self.class_head, 1, "SAME"), [1, -1, self.classes + 1])

        priors = anchors()
        centres = offsets[..., :2] * priors[:, 2:] + priors[:, :2]
        halves = tf.exp(offsets[..., 2:]) * priors[:, 2:] / 2
        boxes, scores, labels, count = tf.map_fn(
            lambda image: self.suppress(*image),
            (tf.concat([centres - halves, centres + halves], -1), tf.sigmoid(logits[..., 1:] - 2.0)),
            fn_output_signature=(tf.float32, tf.float32, tf.float32, tf.int32),
        )
        return {
            "detection_boxes": boxes,
            "detection_scores": scores,
            "detection_classes": labels + 1,
            "num_detections": tf.cast(count, tf.float32),
        }


def picture(seed, height=240, width=320):
    """Coloured rectangles on grey."""
    random = np.random.default_rng(seed)
    image = random.integers(112, 144, (1, height, width, 3), dtype="uint8")
    for _ in range(6):
        top, left = random.integers(0, height - 40), random.integers(0, width - 40)
        image[0, top : top + random.integers(20, 60), left : left + random.integers(20, 60)] = random.integers(
            0, 256, 3
        )
    return image


def main(folder, **options):
    detector = Detector(**options)
    tf.saved_model.save(detector, str(folder / "saved_model"), signatures=detector.__call__)
    (folder / "samples").mkdir(exist_ok=True)
    for seed in range(3):
        np.savez(folder / "samples" / f"{seed}.npz", input_tensor=picture(seed))


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent)
