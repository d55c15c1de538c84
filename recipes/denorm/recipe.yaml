source: saved_model
samples: sample.npz
