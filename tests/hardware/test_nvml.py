"""The NVML sensor, through the real binding and a fake library."""

import ctypes
import shlex
import shutil
import subprocess
from contextlib import nullcontext
from pathlib import Path

import pynvml
import pytest

from tuner.bench.servers import GpuWatch
from tuner.core.errors import DeviceBusy
from tuner.core.machine import Gpu
from tuner.core.units import MIB
from tuner.hardware.matching import as_sensed, bind_sensors, match_sensors, refuse_if_held
from tuner.hardware.nvml import nvml_sensors
from tuner.hardware.sensor import Memory
from tuner.llama.memory_log import MemoryLog, read_memory

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
SOURCE = Path(__file__).parent.parent / "rigs" / "fake_nvml.c"
CUDA = Gpu("CUDA0", "Fake GPU 1", 8000 * MIB, 7300 * MIB, "server")
LOG = read_memory("loading model tensors\n CUDA0 model buffer size = 2000.00 MiB")
CALLS = [
    *("InitWithFlags", "DeviceGetCount_v2", "DeviceGetHandleByIndex_v2", "DeviceGetName"),
    *("DeviceGetPciInfo_v3", "DeviceGetMigMode", "DeviceGetMemoryInfo", "DeviceGetMemoryInfo_v2"),
    *("DeviceGetComputeRunningProcesses_v3", "DeviceGetGraphicsRunningProcesses_v3"),
]


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("nvml") / "libnvidia-ml.so.1"
    subprocess.run(["cc", "-shared", "-fPIC", SOURCE, "-o", path], check=True)
    return ctypes.CDLL(path)


@pytest.fixture
def card(library, monkeypatch):
    monkeypatch.setattr(pynvml, "nvmlLib", library)
    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})

    def set_to(**settings):
        for name, value in settings.items():
            monkeypatch.setenv(f"FAKE_{name}", str(value))

    set_to(PID=77, PID_MIB=2400)
    return set_to


def watch():
    return GpuWatch([CUDA], match_sensors([CUDA], {}, nvml_sensors()))


def figure(watched, log=LOG):
    (use,) = watched.uses(log)
    return use.peak_bytes // MIB, use.source


def test_a_card_gives_its_memory_and_counts_a_process_on_both_lists_once(card):
    first, second = nvml_sensors()
    assert first.memory() == Memory(8192 * MIB, 7692 * MIB)
    assert first.processes([77, 78]) == {77: 2400 * MIB}
    assert first.processes([78]) == second.processes([77]) == {}
    assert as_sensed(CUDA, first) == Gpu("CUDA0", "Fake GPU 1", 8192 * MIB, 7692 * MIB, "nvml")


def test_devices_are_matched_by_pci_id_whatever_their_order_or_name(card):
    log = read_memory("using device CUDA0 (Fake (GPU) 1) (0000:41:00.0) - 7300 MiB free")
    (sensor,) = match_sensors([CUDA], log.pci_ids, nvml_sensors()).values()
    assert sensor.identity.name == "Fake GPU 2"
    assert not match_sensors([Gpu("SIM0", "other", MIB, MIB, "server")], {}, nvml_sensors())


def test_the_peak_of_the_process_is_kept(card):
    watched = watch()
    for mib in (2400, 2600, 2500):
        card(PID_MIB=mib)
        watched.sample([77])
    assert figure(watched) == (2600, "nvml-process")


def test_without_a_figure_for_the_process_the_devices_change_and_then_the_log_serve(card):
    card(PID_MIB=-1)
    watched = watch()
    watched.sample([77])
    assert figure(watched) == (2000, "server-log")
    assert watched.uses(MemoryLog()) == ()
    card(MORE_MIB=2300)
    watched.sample([77])
    assert figure(watched) == (2300, "nvml-device")


@pytest.mark.parametrize(
    ("more_mib", "taken", "free"),
    [
        ((2300, 2450, 2400, 100), 2300, 7542),  # the desktop grew, and was at most 150 larger
        ((2300, 2200, -200), 2400, 7692),  # it shrank
        ((2300, 2300, 1500), 2300, 7692),  # the driver is slow to free the server's memory
        ((2300, 0, 0), 2300, 7692),  # the server died before the last sample
    ],
)
def test_a_desktop_that_drifts_during_a_launch_is_not_counted_as_the_servers(
    card, more_mib, taken, free
):
    card(PID_MIB=-1)
    watched = watch()
    for mib in more_mib[:-1]:
        card(MORE_MIB=mib)
        watched.sample([77])
    card(MORE_MIB=more_mib[-1])
    (use,) = watched.uses(LOG)
    assert (use.peak_bytes, use.free_before_bytes) == (taken * MIB, free * MIB)


