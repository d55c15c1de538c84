summary: Ultra-Light-Fast-Generic-Face-Detector's faces
image: {color: rgb, mean: 127, scale: 128, antialias: false}
size: [320, 240]
outputs: {scores: [any, 2], boxes: [any, 4]}
task:
  kind: detection
  boxes: boxes
  box_units: shares
  scores: {output: scores, first: 1}
  min_score: 0.7
  nms_iou: 0.3
  labels: [face]
variants:
  - task:  # exported without its decoding
      grid:
        strides: [8, 16, 32, 64]
        priors:
          - [[10, 10], [16, 16], [24, 24]]
          - [[32, 32], [48, 48]]
          - [[64, 64], [96, 96]]
          - [[128, 128], [192, 192], [256, 256]]
        variances: [0.1, 0.2]
