"""`spectune estimate` on made-up models. The twin checks its figures."""

import json
import shlex
from pathlib import Path

import pytest

import tuner
from tests.rigs.files import write_model, write_shards
from tuner.core.units import MIB
from tuner.hardware.sensor import Memory


def write_target(path, architecture="llama", **options):
    """With an F16 cache, each 1024 tokens take 64 MiB, and the weights next to nothing."""
    sizes = {"head_count": 32, "key_length": 128, "value_length": 128}
    keys = {f"{architecture}.attention.{name}": size for name, size in sizes.items()}
    return write_model(path, architecture=architecture, keys=keys, **options)


@pytest.fixture
def card(fake):
    write_target(fake.model)
    return lambda mib: fake.set(devices=f"  CUDA0: Card ({mib} MiB, {mib} MiB free)")


@pytest.mark.parametrize(
    ("mib", "ctx", "flags"),
    [
        (3000, None, "-c 32768 -np 1 -ngl 5"),
        (2200, None, "-c 32768 -np 1 -ngl 5 -ctk q8_0 -ctv q8_0"),
        (1200, None, "-c 16384 -np 1 -ngl 5 -ctk q8_0 -ctv q8_0"),
        (1200, 32768, "-c 32768 -np 1 -ngl 1"),
    ],
)
def test_to_stay_whole_it_quantizes_the_cache_and_then_cuts_an_unasked_context(
    fake, card, mib, ctx, flags
):
    card(mib)
    found = tuner.estimate(fake.model, ctx=ctx)
    assert (" ".join(found.recommended.argv[3:]), found.predicted.fits) == (flags, True)
    assert found.predicted in found.options
    assert all(each.fits == (each.vram_bytes <= found.room_bytes) for each in found.options)
    assert not fake.journal("argv")


def test_the_table_and_the_json_agree_and_say_that_they_are_predictions(fake, card, spectune):
    card(2200)
    found, shown = spectune("estimate", fake.model, "--json").json, spectune("estimate", fake.model)
    assert shown.out.splitlines()[-1] == shlex.join(found["recommended"]["argv"])
    assert "These are predictions" in shown.out
    wanted, longest = (each for each in found["options"] if each["kv_type"] == "f16")
    assert (wanted["fits"], longest["fits"], wanted["drafter"]) == (False, True, None)
    cell = f"{wanted['vram_bytes'] / 2**30:.1f} x {longest['context_tokens'] // 1024}K"
    assert cell in " ".join(shown.out.split())


def test_the_users_own_command_is_judged_and_its_flags_are_kept(fake, card):
    card(3000)
    command = f"GGML_X=1 llama-server -m {fake.model} -c 65536 -np 2 -ngl 99 --top-k 7"
    found = tuner.estimate(from_command=command, max_vram="2500M")
    assert (found.given.fits, found.given.context_tokens, found.room_bytes) == (
        False,
        32768,
        2500 * MIB,
    )
    assert found.recommended.env == {"GGML_X": "1"}
    assert " ".join(found.recommended.argv[3:9]) == "-c 65536 -np 2 --top-k 7"
    for each in found.options:
        assert each.argv[each.argv.index("-c") + 1] == str(2 * each.context_tokens)


def test_an_unknown_architecture_is_called_rough_and_sized_by_fit_params(fake, card):
    card(9000)
    write_target(fake.model, "novel")
    guessed = tuner.estimate(fake.model)
    program = fake.server.with_name("llama-fit-params")
    program.write_text("#!/bin/sh\necho CUDA0 1 512 20\necho Host 1 0 9\n")
    program.chmod(0o755)
    told = tuner.estimate(fake.model)
    assert (told.is_rough, "rough" in told.notes[0]) == (True, True)
    assert guessed.predicted.vram_bytes - told.predicted.vram_bytes == (2048 - 512) * MIB


def test_a_model_that_cannot_fit_is_told_what_is_missing_and_what_would(
    fake, spectune, monkeypatch
):
    write_target(fake.model)
    monkeypatch.setattr("tuner.run.starting.ram_room", lambda: Memory(1024 * MIB, 1024 * MIB))
    refused = spectune("estimate", fake.model, "--ctx", 32768)
    assert (refused.status, refused.out) == (2, "")
    assert "needs 1056 MiB more than" in refused.err
    assert "this file with --ctx 15360" in refused.err


@pytest.mark.parametrize("damage", ["cut", "missing"])
def test_a_damaged_shard_is_named(fake, spectune, damage):
    first, second = write_shards(Path("split/m").absolute())
    second.write_bytes(second.read_bytes()[:-100]) if damage == "cut" else second.unlink()
    refused = spectune("estimate", first)
    assert (refused.status, second.name in refused.err) == (2, True)


def test_a_tune_shows_the_same_command_before_its_first_launch(fake, card, one_trial_space):
    card(2200)
    command = shlex.join(tuner.estimate(fake.model).recommended.argv)

    def stop_at_it(event):
        if command in getattr(event, "text", ""):
            raise SystemExit(json.dumps(fake.journal("argv")))

    with pytest.raises(SystemExit, match=r"\[]"):
        tuner.tune(fake.model, workload=fake.workload, space=one_trial_space, on_event=stop_at_it)


def test_a_context_of_0_is_the_models_longest_and_is_never_cut(fake, card):
    card(2200)
    found = tuner.estimate(fake.model, pinned=["-c", "0"])
    assert {each.context_tokens for each in found.options} == {65536}
    assert (found.predicted.is_whole, found.predicted.fits) == (False, True)


@pytest.mark.parametrize("flags", ["-np 4", "-np 4 -kvu", "-np 4 -c 32768", ""])
def test_a_context_for_each_slot_is_counted_once(fake, card, flags):
    card(9000)
    command = f"llama-server -m {fake.model} -ngl 99 --kv-unified-per-slot 8192 {flags}"
    assert 2048 < tuner.estimate(from_command=command).given.vram_bytes / MIB < 2200


@pytest.mark.parametrize(("split", "caches"), [("1,4", [1, 3]), ("0,0,1", [3, 1])])
def test_a_pinned_split_is_followed_as_far_as_there_are_gpus(fake, card, split, caches):
    fake.set(devices="  CUDA0: A (9000 MiB, 9000 MiB free)\n  CUDA1: A (9000 MiB, 9000 MiB free)")
    found = tuner.estimate(fake.model, pinned=["-ts", split, "-ncmoe", "1"])
    assert [taken // (512 * MIB) for taken in found.predicted.gpu_bytes] == caches


def test_tensors_that_a_pinned_flag_keeps_in_ram_are_counted_there(fake, card):
    card(9000)
    write_target(fake.model, tensors={f"blk.{n}.ffn_up_exps.weight": [0] * MIB for n in range(4)})
    whole, kept = (
        tuner.estimate(fake.model, pinned=["-ngl", "99", *flags])
        for flags in ([], ["-ot", "exps=CPU,(=CPU"])
    )
    assert kept.predicted.ram_bytes - whole.predicted.ram_bytes == 16 * MIB
    assert (kept.predicted.is_whole, "fully offloaded" in " ".join(kept.notes)) == (False, False)
