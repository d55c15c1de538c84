import numpy as np
import pytest
from pydantic import ValidationError

from edgedeploy import EdgeDeployError
from edgedeploy_trt import compiler, library
from edgedeploy_trt.options import Options
from tests.support.models import Const, normal, single_node
from tests.support.nvidia import build_model, dense_model, told


def test_without_a_gpu_trt_gives_a_real_rtx_engine_and_says_what_loads_it(tmp_path, this_machine):
    this_machine("10.3.0", 0)
    built = build_model(tmp_path, dense_model(), "trt", batch={"min": 1, "opt": 2, "max": 4})
    assert built.artifact.read_bytes()[1:4] == b"trt"
    assert "TensorRT-RTX" in built.manifest.runtime and "not on a Jetson" in built.manifest.runtime
    assert [check.label for check in built.manifest.checks if "engine" in check.level] == ["not run"]


def test_an_rtx_engine_can_be_built_for_one_gpu(tmp_path):
    built = build_model(tmp_path, dense_model(), "rtx", sm=89)
    assert built.artifact.read_bytes()[1:4] == b"trt"
    assert "(SM 89)" in built.manifest.runtime


def test_with_classic_tensorrt_and_a_gpu_the_engine_is_built_and_run(tmp_path, this_machine):
    this_machine("10.3.0", 89)
    built = build_model(tmp_path, dense_model(), "trt")
    assert told(built.artifact)["flags"] == ["FP16"]
    assert "TensorRT 10.3.0" in built.manifest.runtime and "SM 89" in built.manifest.runtime
    assert [check.passed for check in built.manifest.checks if check.label == "device"] == [True]
    assert build_model(tmp_path, dense_model(), "jetson-orin").manifest.artifact == "bundle"  # its SM is 87


def test_an_engine_that_computes_something_else_fails_the_build(tmp_path, this_machine):
    this_machine("10.4.0", 89, FAKE_FAULT="wrong")
    with pytest.raises(EdgeDeployError, match="'y'") as raised:
        build_model(tmp_path, dense_model(), "desktop")
    assert raised.value.exit_code == 1
    assert not (tmp_path / "desktop").exists()


@pytest.mark.parametrize(
    ("fault", "text"),
    [
        (
            "refuse:10: [optimizer.cpp::computeCosts::3728] Error Code 10: Internal Error "
            "(Could not find any implementation for node {ForeignNode[dense/MatMul...act/Relu]}.)",
            r"at node 'dense': Internal Error \(Could not find any implementation",
        ),
        ("abort", "crashed: Aborted"),
        ("hang", "did not build the engine in 2 s"),
    ],
)
def test_a_failing_builder_gives_its_cause_and_a_log(tmp_path, this_machine, fault, text):
    this_machine("10.5.0", 89, FAKE_FAULT=fault)
    with pytest.raises(EdgeDeployError, match=text) as raised:
        build_model(tmp_path, dense_model(), "desktop", compile_timeout=2 if fault == "hang" else 60)
    assert raised.value.exit_code == 1
    assert raised.value.log.is_file()


def test_a_refusal_by_the_real_parser_names_the_users_node(tmp_path, monkeypatch):
    monkeypatch.setattr("edgedeploy_trt.capabilities.CHECKS", {})
    model, _ = single_node("TopK", normal(1, 5000), Const([4000]), outputs=2, opset=17)
    with pytest.raises(EdgeDeployError, match=r"at node 'node'.*3840") as raised:
        build_model(tmp_path, model, "rtx", precision="fp32")
    assert "3840" in raised.value.log.read_text()


def test_the_cause_is_not_the_absent_driver_or_the_parsers_verdict(tmp_path, monkeypatch):
    monkeypatch.setattr("edgedeploy_trt.capabilities.CHECKS", {})
    model, _ = single_node("Softmax", normal(5), opset=17)
    with pytest.raises(EdgeDeployError, match=r"at node 'node'.*at least 2 dimensions"):
        build_model(tmp_path, model, "rtx", precision="fp32")


def test_without_classic_tensorrt_desktop_writes_a_bundle(tmp_path, monkeypatch):
    monkeypatch.setattr(library, "local_gpu", lambda: None)
    manifest = build_model(tmp_path, dense_model(), "desktop").manifest
    assert (manifest.artifact, manifest.details["tensorrt"]) == ("bundle", "10.13")
    assert (manifest.checks[-1].level, manifest.checks[-1].label) == (compiler.LEVEL, "not run")


@pytest.mark.parametrize(("given", "meant"), [(8.2, "8.2"), ("10.10", "10.10"), (11, "11.0"), ("8.5.2.2", "8.5")])
def test_a_version_may_be_written_as_people_write_it(given, meant):
    assert Options(tensorrt=given).tensorrt == meant


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"tensorrt": 10.10}, "put the version in quotes"),
        ({"tensorrt": "6.0"}, "oldest"),
        ({"tensorrt": "newest"}, "give a version"),
        ({"tensorrt": "rtx", "sm": 87}, "no SM 87"),
        ({"tensorrt": "rtx", "plugin_libraries": ["a.so"]}, "no plugins"),
        ({"tensorrt": "8.2", "sm": 53, "dla_core": 0}, "needs a board with a DLA"),
        ({"tensorrt": "10.16", "sm": 87, "dla_core": 0}, "cannot use the DLA"),
    ],
)
def test_options_that_cannot_work_are_refused(options, text):
    with pytest.raises(ValidationError, match=text):
        Options(**options)


@pytest.mark.parametrize(("target", "settings"), [("jetson-nano", {}), ("jetson-xavier", {"tensorrt": "7.1"})])
def test_int8_is_refused_where_there_is_none(tmp_path, target, settings):
    np.savez(tmp_path / "sample.npz", x=normal(1, 4))
    with pytest.raises(EdgeDeployError, match="INT8"):
        build_model(tmp_path, dense_model(), target, precision="int8", samples=str(tmp_path / "sample.npz"), **settings)
