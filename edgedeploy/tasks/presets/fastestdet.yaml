summary: FastestDet
image: {color: bgr, scale: 255}
size: [352, 352]
outputs: {cells: [any, height/16, width/16]}
task:
  kind: detection
  axis: 1
  objectness: {output: cells, first: 0, power: 0.6}
  boxes: {output: cells, first: 1}
  scores: {output: cells, first: 5, power: 0.4}
  grid: {centre: tanh, size: sigmoid}
  min_score: 0.65
  nms_iou: 0.45
