summary: NanoDet-m, with two outputs for each grid
image:
  color: bgr
  mean: [103.53, 116.28, 123.675]
  scale: [57.375, 57.12, 58.395]
  resize: letterbox
  antialias: false
size: [320, 320]
outputs: {distances: [cells, 32], scores: [cells, any]}
task:
  kind: detection
  boxes: distances
  box_format: ltrb
  scores: scores
  grid: {strides: [8, 16, 32], bins: 8}
  min_score: 0.35
  nms_iou: 0.6
