summary: YuNet's faces, with 5 keypoints
image: {color: bgr, resize: letterbox, anchor: top_left, antialias: false}
size: [320, 320]
outputs: {classes: [cells, 1], objects: [cells, 1], offsets: [cells, 4], points: [cells, 10]}
task:
  kind: detection
  boxes: offsets
  scores: {output: classes, power: 0.5}
  objectness: {output: objects, power: 0.5}
  keypoints: points  # the first two are the eyes
  keypoint_size: 2
  grid: {strides: [8, 16, 32]}
  min_score: 0.6
  nms_iou: 0.3
  labels: [face]
