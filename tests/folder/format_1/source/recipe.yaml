inputs:
  x:
    shape:
    - 1
    - 3
    - 8
    - 8
precision: fp16
samples: sample.npz
source: model.onnx
targets:
  myriad:
    shaves: 4
tolerance: 0.01
