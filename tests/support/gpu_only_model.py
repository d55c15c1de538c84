"""`python gpu_only_model.py FOLDER` writes stretch.so, and saved_model/, which calls its op twice."""

import subprocess
import sys
from pathlib import Path

import tensorflow as tf

folder = Path(sys.argv[1])
flags = [*tf.sysconfig.get_compile_flags(), *tf.sysconfig.get_link_flags()]
source = Path(__file__).with_name("gpu_only_op.cc")
subprocess.run(["c++", "-shared", "-fPIC", source, "-o", folder / "stretch.so", *flags], check=True)
ops = tf.load_op_library(str(folder / "stretch.so"))
module = tf.Module()
module.bias = tf.Variable(1.0)


@tf.function(input_signature=[tf.TensorSpec([1, 3], name="x")])
def call(x):
    return {"y": ops.stretch(ops.stretch(x + module.bias, times=2) + module.bias, times=3, gain=4.0)}


tf.saved_model.save(module, str(folder / "saved_model"), call)
