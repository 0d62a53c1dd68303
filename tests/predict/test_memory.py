"""The memory model, from headers. The sizes of caches are those that llama.cpp logs."""

from dataclasses import replace
from pathlib import Path

import pytest

from tests.rigs.files import write_model
from tests.rigs.shapes import shape_in_mib
from tuner.core.config import Config, Drafter, Placement, Runtime
from tuner.core.machine import Block, Gpu, GpuUse, Machine, Setup, Shape
from tuner.core.units import MIB
from tuner.models.model import read_model
from tuner.models.shape import projector_bytes, shape_of
from tuner.predict.buffers import kv_bytes, with_caches_of
from tuner.predict.fitting import Fitting
from tuner.predict.ladder import Ladder
from tuner.predict.memory import predict_memory

GPU, WHOLE = Gpu("GPU", "", 1 << 40, 1 << 40, "server"), Placement(999)
GEMMA = {"block_count": 62, "attention.sliding_window": 1024}
QWEN = {
    **{"block_count": 64, "ssm.conv_kernel": 4, "ssm.state_size": 128, "ssm.group_count": 16},
    "ssm.inner_size": 6144,
}


def shape(architecture, sizes, kv_heads=16, key=128, value=128):
    heads = {"head_count": 32, "head_count_kv": kv_heads, "key_length": key, "value_length": value}
    sizes = {f"attention.{name}": size for name, size in heads.items()} | sizes
    keys = {f"{architecture}.{name}": size for name, size in sizes.items()}
    path = write_model(Path("m.gguf"), blocks=[], architecture=architecture, keys=keys)
    return shape_of(read_model(path))


def vram_mib(model, setup, *drafters, placement=WHOLE, **others):
    machine = Machine((GPU,), {"m": model, **others}, setup)
    return sum(predict_memory(machine, Config("m", drafters), placement).vram_bytes) / MIB


@pytest.mark.parametrize(
    ("architecture", "sizes", "heads", "setup", "mib"),
    [
        ("llama", {"block_count": 80}, (8,), Setup(8192), 2560),
        ("llama", {"block_count": 80}, (8,), Setup(8192, kv_types=("q8_0", "q4_0")), 1040),
        ("llama", {"block_count": 4}, ([8, 0, 2, 2],), Setup(8192), 48),
        ("gemma3", GEMMA, (), Setup(8192), 1264),
        ("gemma3", GEMMA, (), Setup(8192, slots=4), 2512),
        ("gemma3", GEMMA, (), Setup(8192, caches=2, slots=2), 2528),
        ("gemma3", GEMMA, (), Setup(8192, keeps_whole_windows=True), 3968),
        ("qwen35", QWEN, (4, 256, 256), Setup(65536), 4096),
        (
            "deepseek2",
            {"block_count": 47, "attention.key_length_mla": 256},
            (1, 576, 512),
            Setup(8192),
            423,
        ),
        ("gemma4", {"block_count": 4, "attention.shared_kv_layers": 3}, (), Setup(8192), 64),
        ("gemma4-assistant", {"block_count": 4}, (), Setup(8192), 0),
    ],
)
def test_each_family_has_its_own_kv_cache(architecture, sizes, heads, setup, mib):
    model = shape(architecture, sizes, *heads)
    assert (sum(kv_bytes(b, setup) for b in model.blocks) / MIB, model.is_rough) == (mib, False)


def test_an_unknown_architecture_is_rough():
    assert shape("novel", {"block_count": 4}).is_rough


@pytest.mark.parametrize(
    ("kind", "gib"),
    [("draft-mtp", 8.8), ("draft-eagle3", 8.8), ("draft-dflash", 8.8), ("ngram-mod", 0)],
)
def test_a_hybrid_keeps_a_state_for_each_slot_and_each_token_that_a_head_drafts(kind, gib):
    model, setup = shape("qwen35", QWEN), Setup(slots=4, kv_types=("q4_0", "q4_0"))
    more = vram_mib(model, setup, Drafter(kind, n_max=15)) - vram_mib(model, setup)
    assert more / 1024 == pytest.approx(gib, abs=0.05)


def test_a_log_corrects_the_cache_at_its_own_type_and_the_state_apart():
    logged = Setup(8192, kv_types=("q8_0", "q8_0"))
    model = with_caches_of(shape("qwen35", QWEN), logged, 340 * MIB, 100 * MIB)
    assert sum(kv_bytes(block, Setup(8192)) for block in model.blocks) == pytest.approx(640 * MIB)
    assert sum(block.state_bytes for block in model.blocks) == pytest.approx(100 * MIB)


