from types import SimpleNamespace

import pytest

from tuner.hardware.host import ram_room

GIB = 1 << 30


@pytest.mark.parametrize(
    ("limit", "room"),
    [("max", 40 * GIB - int(6.4 * GIB)), (16 * GIB, (16 - 12 + 5 - 2) * GIB), (8 * GIB, 0)],
)
def test_room_is_what_is_available_within_the_container_less_a_margin(
    tmp_path, monkeypatch, limit, room
):
    system = SimpleNamespace(total=64 * GIB, available=40 * GIB)
    monkeypatch.setattr("psutil.virtual_memory", lambda: system)
    (tmp_path / "memory.max").write_text(f"{limit}\n")
    (tmp_path / "memory.current").write_text(f"{12 * GIB}\n")
    (tmp_path / "memory.stat").write_text(f"active_file {2 * GIB}\ninactive_file {3 * GIB}\n")
    assert ram_room(tmp_path).free_bytes == room
