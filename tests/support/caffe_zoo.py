"""Writes a small SSD of Caffe's, under Model Optimizer's Python, which has its schema: `python caffe_zoo.py FOLDER`."""

import sys

import numpy as np
from google.protobuf import text_format
from openvino.tools.mo.front.caffe.proto import caffe_pb2

NETWORK = """
name: "ssd" input: "data" input_shape { dim: 1 dim: 3 dim: 32 dim: 32 }
layer { name: "conv" type: "Convolution" bottom: "data" top: "conv"
  convolution_param { num_output: 8 kernel_size: 8 stride: 8 } }
layer { name: "relu" type: "ReLU" bottom: "conv" top: "conv" }
layer { name: "loc" type: "Convolution" bottom: "conv" top: "loc" convolution_param { num_output: 4 kernel_size: 1 } }
layer { name: "conf" type: "Convolution" bottom: "conv" top: "conf" convolution_param { num_output: 3 kernel_size: 1 } }
layer { name: "loc_p" type: "Permute" bottom: "loc" top: "loc_p"
  permute_param { order: 0 order: 2 order: 3 order: 1 } }
layer { name: "conf_p" type: "Permute" bottom: "conf" top: "conf_p"
  permute_param { order: 0 order: 2 order: 3 order: 1 } }
layer { name: "loc_f" type: "Flatten" bottom: "loc_p" top: "loc_f" }
layer { name: "conf_r" type: "Reshape" bottom: "conf_p" top: "conf_r"
  reshape_param { shape { dim: 0 dim: -1 dim: 3 } } }
layer { name: "conf_s" type: "Softmax" bottom: "conf_r" top: "conf_s" softmax_param { axis: 2 } }
layer { name: "conf_f" type: "Flatten" bottom: "conf_s" top: "conf_f" }
layer { name: "priors" type: "PriorBox" bottom: "conv" bottom: "data" top: "priors"
  prior_box_param { min_size: 10 variance: 0.1 variance: 0.1 variance: 0.2 variance: 0.2 offset: 0.5 } }
layer { name: "detection_out" type: "DetectionOutput"
  bottom: "loc_f" bottom: "conf_f" bottom: "priors" top: "detection_out"
  detection_output_param { num_classes: 3 share_location: true background_label_id: 0 code_type: CENTER_SIZE
    nms_param { nms_threshold: 0.45 top_k: 100 } keep_top_k: 20 confidence_threshold: 0.5 } }
"""
SHAPES = {"conv": (8, 3, 8, 8), "loc": (4, 8, 1, 1), "conf": (3, 8, 1, 1)}

random, network = np.random.default_rng(0), text_format.Parse(NETWORK, caffe_pb2.NetParameter())
for layer in network.layer:
    for shape in (SHAPES[layer.name], SHAPES[layer.name][:1]) if layer.name in SHAPES else ():
        blob = layer.blobs.add(data=random.standard_normal(np.prod(shape)) * (0.1 if layer.name == "conv" else 0.7))
        blob.shape.dim.extend(shape)
with open(f"{sys.argv[1]}/deploy.prototxt", "w") as text, open(f"{sys.argv[1]}/ssd.caffemodel", "wb") as weights:
    text.write(NETWORK)
    weights.write(network.SerializeToString())
