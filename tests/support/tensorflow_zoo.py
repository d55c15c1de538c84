"""`python -m tests.support.tensorflow_zoo FOLDER` saves models in every TensorFlow format, with their eager results.

It runs in a process of its own, so that no test process imports TensorFlow.
"""

import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

from tests.support.tensorflow_ops import PORTABLE, TENSORFLOW_ONLY, real

OWN_LAYER = """
from tensorflow import keras

class Gain(keras.layers.Layer):
    def __init__(self, factor, **kwargs):
        super().__init__(**kwargs)
        self.factor = factor

    def build(self, shape):
        self.gain = self.add_weight(name="gain", shape=shape[-1:], initializer="random_normal")

    def call(self, x):
        return x * self.gain * self.factor

    def get_config(self):
        return {**super().get_config(), "factor": self.factor}
"""


def save_sample(path, inputs, outputs):
    arrays = {f"in:{name}": array for name, array in inputs.items()}
    np.savez(path, **arrays, **{f"out:{name}": np.asarray(array) for name, array in outputs.items()})


def traced(function, arrays, *, open_shapes):
    """With `open_shapes`, only the last axis has a size."""
    named = tf.function(lambda *x: {f"y{i}": y for i, y in enumerate(tf.nest.flatten(function(*x)))}, autograph=False)
    shapes = [[None] * (x.ndim - 1) + list(x.shape[-1:]) if open_shapes else x.shape for x in arrays]
    specs = [tf.TensorSpec(shape, x.dtype, f"x{i}") for i, (shape, x) in enumerate(zip(shapes, arrays, strict=True))]
    return named.get_concrete_function(*specs)


def save_functions(folder, functions, portable):
    module, signatures = tf.Module(), {}
    for name, (function, *arrays) in functions.items():
        signatures[name] = traced(function, arrays, open_shapes=False)
        signatures[f"{name}_open"] = traced(function, arrays, open_shapes=True)
        results = signatures[name](*map(tf.constant, arrays))
        save_sample(folder / name, {f"x{index}": array for index, array in enumerate(arrays)}, results)
    tf.saved_model.save(module, str(folder / "functions"), signatures)
    converter = tf.lite.TFLiteConverter.from_saved_model(str(folder / "functions"), signature_keys=list(portable))
    (folder / "functions.tflite").write_bytes(converter.convert())


def save_keras(folder):
    import keras
    import tf_keras

    x, state = real(2, 5, 3), real(2, 4)
    for generation, api in (("keras3", keras), ("keras2", tf_keras)):
        api.utils.set_random_seed(0)
        layers = api.layers
        steps, extra = api.Input((5, 3), name="steps"), api.Input((4,), name="extra")
        y = layers.LayerNormalization(name="norm")(layers.Conv1D(4, 3, padding="same", name="conv")(steps))
        y = layers.LSTM(4, recurrent_activation="hard_sigmoid", name="lstm")(layers.Dropout(0.5)(y))
        model = api.Model([steps, extra], layers.Dense(2, name="score")(y * 2 + extra))
        inner = api.Model(steps, model.get_layer("conv").output)
        save_sample(folder / generation, {"steps": x, "extra": state}, {"score": model([x, state]), "conv": inner(x)})
        for suffix in ("h5", "keras"):
            if (generation, suffix) != ("keras3", "h5"):  # Keras 3 cannot load its own .h5 of such arithmetic
                model.save(folder / f"{generation}.{suffix}")
    model.save_weights(folder / "weights.h5")

    sequence = keras.Sequential([keras.Input((3,), name="x"), keras.layers.Lambda(lambda x: x * 3, name="triple")])
    sequence.save(folder / "lambda.keras")
    sequence.save(folder / "lambda.h5")

    ids = np.int32([[1, 700, 3]])
    trained = tf_keras.Sequential(
        [
            tf_keras.layers.Embedding(800, 4, input_length=3, name="table"),
            tf_keras.layers.Flatten(),
            tf_keras.layers.Dense(1, name="score"),
        ]
    )
    trained.compile("adam", "mse")
    trained.optimizer.build(trained.trainable_variables)
    trained.save(folder / "keras2_saved")
    save_sample(folder / "keras2_saved", {"table_input": ids.astype("float32")}, {"score": trained(ids)})

    recurrent = tf_keras.Sequential(
        [tf_keras.Input((5, 3), 2, "steps"), tf_keras.layers.LSTM(4, return_sequences=True)]
    )
    signature = tf.function(lambda steps: {"y": recurrent(steps)}).get_concrete_function(tf.TensorSpec((2, 5, 3)))
    converter = tf.lite.TFLiteConverter.from_concrete_functions([signature], recurrent)
    (folder / "lstm.tflite").write_bytes(converter.convert())
    save_sample(folder / "lstm", {"steps": x}, {"y": recurrent(x)})