@pytest.mark.parametrize("call", CALLS)
def test_any_one_call_may_fail(card, call):
    card(**{f"nvml{call}": 999})
    watched = watch()
    watched.sample([77])
    has_no_card = call in CALLS[1:3]
    assert figure(watched) == ((2000, "server-log") if has_no_card else (2400, "nvml-process"))


def test_an_old_drivers_mismatch_is_unknown_and_not_an_error(card, monkeypatch):
    def mismatch(handle):
        raise pynvml.NVMLLibraryMismatchError("too old")

    monkeypatch.setattr(pynvml, "nvmlDeviceGetComputeRunningProcesses", mismatch)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetGraphicsRunningProcesses", mismatch)
    assert nvml_sensors()[0].processes([77]) == {}


def test_a_card_with_no_memory_of_its_own_is_unified(card):
    card(nvmlDeviceGetMemoryInfo=3, nvmlDeviceGetMemoryInfo_v2=3)
    assert nvml_sensors()[0].memory() is None
    sensor = match_sensors([CUDA], {}, nvml_sensors())["CUDA0"]
    assert as_sensed(CUDA, sensor).is_unified


def test_a_partitioned_card_is_not_trusted(card):
    card(MIG_CARD=1)
    assert [sensor.identity.name for sensor in nvml_sensors()] == ["Fake GPU 2"]


def test_the_users_own_server_on_the_card_stops_the_run_unless_before_stops_it(
    card, fake, spectune, one_trial_space
):
    fake.set(devices="  CUDA0: Fake GPU 1 (8000 MiB, 7300 MiB free)")
    theirs = Path("llama-server").absolute()
    theirs.symlink_to(shutil.which("sleep"))
    words = [fake.model, "--workload", fake.workload, "--space", one_trial_space]
    with subprocess.Popen([theirs, "120"]) as server:
        try:
            card(PID=server.pid)
            refused = spectune(*words, "--after", "touch restarted")
            assert (refused.status, server.poll(), fake.journal("argv")) == (2, None, [])
            assert f"llama-server (process {server.pid}) holds 2400 MiB of CUDA0" in refused.err
            assert Path("restarted").exists()
            tuned = spectune(*words, "--before", f"kill {server.pid}", "--json")
        finally:
            server.kill()
    assert tuned.json["gpus"][0]["source"] == "nvml"
    assert "Other programs hold 500 MiB of CUDA0" in tuned.err


@pytest.mark.parametrize(
    ("program", "is_refused"), [("sleep 60", False), ("sh -c 'while :; do :; done'", True)]
)
def test_a_small_server_may_stay_on_the_card_only_while_it_is_idle(card, program, is_refused):
    theirs = Path("llama-server").absolute()
    name, *words = shlex.split(program)
    theirs.symlink_to(shutil.which(name))
    with subprocess.Popen([theirs, *words]) as server:
        try:
            card(PID=server.pid, PID_MIB=600)
            with pytest.raises(DeviceBusy, match="is at work") if is_refused else nullcontext():
                refuse_if_held(*bind_sensors([CUDA], {}))
        finally:
            server.kill()


def test_metals_free_memory_is_compared_with_what_it_was_counted_as(monkeypatch):
    monkeypatch.setattr("tuner.hardware.host.ram_room", lambda: Memory(32000 * MIB, 9000 * MIB))
    gpus, sensors = bind_sensors([Gpu("MTL0", "M4", 24000 * MIB, 24000 * MIB, "", 0, True)], {})
    log = read_memory(
        "using device MTL0 (M4) (unknown id) - 24000 MiB free\n"
        "loading model tensors\n MTL0 model buffer size = 1.00 MiB"
    )
    (use,) = GpuWatch(gpus, sensors).uses(log)
    assert use.free_before_bytes == gpus[0].free_bytes == 9000 * MIB
