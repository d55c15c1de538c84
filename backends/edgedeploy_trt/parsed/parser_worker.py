"""Parses an ONNX file with TensorRT, and writes its layers down as plain data."""

import importlib
from typing import Any, BinaryIO, Dict

import numpy as np

_WINDOW = "stride_nd pre_padding post_padding padding_mode"
_CONVOLUTION = f"kernel bias kernel_size_nd num_output_maps num_groups dilation_nd {_WINDOW}"
# A type of layer -> its interface, and the attributes that decide its result. An older TensorRT lacks some.
_INTERFACES = {
    "ACTIVATION": "IActivationLayer type alpha beta",
    "CONCATENATION": "IConcatenationLayer axis",
    "CONSTANT": "IConstantLayer shape weights",
    "CONVOLUTION": f"IConvolutionLayer {_CONVOLUTION}",
    "CUMULATIVE": "ICumulativeLayer exclusive reverse",
    "DECONVOLUTION": f"IDeconvolutionLayer {_CONVOLUTION}",
    "DEQUANTIZE": "IDequantizeLayer axis",
    "EINSUM": "IEinsumLayer equation",
    "ELEMENTWISE": "IElementWiseLayer op",
    "FILL": "IFillLayer operation shape alpha beta",
    "GATHER": "IGatherLayer axis mode num_elementwise_dims",
    "GRID_SAMPLE": "IGridSampleLayer align_corners interpolation_mode sample_mode",
    "ITERATOR": "IIteratorLayer loop axis reverse",
    "LOOP_OUTPUT": "ILoopOutputLayer loop axis kind",
    "LRN": "ILRNLayer alpha beta k window_size",
    "MATRIX_MULTIPLY": "IMatrixMultiplyLayer op0 op1",
    "NMS": "INMSLayer bounding_box_format topk_box_limit",
    "NORMALIZATION": "INormalizationLayer axes epsilon num_groups",
    "ONE_HOT": "IOneHotLayer axis",
    "PADDING": "IPaddingLayer pre_padding_nd post_padding_nd",
    "POOLING": f"IPoolingLayer type window_size_nd average_count_excludes_padding {_WINDOW}",
    "QUANTIZE": "IQuantizeLayer axis",
    "RECURRENCE": "IRecurrenceLayer loop",
    "REDUCE": "IReduceLayer op axes keep_dims",
    "RESIZE": "IResizeLayer shape scales resize_mode coordinate_transformation nearest_rounding "
    "selector_for_single_pixel cubic_coeff exclude_outside",
    "SCALE": "IScaleLayer mode channel_axis scale shift power",
    "SCATTER": "IScatterLayer axis mode",
    "SHUFFLE": "IShuffleLayer first_transpose reshape_dims second_transpose zero_is_placeholder",
    "SLICE": "ISliceLayer start shape stride mode axes",
    "SOFTMAX": "ISoftMaxLayer axes",
    "TOPK": "ITopKLayer op k axes",
    "TRIP_LIMIT": "ITripLimitLayer loop kind",
    "UNARY": "IUnaryLayer op",
}
_HIGHEST_RANK = 8
_ALIGNMENT = 64

_builders: Dict[str, Any] = {}


def _plain(value: Any, weights: BinaryIO) -> Any:
    """An array goes into the file of weights, an enumeration or a loop becomes its name, and sizes become a list."""
    if hasattr(value, "numpy"):
        value = value.numpy() if value.size else None
    if isinstance(value, np.ndarray):
        offset = weights.seek(weights.tell() + -weights.tell() % _ALIGNMENT)
        weights.write(np.ascontiguousarray(value).data)
        return {"dtype": value.dtype.name, "count": value.size, "offset": offset} if value.size else None
    if value is None or isinstance(value, (bool, int, float, str, list)):
        return value
    if hasattr(value, "name"):
        return value.name
    if type(value).__name__ == "Permutation":
        return [value[index] for index in range(_HIGHEST_RANK)]
    count = value.__len__()  # sizes that were never set have a negative length
    return [value[index] for index in range(count)] if 0 <= count <= _HIGHEST_RANK else None


def _layer(trt: Any, layer: Any, weights: BinaryIO) -> Dict[str, Any]:
    kind = layer.type.name
    inputs = [layer.get_input(index) for index in range(layer.num_inputs)]
    outputs = [layer.get_output(index) for index in range(layer.num_outputs)]
    interface, *names = _INTERFACES.get(kind, "ILayer").split()
    layer.__class__ = getattr(trt, interface)  # Python is handed every layer as a plain ILayer
    attributes = {}
    for name in names:
        try:
            attributes[name] = _plain(getattr(layer, name, None), weights)
        except RuntimeError:  # an input holds it instead
            attributes[name] = None
    return {
        "kind": kind,
        "name": layer.name,
        "inputs": [each and each.name for each in inputs],
        "outputs": [each.name for each in outputs],
        "types": [each.dtype.name for each in outputs],
        "attributes": attributes,
    }


def preload(module: str) -> None:
    if module not in _builders:
        trt = importlib.import_module(module)
        logger = trt.Logger(trt.Logger.INTERNAL_ERROR)
        _builders[module] = trt, logger, trt.Builder(logger)


def parse(module: str, onnx: str, weights: str) -> Dict[str, Any]:
    preload(module)
    trt, logger, builder = _builders[module]
    flags = trt.NetworkDefinitionCreationFlag
    typed = module != "tensorrt" or int(trt.__version__.split(".")[0]) >= 10
    network = builder.create_network(1 << int(flags.STRONGLY_TYPED if typed else flags.EXPLICIT_BATCH))
    parser = trt.OnnxParser(network, logger)
    if not parser.parse_from_file(onnx):
        raise ValueError("\n".join(str(parser.get_error(index)) for index in range(parser.num_errors)))
    with open(weights, "wb") as file:
        layers = [_layer(trt, network.get_layer(index), file) for index in range(network.num_layers)]
        file.write(bytes(1))  # so that the file can be mapped even if there are no weights
    return {"version": trt.__version__, "layers": layers}
