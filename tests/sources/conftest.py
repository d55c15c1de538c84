import pytest

from tests.support.sources import made_once


@pytest.fixture(scope="session")
def zoo(tmp_path_factory):
    return made_once(tmp_path_factory, "tensorflow-zoo", "-m", "tests.support.tensorflow_zoo")
