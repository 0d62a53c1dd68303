"""The context of a run that was given only a model."""

from pathlib import Path
from types import SimpleNamespace

import pytest

import tuner
from tests.rigs.files import echo_records, write_model, write_workload
from tuner.models.model import read_model
from tuner.run.room import usual_context


@pytest.mark.parametrize(
    ("trained", "contexts", "ram_gib", "tokens"),
    [
        (262144, 1, 64, 32768),
        (8192, 1, 64, 8192),
        (2048, 1, 64, 2048),
        (65536, 4, 64, 16384),
        (8192, 4, 64, 4096),
        (262144, 1, 4, 16384),
    ],
)
def test_it_is_32k_unless_the_model_or_the_ram_has_less(
    monkeypatch, trained, contexts, ram_gib, tokens
):
    sizes = {"context_length": trained, "embedding_length": 8192, "attention.head_count": 8}
    sizes |= {"attention.head_count_kv": 8}  # 4 GiB of cache at 32K
    path = write_model(Path("m.gguf"), keys={f"llama.{key}": each for key, each in sizes.items()})
    monkeypatch.setattr(
        "tuner.run.room.ram_room", lambda: SimpleNamespace(total_bytes=ram_gib << 30)
    )
    assert usual_context(read_model(path), contexts, has_gpu=False) == tokens


@pytest.mark.parametrize(
    ("fits", "prompt_tokens", "tokens", "why"),
    [
        (154880, 10, 32768, "32768 tokens."),
        (13824, 10, 13824, "what llama.cpp itself chooses"),
        (4096, 9000, 9216, "the longest request needs"),
    ],
)
def test_on_a_gpu_it_is_what_llama_cpp_chooses_up_to_32k_and_holds_the_workload(
    fake, spectune, one_trial_space, fits, prompt_tokens, tokens, why
):
    fake.set(devices="  CUDA0: Card (8192 MiB, 8000 MiB free)", fits=fits)
    write_workload(
        fake.workload, [*echo_records(1), {"prompt": "a" * prompt_tokens, "max_tokens": 9}]
    )
    result = spectune("big.gguf", "--workload", "work.jsonl", "--space", one_trial_space)
    profile = tuner.load_profile()
    assert f" -c {tokens} " in result.out
    assert any(why in note for note in profile.notes)
    for argv in (profile.recommended.argv, *(trial.argv for trial in profile.trials)):
        assert (argv[argv.index("-c") + 1], "--override-kv" in argv) == (str(tokens), False)
    if fits > tokens:  # the cache of the whole training context is never allocated
        assert all({"-c", "--override-kv"} & set(each["argv"]) for each in fake.journal("argv"))
