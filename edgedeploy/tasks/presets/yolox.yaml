summary: Megvii's YOLOX, from release 0.1.1 on
image: {color: bgr, resize: letterbox, anchor: top_left, fill: 114, antialias: false}
size: [640, 640]
outputs: {rows: [all_cells, any]}
task:
  kind: detection
  boxes: rows
  objectness: {output: rows, first: 4}
  scores: {output: rows, first: 5}
  grid: {strides: [8, 16, 32]}
  min_score: 0.3
  nms_iou: 0.45
variants:
  - task: {grid: {strides: [8, 16, 32, 64]}}
  - {strides: [8, 16, 32], task: {grid: null, box_format: cxcywh, box_units: pixels}}  # with decode_in_inference
