summary: MediaPipe's selfie segmentation
image: {color: rgb, scale: 255, antialias: false}
size: [256, 256]
heights: [144, 256]
outputs: {person: [height, width, 1]}
task: {kind: segmentation, mask: person, axis: 3, labels: [background, person]}
variants:
  - {outputs: {person: [1, height, width]}, task: {axis: 1}}