def save_recurrent(folder):
    """Every kind of recurrent layer, with an open batch."""
    import keras
    import tf_keras

    x = real(2, 3, 4)
    for generation, api in (("recurrent3", keras), ("recurrent2", tf_keras)):
        layers, steps = api.layers, api.Input((3, 4), name="steps")
        y = layers.ConvLSTM1D(2, 1, return_sequences=True)(layers.Reshape((3, 2, 2))(steps))
        y = layers.Bidirectional(layers.GRU(3, return_sequences=True))(layers.Reshape((3, 4))(y))
        model = api.Model(steps, layers.SimpleRNN(2, name="y")(layers.LSTM(3, return_sequences=True)(y)))
        model.save(folder / f"{generation}.{'keras' if api is keras else 'h5'}")
        save_sample(folder / generation, {"steps": x}, {"y": model(x)})
    module = tf.Module()
    module.weights = model.weights
    call = tf.function(lambda steps: {"y": model(steps)}, autograph=False)
    tf.saved_model.save(module, str(folder / "recurrent2"), call.get_concrete_function(tf.TensorSpec((None, 3, 4))))
    fixed = api.Input((3, 4), batch_size=2, name="steps")  # TFLite's converter needs that, and has no ConvLSTM
    y = layers.LSTM(3, return_sequences=True)(layers.Bidirectional(layers.GRU(3, return_sequences=True))(fixed))
    lite = api.Model(fixed, layers.SimpleRNN(2, name="y")(y))
    (folder / "recurrent_lite.tflite").write_bytes(tf.lite.TFLiteConverter.from_keras_model(lite).convert())
    save_sample(folder / "recurrent_lite", {"steps": x}, {"y": lite(x)})


def save_quantised(folder):
    """The calibration data is a quarter of the sample's size, so the result is clamped."""
    kernel, x = real(3, 3, 3, 4), real(1, 6, 6, 3)
    signature = traced(lambda x: tf.nn.relu6(tf.nn.conv2d(x, kernel, 1, "SAME")) + 1, [x], open_shapes=False)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([signature], tf.Module())
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: [[x / 4]]
    (folder / "quantised.tflite").write_bytes(converter.convert())
    save_sample(folder / "quantised", {"x0": x}, signature(tf.constant(x)))


