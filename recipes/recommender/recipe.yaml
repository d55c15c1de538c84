source: model.onnx
batch: {min: 1, opt: 1600, max: 8000}  # becomes a TensorRT optimisation profile
samples: samples.npz
targets:
  myriad: {batch: 8}  # a blob has one fixed shape
