summary: Open Model Zoo's detectors that end in DetectionOutput
image: {color: bgr, antialias: false}
outputs: {rows: [1, any, 7]}
task:
  kind: detection
  image: {output: rows, first: 0}
  classes: {output: rows, first: 1}
  scores: {output: rows, first: 2}
  boxes: {output: rows, first: 3}
  box_units: shares
  nms_iou: 1
