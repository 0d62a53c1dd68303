import pytest

from tests.rigs.hub import serving_hub


@pytest.fixture
def hub(isolated, tmp_path, monkeypatch):
    with serving_hub(tmp_path / "home", monkeypatch) as server:
        yield server
