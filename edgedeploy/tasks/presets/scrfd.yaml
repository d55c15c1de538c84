summary: InsightFace's SCRFD faces, with 5 keypoints or none
image: {color: rgb, mean: 127.5, scale: 128, resize: letterbox, anchor: top_left, antialias: false}
size: [640, 640]
outputs: {scores: [cells, 1], distances: [cells, 4], points: [cells, 10]}
task:
  kind: detection
  boxes: distances
  box_format: ltrb
  scores: scores
  keypoints: points  # the first two are the eyes
  keypoint_size: 2
  grid:  # each cell has two boxes, which count in strides
    origin: corner
    strides: [8, 16, 32]
    priors: [[[8, 8], [8, 8]], [[16, 16], [16, 16]], [[32, 32], [32, 32]]]
  nms_iou: 0.4
  labels: [face]
variants:
  - {outputs: {points: null}, task: {keypoints: null}}
  - task: {grid: &five {strides: [8, 16, 32, 64, 128], priors: null}}
  - {outputs: {points: null}, task: {keypoints: null, grid: *five}}
