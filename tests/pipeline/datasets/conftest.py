import pytest

from driftline.models.errors import BadInputError
from tests.pipeline.datasets.reading import read


@pytest.fixture
def load(tmp_path):
    """Save text or bytes as a file, and read it."""

    def load(content, name="data.csv", **settings):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read(path, **settings)

    return load


@pytest.fixture
def refusal(load):
    """The message with which a file is refused."""

    def refusal(content, name="data.csv", **settings):
        with pytest.raises(BadInputError) as error:
            load(content, name, **settings)
        assert f"{name}: " in str(error.value)
        return str(error.value)

    return refusal


@pytest.fixture
def small_blocks(monkeypatch):
    """Blocks of 50 rows, so that a short file reaches past its first."""
    monkeypatch.setattr("driftline.pipeline.datasets.readers.table._BLOCK_CELLS", 1)
