"""hf:// against a folder that stands in for the hub."""

import shutil

import huggingface_hub
import numpy as np
import pytest
from huggingface_hub import errors

from edgedeploy import sources
from edgedeploy.graph.onnx_file import read_model
from edgedeploy.support.errors import MissingError, UsageError
from tests.sources.test_onnx import WEIGHTS, save_external
from tests.support.sources import locate


@pytest.fixture
def repository(tmp_path, monkeypatch):
    remote, cache = tmp_path / "remote", tmp_path / "cache"
    (remote / "onnx").mkdir(parents=True)

    def download(name, path, repo_type, revision):
        if name != "owner/repo":
            raise ConnectionError("the network is down")
        if not (remote / path).is_file():
            raise errors.EntryNotFoundError(path)
        (copy := cache / repo_type / str(revision) / path).parent.mkdir(parents=True, exist_ok=True)
        return shutil.copyfile(remote / path, copy)

    def listing(name, repo_type, revision):
        return [str(path.relative_to(remote)) for path in remote.rglob("*") if path.is_file()]

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(huggingface_hub, "list_repo_files", listing)
    save_external(remote / "onnx/model.onnx")
    return remote


@pytest.mark.parametrize("file", ["/onnx/model.onnx", "/onnx/", ""])
@pytest.mark.parametrize(
    ("address", "place"),
    [
        ("owner/repo@v2", "model/v2"),
        ("owner/repo@refs/pr/1", "model/refs/pr/1"),
        ("owner/repo@refs%2Fpr%2F1", "model/refs/pr/1"),
        ("owner/repo@refs/convert/onnx", "model/refs/convert/onnx"),
        ("owner/repo@fix%2Fexport", "model/fix/export"),
        ("spaces/owner/repo@v2", "space/v2"),
    ],
)
def test_a_file_comes_from_its_revision_with_its_external_data(repository, address, place, file):
    located = locate(f"hf://{address}{file}")
    assert located.path == repository.parent / "cache" / place / "onnx/model.onnx"
    np.testing.assert_array_equal(read_model(located.path)[1]["w"], WEIGHTS)


def test_a_saved_model_comes_with_its_variables(repository, shared):
    folder = shared / "cases/models/keyword_spotting/saved_model"
    shutil.copytree(folder, repository / "export")
    assert sources.fingerprint(locate("hf://owner/repo/export")) == sources.fingerprint(locate(folder))


@pytest.mark.parametrize(
    ("address", "error", "words"),
    [
        ("hf://owner/repo/model.onnx", UsageError, "did you mean 'onnx/model.onnx'"),
        ("hf://owner", UsageError, "hf://owner/repo/file"),
        ("hf://owner/repo/../model.onnx", UsageError, "not a Hugging Face address"),
        ("hf://buckets/owner/repo/model.onnx", UsageError, "hf://owner/repo/file"),
        ("hf://other/repo/model.onnx", MissingError, "the network is down"),
    ],
)
def test_a_bad_address_gives_the_next_step(repository, address, error, words):
    with pytest.raises(error, match=words):
        locate(address)
