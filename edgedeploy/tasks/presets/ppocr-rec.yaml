summary: PaddleOCR's text recognisers (CTC), with their dictionary beside the model
image: {color: bgr, mean: 127.5, scale: 127.5, resize: fit_height, fill: 128, antialias: false}
size: [320, 48]
heights: [32, 48]
outputs: {steps: [any, any]}
task: {kind: text, scores: steps}
crops: {turn_from: 1.5, fill: 128}
