source: saved_model
inputs:
  input_tensor:
    shape: [1, 240, 320, 3]   # the export leaves height and width open, and resizes inside
samples: samples/
nms:
  mode: auto                  # or native, plugin, tensor, host
