summary: MediaPipe's BlazeFace, short and full range, with 6 keypoints
image: {color: rgb, mean: 127.5, scale: 127.5, resize: letterbox, antialias: false}
outputs: {regressors: [all_cells, 16], logits: [all_cells, 1]}
task:
  kind: detection
  boxes: regressors
  scores: {output: logits, activation: sigmoid}
  keypoints: {output: regressors, first: 4}  # the first two are the eyes
  keypoint_size: 2
  grid:  # it counts in pixels, so each prior is one pixel large
    size: linear
    strides: [8, 16]
    priors: &two_and_six [[[1, 1], [1, 1]], [[1, 1], [1, 1], [1, 1], [1, 1], [1, 1], [1, 1]]]
  nms_iou: 0.3
  nms_merge: true
  labels: [face]
variants:
  - task: {grid: {strides: [4], priors: [[[1, 1]]]}}  # full range
  - task: {grid: {strides: [16, 32], priors: *two_and_six}}  # for the back camera
