import pytest

from tuner.core.units import MIB
from tuner.core.wishes import Wishes
from tuner.llama.devices import gpus_in_use, overflows_into_ram, parse_devices
from tuner.llama.memory_log import read_memory
from tuner.run.plan import make_plan

TWO = """Available devices:
  BLAS: MKL (0 MiB, 0 MiB free)
  CUDA0: Big (rev 2) (24000 MiB, 23000 MiB free)
  CUDA1: Small (4000 MiB, 3900 MiB free)"""


@pytest.mark.parametrize(
    ("flags", "reserve", "expected"),
    [
        ("", None, {"CUDA0": 720, "CUDA1": 256}),
        ("-fitt 700", None, {"CUDA0": 700, "CUDA1": 700}),
        ("-fitt 700,100", None, {"CUDA0": 700, "CUDA1": 100}),
        ("-fitt 700", "1.5G", {"CUDA0": 1536, "CUDA1": 1536}),
        ("-dev CUDA1,CUDA0", "0", {"CUDA1": 0, "CUDA0": 0}),
        ("-sm none -mg 1", "300", {"CUDA1": 300}),
        ("-dev none", None, {}),
    ],
)
def test_the_command_chooses_the_devices_and_their_reserves(fake, flags, reserve, expected):
    fake.set(devices=TWO)
    plan = make_plan(Wishes(fake.model, pinned=flags.split(), vram_reserve=reserve))
    assert [(gpu.name, gpu.reserve_bytes // MIB) for gpu in plan.gpus] == list(expected.items())


@pytest.mark.parametrize(
    ("flags", "is_fixed"), [("-fitt 9", False), ("-ngl 9", True), ("-sm row", True)]
)
def test_only_a_placement_flag_pins_the_placement(fake, flags, is_fixed):
    fake.set(devices=TWO)
    plan = make_plan(Wishes(fake.model, pinned=flags.split()))
    assert ("GPU placement" in [skipped.what for skipped in plan.skipped]) == is_fixed


def test_unified_devices_are_recognised():
    text = (
        "ggml_vulkan: 0 = Arc (driver) | uma: 0 | fp16: 1\n"
        "ggml_vulkan: 1 = Iris | uma: 1 | fp16: 1\n"
        "  Vulkan0: Arc (8 MiB, 8 MiB free)\n  Vulkan1: Iris (8 MiB, 8 MiB free)\n"
        "  MTL0: Apple M4 (8 MiB, 8 MiB free)\n"
    )
    assert [gpu.is_unified for gpu in parse_devices(text)] == [False, True, True]


def test_an_integrated_gpu_beside_a_card_is_left_out(fake):
    fake.set(
        devices="ggml_vulkan: 0 = Iris | uma: 1\n"
        "  Vulkan0: Iris (8000 MiB, 8000 MiB free)\n  Vulkan1: Arc (8000 MiB, 8000 MiB free)"
    )
    assert [gpu.name for gpu in make_plan(Wishes(fake.model)).gpus] == ["Vulkan1"]


def test_the_devices_are_those_that_a_launch_used_in_its_order(fake):
    fake.set(devices=f"{TWO}\n  Vulkan0: Big (rev 2) (24000 MiB, 23000 MiB free)")
    plan = make_plan(Wishes(fake.model, pinned=["-fitt", "700,100"]))
    log = read_memory(
        "skipping device Vulkan0 (Big) with id 1 - already using device CUDA0 (Big) with the same\n"
        "using device CUDA1 (Small) (0000:02:00.0) - 3900 MiB free\n"
        "using device CUDA0 (Big (rev 2)) (0000:01:00.0) - 23000 MiB free"
    )
    used = gpus_in_use(plan.gpus, log, plan.template, None)
    assert [(gpu.name, gpu.reserve_bytes // MIB) for gpu in used] == [
        ("CUDA1", 700),
        ("CUDA0", 100),
    ]


def test_vulkans_fallback_to_ram_is_known_as_an_overflow(fake, monkeypatch):
    assert not overflows_into_ram(make_plan(Wishes(fake.model)).template)
    monkeypatch.setenv("GGML_VK_ALLOW_SYSMEM_FALLBACK", "1")
    assert overflows_into_ram(make_plan(Wishes(fake.model)).template)
