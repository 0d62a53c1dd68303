import shutil
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from tests.llama.test_locating import bare, program  # noqa: F401
from tests.rigs.processes import needs_posix
from tests.rigs.profiles import real_profile
from tuner.core.units import MIB
from tuner.hardware.sensor import Identity, Memory
from tuner.run import doctor as diagnosing
from tuner.run.doctor import diagnose
from tuner.store.profiles import save_profile


@dataclass
class Card:
    free_mebibytes: int = 8000
    holders: dict = field(default_factory=dict)
    identity = Identity("nvml", name="Card")

    def memory(self):
        return Memory(8000 * MIB, self.free_mebibytes * MIB)

    def processes(self, pids):
        return {pid: held for pid, held in self.holders.items() if pid in pids}


@pytest.fixture(autouse=True)
def machine(monkeypatch):
    """Quiet and without a GPU, whatever this one is doing, until a test says otherwise."""

    def set_up(sensors=(), servers=(), busy=None):
        monkeypatch.setattr(diagnosing, "find_sensors", lambda: sensors)
        monkeypatch.setattr(diagnosing, "other_servers", lambda: dict.fromkeys(servers, "llama"))
        monkeypatch.setattr(diagnosing, "why_busy", lambda cards: busy)

    set_up()
    return set_up


def findings(server=None):
    """What is wrong, by topic."""
    found = {}
    for check in diagnose(server):
        assert bool(check.fix) == (check.level != "ok")
        if check.fix:
            said = f"{check.level}: {check.text} {check.fix}\n"
            found[check.topic] = found.get(check.topic, "") + said
    return found


def with_a_gpu(fake):
    listing = 'echo "  CUDA0: Card (8000 MiB, 8000 MiB free)"; exit'
    return program("gpu", f'[ "$1" = --list-devices ] && {{ {listing}; }}\nexec {fake.server} "$@"')


@pytest.mark.live
def test_a_real_server_is_ready_with_its_drafters_and_helpers(real_server, spectune, monkeypatch):
    monkeypatch.setenv("LLAMA_SERVER", str(real_server))
    monkeypatch.setenv("LLAMA_ARG_DRAFT_MAX", "16")
    result = spectune("doctor")
    assert result.status == 0
    for text in ("ngram-mod", "bin/llama-perplexity", "DRAFT_MAX names a removed", "Ready to tune"):
        assert text in " ".join(result.out.split())
    assert "version unknown" not in result.out


@pytest.mark.usefixtures("bare")
@needs_posix
def test_with_no_server_it_says_how_to_get_one_and_checks_the_rest(spectune, monkeypatch):
    monkeypatch.setattr(diagnosing, "cache_folder", lambda: Path("cache").absolute())
    monkeypatch.setenv("LLAMA_ARG_THREADS", "3")
    result = spectune("doctor")
    assert (result.status, result.err) == (1, "")
    for text in ("brew install", "spectune demo", "LLAMA_ARG_THREADS", "0 profiles", "1 problem"):
        assert text in " ".join(result.out.split())
    assert not Path("state").exists()
    demo = program("cache/llama.cpp-9222/bin/llama-server")
    assert f"--server {demo}" in findings()["Server"]


@needs_posix
def test_a_server_that_cannot_start_has_its_error_quoted():
    broken = program("broken", "echo 'error while loading shared libraries: libggml.so'; exit 127")
    assert "libggml.so" in findings(broken)["Server"]


def test_stale_variables_are_told_apart_and_their_values_never_shown(fake, monkeypatch):
    for name in ("DRAFT_MAX", "CTX_SIZE", "NONSENSE"):
        monkeypatch.setenv(f"LLAMA_ARG_{name}", "hunter2")
    text = findings()["Variables"]
    for words in ("DRAFT_MAX names a removed", "CTX_SIZE is set", "NONSENSE is not a setting"):
        assert words in text
    assert "hunter2" not in text


@pytest.mark.usefixtures("bare")
def test_an_old_build_with_no_helper_is_told_what_it_misses(fake):
    fake.set(dialect="model-only")
    found = findings()
    assert "n-gram" in found["Drafters"]
    assert "llama-perplexity" in found["Helpers"]


def test_a_gpu_that_the_server_does_not_list_points_to_the_build(fake, machine, monkeypatch):
    machine(sensors=[Card()])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "has Card, but this server lists no GPU. CUDA_VISIBLE_DEVICES" in findings()["Devices"]


def test_a_gpu_is_checked_for_a_sensor_and_for_other_users(fake, machine):
    server = with_a_gpu(fake)
    assert "reports the memory of CUDA0" in findings(server)["Sensors"]
    machine(sensors=[Card()])
    assert not findings(server).keys() & {"Sensors", "Devices", "Load"}
    machine(sensors=[Card(5000)], busy="Other programs keep a GPU 90% busy.")
    load = findings(server)["Load"]
    assert ("hold 3000 MiB of CUDA0" in load, "90% busy" in load) == (True, True)
    machine(sensors=[Card(5000, {77: 3000 * MIB})], servers=[77])
    assert "problem: Another llama-server (process 77) holds CUDA0" in findings(server)["Load"]


@pytest.mark.usefixtures("bare")
def test_the_state_folder_is_checked_for_broken_profiles_and_for_being_writable():
    save_profile(real_profile()).write_text("{")
    assert "1.json is not a spectune profile" in findings()["State"]
    shutil.rmtree("state")
    Path("state").touch()
    assert findings()["State"].startswith("problem")
