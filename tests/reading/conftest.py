import pytest

from bicpick.data.files import ReadOptions, read_table


@pytest.fixture
def read(tmp_path):
    """Read text or bytes as a file, with any flags."""

    def read_content(content, name="table.csv", **flags):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(str(path), ReadOptions(**flags))

    return read_content
