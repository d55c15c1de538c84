#!/usr/bin/env python3
"""Builds model.engine from the model.onnx and engine.json beside this script, on the machine that will run it.

It needs only what JetPack has: Python 3.6, TensorRT 7.1 or newer (or TensorRT-RTX), and nvcc if there are plugins.
"""

import argparse
import os
import platform
import re
import shutil
import subprocess
import sys
from typing import TYPE_CHECKING, Any, Dict, List, Optional

HERE = os.path.dirname(os.path.abspath(__file__))
if TYPE_CHECKING:
    import tensorrt
if TYPE_CHECKING or __package__:
    from edgedeploy_trt.scripts import nvidia_stack as stack
else:
    sys.dont_write_bytecode = True
    sys.path.insert(0, HERE)
    import nvidia_stack as stack

OLD_WORKSPACE_MB = 1024  # before memory pools the default is none at all, which rules out most fast kernels
_builders: Dict[str, "tensorrt.Builder"] = {}


def find_nvcc() -> Optional[str]:
    # A shell started by SSH rarely has CUDA on its PATH.
    homes = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"]
    places = [os.path.join(home, "bin") for home in homes if home]
    return shutil.which("nvcc", path=os.pathsep.join([*places, os.environ.get("PATH", "")]))


def find_headers(include: Optional[str] = None) -> Optional[str]:
    """The folder that holds NvInfer.h. One that the user names is the only one tried."""
    chosen = include or os.environ.get("TENSORRT_INCLUDE")
    standard = [f"/usr/include/{platform.machine()}-linux-gnu", "/usr/include", "/usr/local/include"]
    standard += ["/usr/local/tensorrt/include", "/usr/local/TensorRT/include", "/opt/tensorrt/include"]
    places = [chosen] if chosen else standard
    return next((place for place in places if os.path.isfile(os.path.join(place, "NvInfer.h"))), None)


def header_major(headers: str) -> int:
    with open(os.path.join(headers, "NvInferVersion.h"), encoding="utf-8") as file:
        found = re.search(r"#define\s+(?:NV_TENSORRT_MAJOR|TRT_MAJOR_ENTERPRISE)\s+(\d+)", file.read())
    return int(found.group(1)) if found else 0


def _loaded_libnvinfer() -> List[str]:
    """The very library that Python has loaded: pip's TensorRT has no libnvinfer.so for the linker to find."""
    with open("/proc/self/maps", encoding="utf-8", errors="replace") as file:
        return re.findall(r"(/.*/libnvinfer\.so[.\d]*)$", file.read(), re.MULTILINE)[:1]


def compile_plugins(folder: str, sources: List[str], major: int, sm: int, include: Optional[str] = None) -> None:
    nvcc, headers = find_nvcc(), find_headers(include)
    if nvcc is None:
        raise stack.Missing("the plugins need nvcc; install the CUDA toolkit, or set CUDA_HOME")
    if headers is None:
        raise stack.Missing("the plugins need NvInfer.h; install libnvinfer-dev, or set TENSORRT_INCLUDE to its folder")
    if header_major(headers) != major:
        raise stack.Missing(f"{headers} has the headers of TensorRT {header_major(headers)}, not {major}")
    stack.say(f"compiling {len(sources)} plugin source(s) for SM {sm}")
    # nvcc hands its arguments to a shell, so it sees only relative names of our own choosing.
    links = {".tensorrt-include": os.path.abspath(headers)}
    for path in _loaded_libnvinfer():
        links[".libnvinfer.so"] = path
    command = [nvcc, "-shared", "-O3", "-std=c++17" if major >= 10 else "-std=c++14", "-Xcompiler", "-fPIC"]
    command += ["-gencode", f"arch=compute_{sm},code=sm_{sm}", "-Iplugins", "-isystem", ".tensorrt-include", *sources]
    command += ["-o", stack.PLUGIN_LIBRARY] + (["-Xlinker", ".libnvinfer.so"] if ".libnvinfer.so" in links else [])
    try:
        for name, path in links.items():
            if os.path.lexists(os.path.join(folder, name)):
                os.remove(os.path.join(folder, name))
            os.symlink(path, os.path.join(folder, name))
        done = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    finally:
        for name in links:
            if os.path.lexists(os.path.join(folder, name)):
                os.remove(os.path.join(folder, name))
    if done.returncode:
        output = done.stdout.decode(errors="replace")
        stack.say(output)
        causes = [line for line in output.splitlines() if re.search(r"error|fatal", line)]
        raise stack.Failure(f"nvcc could not compile the plugins: {(causes or [output])[0].strip()}")


