"""What programs import from a released edgedeploy."""

import inspect
import pkgutil

import pytest

SIGNATURES = {
    "edgedeploy:build": "source target out inputs settings cache",
    "edgedeploy:Build.open": "folder",
    "edgedeploy:Build.run": "self inputs device allow_code",
    "edgedeploy:Build.predict": "self paths out min_score device allow_code",
    "edgedeploy:EdgeDeployError": "code message hint log",
    "edgedeploy.compare:compare": "source targets precisions builds devices runs out html inputs settings cache data",
    "edgedeploy.rules:rule": "ops bound cost",
    "edgedeploy.custom:Launcher": "sources declaration call workspace",
}
NAMES = {
    "edgedeploy": "Build __version__",
    "edgedeploy.compare": "Comparison Entry Figure",
    "edgedeploy.rules": "Builder Decline Node Value",
    "edgedeploy.custom": "define launcher_files load_custom_ops",
    "edgedeploy_oak.client": "results",
    "edgedeploy_myriad.blobconverter": "from_onnx from_tf from_openvino from_caffe from_config from_zoo set_defaults",
}


@pytest.mark.parametrize("name", SIGNATURES)
def test_a_released_function_keeps_its_arguments(name):
    released = SIGNATURES[name].split()
    assert list(inspect.signature(pkgutil.resolve_name(name)).parameters)[: len(released)] == released


@pytest.mark.parametrize("module", NAMES)
def test_a_released_name_stays(module):
    assert [name for name in NAMES[module].split() if not hasattr(pkgutil.resolve_name(module), name)] == []
