import pytest

from tuner.core.machine import Gpu
from tuner.core.units import MIB
from tuner.hardware.drm import drm_sensors
from tuner.hardware.matching import as_sensed, match_sensors
from tuner.hardware.sensor import Memory

PCI = "0000:03:00.0"


@pytest.fixture
def add_card(tmp_path):
    def add(driver, pci=PCI, **files):
        device = tmp_path / "sys/devices" / pci
        device.mkdir(parents=True)
        (device / "driver").symlink_to(f"../../bus/pci/drivers/{driver}")
        for name, mib in files.items():
            (device / f"mem_info_vram_{name}").write_text(f"{mib * MIB}\n")
        card = tmp_path / "sys/class/drm" / f"card{pci[6]}"
        card.mkdir(parents=True)
        (card / "device").symlink_to(device)
        return drm_sensors(tmp_path)

    return add


def open_descriptors(root, pid, *descriptors):
    folder = root / f"proc/{pid}/fdinfo"
    folder.mkdir(parents=True)
    (folder / "0").write_text("pos:\t0\n")
    for number, (pci, client, line) in enumerate(descriptors, 3):
        (folder / str(number)).write_text(f"drm-pdev:\t{pci}\ndrm-client-id:\t{client}\n{line}\n")


@pytest.mark.parametrize(
    ("driver", "key"),
    [
        ("amdgpu", "drm-resident-vram"),
        ("amdgpu", "drm-memory-vram"),
        ("i915", "drm-total-local0"),
        ("xe", "drm-total-vram0"),
    ],
)
def test_each_client_of_the_device_is_counted_once(add_card, tmp_path, driver, key):
    (sensor,) = add_card(driver)
    open_descriptors(
        tmp_path,
        42,
        (PCI, 1, f"{key}:\t2048 KiB"),
        (PCI, 1, f"{key}:\t2048 KiB"),
        (PCI, 2, f"{key}:\t3 MiB"),
        ("0000:04:00.0", 3, f"{key}:\t99 MiB"),
    )
    open_descriptors(tmp_path, 43, (PCI, 4, "drm-total-gtt:\t5 MiB"))
    assert sensor.processes([42, 43, 44]) == {42: 5 * MIB, 43: None}
    assert sensor.memory() is None


def test_sysfs_outranks_the_servers_own_free_figure(add_card):
    sensors = add_card("amdgpu", total=24000, used=1500)
    assert sensors[0].memory() == Memory(24000 * MIB, 22500 * MIB)
    gpu = Gpu("ROCm0", "Radeon", 24000 * MIB, 23900 * MIB, "server")
    sensed = as_sensed(gpu, match_sensors([gpu], {"ROCm0": PCI}, sensors)["ROCm0"])
    assert (sensed.free_bytes, sensed.source, sensed.is_unified) == (22500 * MIB, "drm", False)


@pytest.mark.parametrize(
    ("driver", "pci", "files"),
    [("amdgpu", PCI, {"total": 512, "used": 100}), ("i915", "0000:00:02.0", {})],
)
def test_integrated_graphics_are_unified_memory(add_card, driver, pci, files):
    gpu = Gpu("Vulkan0", "iGPU", 16000 * MIB, 16000 * MIB, "server")
    sensor = match_sensors([gpu], {"Vulkan0": pci}, add_card(driver, pci, **files))["Vulkan0"]
    assert (as_sensed(gpu, sensor).source, as_sensed(gpu, sensor).is_unified) == ("unified", True)


def test_other_drivers_have_no_sensor(add_card):
    assert add_card("nvidia") == []


@pytest.mark.parametrize(
    ("is_listed_as_unified", "listed_gib"), [(True, 96), (False, 96), (False, 32)]
)
def test_an_apus_pool_is_what_is_set_aside_for_it_and_the_free_ram(
    add_card, tmp_path, monkeypatch, is_listed_as_unified, listed_gib
):
    gib = 1024 * MIB
    monkeypatch.setattr("tuner.hardware.host.ram_room", lambda: Memory(64 * gib, 20 * gib))
    sensors = add_card("amdgpu", total=64 * 1024, used=1024)
    (tmp_path / "sys/devices" / PCI / "mem_info_gtt_total").write_text(str(32 * gib))
    listed = Gpu(
        "Vulkan0", "Halo", listed_gib * gib, listed_gib * gib, "server", 0, is_listed_as_unified
    )
    gpu = as_sensed(listed, match_sensors([listed], {}, sensors)["Vulkan0"])
    assert (gpu.is_unified, gpu.set_aside_bytes) == (True, 63 * gib)
    assert gpu.free_bytes == min(listed_gib, 83) * gib
