summary: PaddleOCR's text detectors (DB)
image: {color: bgr, mean: [123.675, 116.28, 103.53], scale: [58.395, 57.12, 57.375], antialias: false}
size: [640, 640]
outputs: {text: [1, height, width]}
task: {kind: text_regions, map: text, axis: 1, threshold: 0.3, min_score: 0.6, unclip_ratio: 1.5}
