summary: PaddleDetection's PicoDet, exported without its post-processing
image:
  color: rgb
  mean: [123.675, 116.28, 103.53]
  scale: [58.395, 57.12, 57.375]
  antialias: false
size: [320, 320]
outputs: {distances: [cells, 32], scores: [cells, any]}
task:
  kind: detection
  boxes: distances
  box_format: ltrb
  scores: scores
  grid: {strides: [8, 16, 32, 64], bins: 8}
  min_score: 0.4
  nms_iou: 0.6