def _parse(trt: Any, builder: "tensorrt.Builder", folder: str, typed: bool) -> Any:
    # The flags' bits move between versions, so they are looked up by name.
    kinds = trt.NetworkDefinitionCreationFlag
    old = trt.__name__ == stack.CLASSIC and stack.version_of(trt.__version__) < (10, 0)
    flags = [kinds.EXPLICIT_BATCH] if old else [kinds.STRONGLY_TYPED] if typed else []
    network = builder.create_network(sum(1 << int(flag) for flag in flags))
    parser: tensorrt.OnnxParser = trt.OnnxParser(network, stack.logger(trt))
    path = os.path.join(folder, "model.onnx")
    if hasattr(parser, "parse_from_file"):
        parsed = parser.parse_from_file(path)
    else:
        with open(path, "rb") as file:
            parsed = parser.parse(file.read())
    if not parsed:
        found = [parser.get_error(index) for index in range(parser.num_errors)]
        raise stack.Failure("\n".join([str(error) for error in found] + stack.errors) or "the parser refused the graph")
    return network, parser  # the parser owns the weights, and must outlive the build


def _pin_to_fp32(trt: Any, network: "tensorrt.INetworkDefinition", nodes: Dict[str, Dict[str, List[str]]]) -> None:
    """A node becomes several layers, mostly unnamed: those between its input and output tensors."""
    layers = [network.get_layer(index) for index in range(network.num_layers)]
    makers = {layer.get_output(index).name: layer for layer in layers for index in range(layer.num_outputs)}
    by_name = {layer.name: layer for layer in layers}
    for name, tensors in nodes.items():
        pending = [makers[tensor] for tensor in tensors["outputs"] if tensor in makers]
        pending += [by_name[name]] if name in by_name else []
        if not pending:
            raise stack.Failure(f"{name} must stay in FP32, but TensorRT made no layer that can be traced to it")
        seen = set(tensors["inputs"])
        while pending:
            layer = pending.pop()
            floats = [index for index in range(layer.num_outputs) if layer.get_output(index).dtype == trt.float32]
            inputs = [each for each in map(layer.get_input, range(layer.num_inputs)) if each is not None]
            for index in floats:
                layer.set_output_type(index, trt.float32)
            if inputs and inputs[0].dtype == trt.float32 and layer.type != trt.LayerType.SHAPE:
                layer.precision = trt.float32
            for tensor in inputs:
                if tensor.name in makers and tensor.name not in seen:
                    seen.add(tensor.name)
                    pending.append(makers[tensor.name])


def _set_precision(
    trt: Any,
    network: "tensorrt.INetworkDefinition",
    config: "tensorrt.IBuilderConfig",
    spec: Dict[str, Any],
    warnings: List[str],
) -> None:
    flags = trt.BuilderFlag
    if hasattr(flags, "TF32"):  # on by default, and no more exact than FP16
        config.clear_flag(flags.TF32)
    if spec["typed"] or spec["precision"] == "fp32":
        return
    if not hasattr(flags, "FP16"):
        if spec["precision"] == "int8":  # it is in the graph, as Q/DQ nodes
            return
        warnings.append(
            f"this engine computes in FP32 where FP16 was asked for: the graph was lowered for TensorRT "
            f"{spec['tensorrt']}, whose FP16 flag this library lacks. Build again for the library that is here."
        )
        return
    config.set_flag(flags.INT8 if spec["precision"] == "int8" else flags.FP16)
    if spec["fp32_nodes"]:
        _pin_to_fp32(trt, network, spec["fp32_nodes"])
        obey = hasattr(flags, "OBEY_PRECISION_CONSTRAINTS")
        config.set_flag(flags.OBEY_PRECISION_CONSTRAINTS if obey else flags.STRICT_TYPES)


def _set_hardware(
    trt: Any, builder: "tensorrt.Builder", config: "tensorrt.IBuilderConfig", spec: Dict[str, Any]
) -> None:
    megabytes = spec["workspace_mb"]
    other: Any = config  # for what only old versions, or TensorRT-RTX, have
    if not hasattr(config, "set_memory_pool_limit"):
        other.max_workspace_size = (megabytes or OLD_WORKSPACE_MB) << 20
    elif megabytes:
        config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, megabytes << 20)
    if spec["dla_core"] is not None:
        cores = getattr(builder, "num_DLA_cores", None)  # 7.1's Python API does not tell
        if cores is not None and spec["dla_core"] >= cores:
            raise stack.Missing(f"the recipe asks for DLA core {spec['dla_core']}, but this machine has {cores}")
        config.default_device_type = trt.DeviceType.DLA
        config.DLA_core = spec["dla_core"]
        config.set_flag(trt.BuilderFlag.GPU_FALLBACK)
    if trt.__name__ == stack.RTX and spec["tensorrt"] == "rtx" and spec["sm"]:
        other.num_compute_capabilities = 1
        other.set_compute_capability(getattr(trt.ComputeCapability, f"SM{spec['sm']}"), 0)


