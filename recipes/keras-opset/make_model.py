"""Writes model.h5, with seeded random weights, and sample.npz: `python make_model.py [FOLDER]`."""

import os
import sys
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import keras
import numpy as np
from keras import layers

keras.utils.set_random_seed(0)
image = keras.Input((32, 32, 3), name="image")
x = layers.ZeroPadding2D(((0, 1), (0, 1)))(image)
x = layers.Conv2D(8, 3, strides=2)(x)
x = layers.ReLU(max_value=6)(layers.BatchNormalization()(x))
x = layers.Conv2D(4, 1)(layers.UpSampling2D(2)(x))
model = keras.Model(image, layers.Softmax(name="classes")(x))

folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent
folder.mkdir(parents=True, exist_ok=True)
model.save(folder / "model.h5")
np.savez(folder / "sample.npz", image=np.random.default_rng(0).random((1, 32, 32, 3), "float32"))
