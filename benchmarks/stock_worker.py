"""What Intel's compile_tool does, which no wheel ships: `python stock_worker.py IR.xml OUT.blob`, for 6 shaves."""

import sys

from openvino import preprocess, runtime


def compile_tool(xml, blob):
    core = runtime.Core()
    network = core.read_model(xml)
    steps = preprocess.PrePostProcessor(network)
    for port in (*map(steps.input, range(len(network.inputs))), *map(steps.output, range(len(network.outputs)))):
        port.tensor().set_element_type(runtime.Type.f16)
    settings = {"NUMBER_OF_SHAVES": "6", "NUMBER_OF_CMX_SLICES": "6", "THROUGHPUT_STREAMS": "1", "ENABLE_MX_BOOT": "NO"}
    compiled = core.compile_model(steps.build(), "MYRIAD", {"MYRIAD_" + key: value for key, value in settings.items()})
    with open(blob, "wb") as file:
        file.write(compiled.export_model())


compile_tool(*sys.argv[1:])
