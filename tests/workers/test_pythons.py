import pytest

from edgedeploy.support.errors import MissingError
from edgedeploy.support.workers.pythons import find_python


def program(path, script):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path


def python(path, version="3.99"):
    return program(path, f'echo "CPython {version} $0"')


@pytest.fixture(autouse=True)
def _bare_machine(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("PYENV_ROOT", str(tmp_path / "pyenv"))


def test_the_setting_comes_before_the_path(tmp_path, monkeypatch):
    on_path = python(tmp_path / "bin/python3.99")
    assert find_python(["3.99"]) == on_path
    monkeypatch.setenv("EDGEDEPLOY_PYTHON399", str(python(tmp_path / "my python")))
    assert find_python(["3.99"]) == tmp_path / "my python"


def test_a_setting_with_the_wrong_version_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setenv("EDGEDEPLOY_PYTHON399", str(python(tmp_path / "python", "3.98")))
    with pytest.raises(MissingError, match=r"not a working CPython 3\.99"):
        find_python(["3.99"])


def test_an_inactive_pyenv_version_is_found_past_its_failing_shim(tmp_path):
    program(tmp_path / "bin/python3.99", "exit 127")
    assert find_python(["3.99"]) is None
    real = python(tmp_path / "pyenv/versions/3.99.4/bin/python")
    assert find_python(["3.98", "3.99"]) == real