def test_a_recent_build_loads_a_head_only_to_use_it_but_counts_it_as_a_layer():
    model = Shape((Block(100 * MIB), Block(227 * MIB, is_head=True)))
    old, new = Setup(), Setup(skips_unused_head=True)
    assert (vram_mib(model, old), vram_mib(model, new)) == (327, 100)
    assert vram_mib(model, new, Drafter("draft-mtp")) == 327
    assert vram_mib(model, new, placement=Placement(2)) == 0


def test_a_recent_build_reserves_logits_for_the_longest_draft():
    model, setup = (
        Shape((Block(0),), vocabulary_tokens=MIB // 4),
        Setup(slots=4, limits_logits=True),
    )
    assert (vram_mib(model, setup), vram_mib(model, setup, Drafter("ngram-mod", n_max=48))) == (
        4,
        196,
    )
    assert vram_mib(model, replace(setup, limits_logits=False)) == 512


@pytest.mark.parametrize(
    ("changes", "mib"),
    [
        ({}, 40),
        ({"runtime": Runtime(mmap=False)}, 440),
        ({"locks_weights": True}, 440),
        ({"repacked_share": 0.5}, 240),
    ],
)
def test_only_memory_that_cannot_be_read_from_the_file_again_would_swap(changes, mib):
    model = Shape((Block(100 * MIB, state_bytes=10 * MIB),) * 4)
    machine = Machine((), {"m": model}, Setup(**changes))
    predicted = predict_memory(machine, Config("m"), Placement(0))
    assert (predicted.ram_bytes, predicted.mapped_bytes) == (mib * MIB, (440 - mib) * MIB)


def test_what_a_full_context_adds_is_not_learned_as_an_error():
    setup, config = Setup(kv_types=("q8_0", "q8_0")), Config("m")
    ladder = Ladder(Machine((GPU,), {"m": shape_in_mib(setup, 4, 100, 20, 0, 50)}, setup), ["m"])
    first = ladder.predict_at(config, WHOLE)
    (full,), (late,) = first.vram_bytes, first.late_bytes

    def after(ladder, peak, tokens):
        ladder = ladder.corrected(config, WHOLE, [GpuUse("GPU", peak, "")], tokens)
        return ladder, ladder.predict_at(config, WHOLE).vram_bytes[0]

    assert (late > 0, after(ladder, full - late + MIB, 0)[1]) == (True, full + MIB)
    ladder, _ = after(ladder, full, setup.context_tokens)
    assert after(ladder, full, 0)[1] == full  # a build that takes it all at once
    assert after(ladder, full + MIB, 0)[1] == full + MIB


def test_a_projector_takes_its_weights_and_the_scratch_space_of_one_image():
    sizes = {
        "image_size": 512,
        "patch_size": 16,
        "feed_forward_length": 3072,
        "embedding_length": 768,
    }
    keys = {f"clip.vision.{name}": size for name, size in sizes.items()}
    projector = read_model(write_model(Path("p.gguf"), architecture="clip", keys=keys))
    assert projector_bytes(projector) == 21 * MIB + 4 * 1024
    model, setup = Shape((Block(MIB),)), Setup(projector_bytes=21 * MIB)
    assert (
        vram_mib(model, setup),
        vram_mib(model, replace(setup, projector_is_offloaded=False)),
    ) == (22, 1)


def test_on_unified_memory_the_offloaded_weights_need_ram_too():
    machine = Machine((replace(GPU, is_unified=True),), {"m": Shape((Block(100 * MIB),) * 4)})
    fitting = Fitting(Ladder(machine, ["m"]), 300 * MIB)
    assert fitting.missing_ram_bytes(fitting.best(Config("m"))) == 100 * MIB


def test_a_launch_that_spilled_can_only_raise_a_prediction():
    ladder = Ladder(Machine((GPU,), {"m": Shape((Block(900 * MIB),))}), ["m"])

    def after(peak_mib):
        uses = [GpuUse("GPU", peak_mib * MIB, "", free_before_bytes=700 * MIB)]
        corrected = ladder.corrected(Config("m"), WHOLE, uses, 4096)
        return corrected.predict_at(Config("m"), WHOLE).vram_bytes[0] / MIB

    assert list(map(after, (650, 750, 950))) == [650, 900, 950]
