source: model.h5
opset: 9 # the newest that model.onnx may use
samples: sample.npz
