"""TensorRT, its plugins and the CUDA driver, as the scripts beside this file need them.

All three suit Python 3.6, and import only the standard library and TensorRT.
"""

import ctypes
import importlib
import json
import os
import sys
from typing import Any, Dict, List, Optional, Sequence, Tuple

SPEC = "engine.json"
ENGINE = "model.engine"
PLUGIN_LIBRARY = "libedgedeploy_plugins.so"
CLASSIC, RTX = "tensorrt", "tensorrt_rtx"

_COMPUTE_CAPABILITY_MAJOR, _COMPUTE_CAPABILITY_MINOR = 75, 76  # CUdevice_attribute
_loggers: Dict[str, Any] = {}
errors: List[str] = []  # what TensorRT has logged since the last `logger` call


class Failure(Exception):
    """The model or the engine is at fault."""

    exit_code = 1


class Missing(Failure):
    """A tool or a GPU is missing."""

    exit_code = 3


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def read_spec(folder: str) -> Dict[str, Any]:
    with open(os.path.join(folder, SPEC), encoding="utf-8") as file:
        return json.load(file)


def write_whole(path: str, data: Any) -> None:
    partial = f"{path}.{os.getpid()}.part"
    try:
        with open(partial, "wb") as file:
            file.write(data)
        os.replace(partial, path)
    finally:
        if os.path.exists(partial):
            os.remove(partial)


def import_tensorrt(modules: Sequence[str]) -> Any:
    """The first of these modules that loads."""
    reasons = []
    for name in modules:
        try:
            module = importlib.import_module(name)
            if hasattr(module, "Builder"):  # a folder of that name, or of type stubs, imports too
                return module
            reasons.append(f"{module} is not TensorRT")
        except (ImportError, OSError) as error:
            reasons.append(str(error))
    raise Missing(f"{sys.executable} cannot import TensorRT: {'; '.join(reasons)}")


def version_of(text: str) -> Tuple[int, ...]:
    return tuple(int(part) for part in text.split(".")[:2])


def logger(trt: Any) -> Any:
    """TensorRT keeps the first logger that it is given, so there is one for the process."""
    del errors[:]
    if trt.__name__ not in _loggers:

        class Logger(trt.ILogger):  # type: ignore[misc]
            def __init__(self) -> None:
                trt.ILogger.__init__(self)

            def log(self, severity: Any, message: str) -> None:
                if int(severity) <= int(trt.ILogger.Severity.WARNING):
                    say(f"[TensorRT] {message}")
                if int(severity) <= int(trt.ILogger.Severity.ERROR):
                    errors.append(message)

        # Python can subclass ILogger only from 8.0.
        subclassable = trt.__name__ == RTX or version_of(trt.__version__) >= (8, 0)
        _loggers[trt.__name__] = Logger() if subclassable else trt.Logger(trt.Logger.WARNING)
    return _loggers[trt.__name__]


def failure(summary: str) -> Failure:
    return Failure("\n".join(errors) or summary)


def load_plugins(trt: Any, folder: str, spec: Dict[str, Any]) -> None:
    """Registers NVIDIA's plugins and the folder's. Needed before a build, and before each load of the engine."""
    libraries = spec["plugin_libraries"] + ([PLUGIN_LIBRARY] if spec["plugin_sources"] else [])
    if trt.__name__ == RTX:
        if spec["plugin_ops"]:  # its parser aborts the process on them
            raise Failure(f"TensorRT-RTX takes no plugins, and the graph has {', '.join(spec['plugin_ops'])}")
        return
    trt.init_libnvinfer_plugins(logger(trt), "")
    registry = trt.get_plugin_registry()
    listing = "all_creators" if version_of(trt.__version__) >= (10, 0) else "plugin_creator_list"
    for name in libraries:
        path = os.path.abspath(os.path.join(folder, name))
        before = len(getattr(registry, listing))
        try:
            library = ctypes.CDLL(path, mode=ctypes.RTLD_GLOBAL)
        except OSError as error:
            raise Failure(f"the plugin library {name} does not load on this machine: {error}") from None
        # A library either registers itself as it is opened, or exports a function for the registry to call.
        exports = hasattr(library, "getCreators") or hasattr(library, "getPluginCreators")
        if exports and len(getattr(registry, listing)) == before and not registry.load_library(path):
            raise failure(f"TensorRT did not accept the plugin library {name}")


class Cuda:
    """The first GPU, through the driver's own API, which is the same from CUDA 10 to 13."""

    def __init__(self) -> None:
        try:
            self._driver = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
        except OSError:
            raise Missing("there is no NVIDIA driver") from None
        self._device = ctypes.c_int()
        try:
            self.call("cuInit", 0)
            self.call("cuDeviceGet", ctypes.byref(self._device), 0)
        except Failure as error:
            raise Missing(f"there is no usable GPU ({error})") from None

    def call(self, function: str, *arguments: Any) -> None:
        status = getattr(self._driver, function)(*arguments)
        if status:
            text = ctypes.c_char_p()
            self._driver.cuGetErrorString(status, ctypes.byref(text))
            raise Failure(f"{function}: {text.value.decode() if text.value else status}")

    def create(self, function: str, *arguments: Any) -> ctypes.c_void_p:
        handle = ctypes.c_void_p()
        self.call(function, ctypes.byref(handle), *arguments)
        return handle

    def activate(self) -> None:
        """Shares the context that TensorRT's runtime API uses."""
        self.call("cuCtxSetCurrent", self.create("cuDevicePrimaryCtxRetain", self._device))

    def describe(self) -> Dict[str, Any]:
        name, major, minor = ctypes.create_string_buffer(256), ctypes.c_int(), ctypes.c_int()
        self.call("cuDeviceGetName", name, len(name), self._device)
        self.call("cuDeviceGetAttribute", ctypes.byref(major), _COMPUTE_CAPABILITY_MAJOR, self._device)
        self.call("cuDeviceGetAttribute", ctypes.byref(minor), _COMPUTE_CAPABILITY_MINOR, self._device)
        return {"name": name.value.decode(errors="replace"), "sm": major.value * 10 + minor.value}


def find_gpu() -> Optional[Dict[str, Any]]:
    try:
        return Cuda().describe()
    except Missing:
        return None


def find_version(module: str) -> Optional[str]:
    try:
        return import_tensorrt([module]).__version__
    except Missing:
        return None