def save_tensorflow1(folder):
    v1, x = tf.compat.v1, real(2, 40)
    v1.disable_control_flow_v2()
    with tf.Graph().as_default() as graph, v1.Session() as session:
        given = v1.placeholder(tf.float32, name="x")
        gain = v1.placeholder(tf.float32, [], name="gain")
        training = v1.placeholder_with_default(False, [], name="training")
        weights = v1.get_variable("weights", initializer=real(40, 30), use_resource=False)
        hidden = tf.matmul(given, weights, name="hidden") * gain
        hidden = tf.cond(training, lambda: tf.nn.dropout(hidden, 0.5), lambda: hidden)

        def row(values):
            doubled = tf.while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, y + values), (0, values))[1]
            sign = tf.cond(tf.shape(values)[0] > 1, lambda: 1.0, lambda: -1.0)
            return tf.cond(values[0] > 0, lambda: tf.tanh(doubled), lambda: doubled * sign)

        rows = tf.map_fn(row, hidden)
        rows = tf.cond(tf.size(rows) > 0, lambda: tf.reshape(rows, tf.shape(rows)), lambda: tf.zeros([0, 30]))
        y = tf.reshape(rows, [tf.shape(rows)[0], 30], name="y")
        session.run(v1.global_variables_initializer())
        results = session.run({"y": y, "hidden": "hidden:0"}, {given: x, gain: 0.5})
        save_sample(folder / "tensorflow1", {"x": x, "gain": np.float32(0.5)}, results)
        (folder / "unfrozen.pb").write_bytes(graph.as_graph_def().SerializeToString())
        frozen = v1.graph_util.convert_variables_to_constants(session, graph.as_graph_def(), ["y"])
        (folder / "frozen.pb").write_bytes(frozen.SerializeToString())
        v1.saved_model.simple_save(session, str(folder / "tensorflow1"), {"x": given, "gain": gain}, {"y": y})
    v1.enable_control_flow_v2()


def save_own_layers(folder):
    import keras
    import tf_keras

    (folder / "layers.py").write_text(OWN_LAYER)
    x = real(2, 4, 4, 3) * 50
    for generation, api, suffix in (("own3", keras, "keras"), ("own2", tf_keras, "h5")):
        scope = {"keras": api}
        exec(OWN_LAYER.replace("from tensorflow import keras", ""), scope)
        given = api.Input((4, 4, 3), name="x")
        model = api.Model(given, scope["Gain"](factor=3.0, name="y")(given))
        model.save(folder / f"{generation}.{suffix}")
        save_sample(folder / generation, {"x": x}, {"y": model(x)})
    for generation, api in (("prepared3", keras), ("prepared2", tf_keras)):
        given = api.Input((4, 4, 3), name="x")
        y = api.applications.mobilenet_v2.preprocess_input(given) + api.applications.resnet50.preprocess_input(given)
        model = api.Model(given, api.layers.Conv2D(2, 1, name="y")(y))
        model.save(folder / f"{generation}.h5")
        save_sample(folder / generation, {"x": x}, {"y": model(x)})


def save_streaming(folder):
    """Its variable starts at 1, 2, 3."""
    module = tf.Module()
    module.memory = tf.Variable([[1.0, 2.0, 3.0]], name="memory")
    step = tf.function(lambda x: {"y": tf.tanh(module.memory.assign(module.memory * 0.5 + x))})
    signature = step.get_concrete_function(tf.TensorSpec((1, 3)))
    tf.saved_model.save(module, str(folder / "streaming"), signature)
    converter = tf.lite.TFLiteConverter.from_saved_model(str(folder / "streaming"))
    (folder / "streaming.tflite").write_bytes(converter.convert())


def save_refused(folder):
    module = tf.Module()
    module.total = tf.Variable(0.0)
    functions = {
        "stateful": lambda x: module.total.assign_add(tf.reduce_sum(x)),
        "random": lambda x: x + tf.random.uniform([2, 2]),
        "inverse": lambda x: tf.linalg.inv(x, name="invert"),
        "writes": lambda x: (tf.io.write_file(str(folder / "written"), "text"), x * 2)[1],
    }
    signatures = {name: traced(function, [real(2, 2)], open_shapes=False) for name, function in functions.items()}
    tf.saved_model.save(module, str(folder / "refused"), signatures)


if __name__ == "__main__":
    root = Path(sys.argv[1])
    save_functions(root, PORTABLE | TENSORFLOW_ONLY, PORTABLE)
    for save in (
        save_keras,
        save_recurrent,
        save_own_layers,
        save_streaming,
        save_quantised,
        save_refused,
        save_tensorflow1,
    ):
        save(root)