def _add_profile(builder: "tensorrt.Builder", config: "tensorrt.IBuilderConfig", inputs: List[Dict[str, Any]]) -> None:
    ranged = [port for port in inputs if port["min"] != port["max"]]
    if ranged:
        profile = builder.create_optimization_profile()
        for port in ranged:
            profile.set_shape(port["name"], port["min"], port["opt"], port["max"])
        if config.add_optimization_profile(profile) < 0:
            raise stack.failure("TensorRT refused the input ranges")


def _serialize(
    builder: "tensorrt.Builder",
    network: "tensorrt.INetworkDefinition",
    config: "tensorrt.IBuilderConfig",
    timing_cache: Optional[str],
) -> Any:
    if not hasattr(builder, "build_serialized_network"):
        old: Any = builder
        engine = old.build_engine(network, config)
        return None if engine is None else engine.serialize()
    if timing_cache is None:
        return builder.build_serialized_network(network, config)
    earlier = b""
    if os.path.exists(timing_cache):
        with open(timing_cache, "rb") as file:
            earlier = file.read()
    cache = config.create_timing_cache(earlier)
    if cache is None or not config.set_timing_cache(cache, False):  # damaged, or from another GPU
        cache = config.create_timing_cache(b"")
        config.set_timing_cache(cache, False)
        del stack.errors[:]
    plan = builder.build_serialized_network(network, config)
    if plan is not None:
        os.makedirs(os.path.dirname(os.path.abspath(timing_cache)), exist_ok=True)
        stack.write_whole(timing_cache, config.get_timing_cache().serialize())
    return plan


def build(
    folder: str, module: Optional[str] = None, timing_cache: Optional[str] = None, include: Optional[str] = None
) -> Dict[str, Any]:
    spec = stack.read_spec(folder)
    wanted = [stack.RTX] if spec["tensorrt"] == "rtx" else [stack.CLASSIC, stack.RTX]
    trt = stack.import_tensorrt([module] if module else wanted)
    classic, version = trt.__name__ == stack.CLASSIC, stack.version_of(trt.__version__)
    gpu = stack.Cuda().describe() if classic else None
    if classic and (spec["tensorrt"] == "rtx" or version < stack.version_of(spec["tensorrt"])):
        raise stack.Failure(
            f"the graph was lowered for TensorRT {spec['tensorrt']}, and this machine has {trt.__version__}; "
            f"build again with --set 'tensorrt=\"{version[0]}.{version[1]}\"', or let edgedeploy flash do so"
        )
    if gpu and spec["plugin_sources"]:
        compile_plugins(folder, spec["plugin_sources"], version[0], gpu["sm"], include)
    stack.load_plugins(trt, folder, spec)

    stack.say(f"building the engine with {'TensorRT' if classic else 'TensorRT-RTX'} {trt.__version__}")
    if trt.__name__ not in _builders:
        _builders[trt.__name__] = trt.Builder(stack.logger(trt))
    builder = _builders[trt.__name__]
    network, _parser = _parse(trt, builder, folder, spec["typed"] or not hasattr(trt.BuilderFlag, "FP16"))
    config = builder.create_builder_config()
    warnings: List[str] = []
    _set_precision(trt, network, config, spec, warnings)
    _set_hardware(trt, builder, config, spec)
    _add_profile(builder, config, spec["inputs"])
    plan = _serialize(builder, network, config, timing_cache if classic else None)  # RTX times nothing ahead of time
    if plan is None:
        raise stack.failure("TensorRT built no engine; its reason is in the lines above")
    stack.write_whole(os.path.join(folder, stack.ENGINE), plan)
    return {"module": trt.__name__, "version": trt.__version__, "gpu": gpu, "warnings": warnings}


def preload(module: str) -> None:
    """Raises Missing if the library does not load."""
    stack.import_tensorrt([module])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--module", choices=[stack.CLASSIC, stack.RTX], help="which TensorRT, where both are installed")
    parser.add_argument("--include", metavar="DIR", help="the folder of NvInfer.h, if it is not in a standard place")
    parser.add_argument("--timing-cache", metavar="FILE", default=os.path.join(HERE, "timing.cache"))
    arguments = parser.parse_args()
    try:
        built = build(HERE, arguments.module, arguments.timing_cache, arguments.include)
    except (stack.Failure, OSError) as error:
        stack.say(f"error: {error}")
        return getattr(error, "exit_code", 1)
    for warning in built["warnings"]:
        stack.say(f"warning: {warning}")
    print(f"wrote {stack.ENGINE} beside this script; it has not been run")
    return 0


if __name__ == "__main__":
    sys.exit(main())
