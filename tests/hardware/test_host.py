from types import SimpleNamespace

import pytest

from tuner.hardware.host import ram_room, usable_cores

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
    job = in_a_nested_cgroup(tmp_path)
    (job / "memory.max").write_text(f"{limit}\n")
    (job / "memory.current").write_text(f"{12 * GIB}\n")
    (job / "memory.stat").write_text(f"active_file {2 * GIB}\ninactive_file {3 * GIB}\n")
    assert ram_room(tmp_path).free_bytes == room


@pytest.mark.parametrize(
    ("quota", "allowed", "cores"), [("max", 32, 16), ("max", 6, 6), (450, 32, 4)]
)
def test_the_cores_are_those_that_affinity_and_a_quota_leave(
    tmp_path, monkeypatch, quota, allowed, cores
):
    monkeypatch.setattr("psutil.cpu_count", lambda logical: 16)
    monkeypatch.setattr("tuner.system.allowed_cores", lambda: allowed)
    (in_a_nested_cgroup(tmp_path) / "cpu.max").write_text(f"{quota} 100\n")
    assert usable_cores(tmp_path) == cores


def in_a_nested_cgroup(root):
    for folder in ("proc/self", "sys/fs/cgroup/slurm/job/step"):
        (root / folder).mkdir(parents=True)
    (root / "proc/self/cgroup").write_text("0::/slurm/job/step\n")
    return root / "sys/fs/cgroup/slurm/job"
