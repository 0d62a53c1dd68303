from dataclasses import replace
from pathlib import Path

import pytest

from tests.rigs.profiles import NGRAM, saved_profile
from tuner import load_profile
from tuner.core.config import Placement
from tuner.export.refreshing import refresh_exports
from tuner.llama.flags import with_argv
from tuner.store.profiles import save_profile

DRAFTING = "--spec-type ngram-simple|--spec-ngram-simple-size-n 4|--spec-ngram-simple-size-m 16"
SWAP = """\
\ufeff# My models
healthCheckTimeout:   500   # slow disk
macros:
    "serve": >
        llama-server --port ${PORT} -ngl 99
    size: 512
models:
    'other': {cmd: "${serve} -m big.gguf -c 256",   ttl: 0x10}

    desk:
        cmd: |
            ${serve}
            # -c 4096 was too much
            -m big.gguf   -c ${size}
            -np 1 --api-key hidden
        ttl: 60   # seconds
    last:
        cmd: llama-server
          -m big.gguf -ngl 5 -c 512 -np 1   # a plain one
"""


@pytest.fixture
def update(fake, spectune):
    """Tunes an entry of a file, with no search, and then updates it."""

    def run(name, text, entry, *words, to="llama-swap", winner=None, edit=lambda text: text):
        if text is not None:
            Path(name).write_bytes(text.encode())
        saved_profile(
            entry, from_command=f"@{name}", ctx=None, name=entry, winner=winner, dry_run=True
        )
        Path(name).write_bytes(edit(Path(name).read_bytes().decode()).encode())
        result = spectune("export", entry, "--to", to, "--output", name, "--update", *words)
        return result, Path(name).read_bytes().decode()

    return run


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_only_the_entrys_flags_change(update, newline):
    text = SWAP.replace("\n", newline)
    result, after = update("s.yaml", text, "desk")
    added = "".join(f"{newline}            {each}" for each in DRAFTING.split("|"))
    assert after == text.replace("hidden", f"hidden{added}")
    assert Path("s.yaml.bak").read_bytes() == text.encode()
    assert "\n+            --spec-type ngram-simple\n" in result.out


def test_a_value_changes_in_its_place_and_a_macros_is_overruled(update):
    placed = {"placement": Placement(7)}
    _, after = update("s.yaml", SWAP, "last", winner=placed)
    assert after == SWAP.replace("-ngl 5", "-ngl 7")
    _, again = update("s.yaml", None, "desk", winner=placed)
    assert again == after.replace("hidden", "hidden\n            -ngl 7")


def test_a_macro_with_a_flag_that_must_go_is_written_out_in_that_entry_alone(update):
    text = SWAP.replace("-ngl 99", "--spec-type ngram-simple")
    _, after = update("s.yaml", text, "desk", winner={"drafters": ()})
    assert after == text.replace("   ${serve}\n", "   llama-server --port ${PORT}\n")


@pytest.mark.parametrize(
    "entry",
    [
        '{cmd: "llama-server -m big.gguf -c 512 -np 1"}',
        "{<<: *base}",
        "\n    <<: *base\n    ttl: 1",
    ],
)
def test_a_quoted_or_merged_command_is_updated(update, spectune, entry):
    text = f"base: &base\n  cmd: llama-server -m big.gguf -c 512 -np 1\nmodels:\n  desk: {entry}\n"
    assert update("s.yaml", text, "desk")[1].startswith(text.partition("desk")[0])
    read = spectune("desk", "--from", "@s.yaml", "--dry-run", "--json").json["baseline"]
    assert read["argv"] == load_profile("desk").recommended.argv


def test_a_command_that_another_entry_shares_is_not_changed(update):
    text = "models:\n  desk: &a\n    cmd: llama-server -m big.gguf\n  twin: *a\n"
    result, after = update("s.yaml", text, "desk")
    assert (result.status, "an anchor shares it" in result.err, after) == (2, True, text)


def test_a_file_that_changed_since_it_was_read_is_left_alone(update):
    edited = SWAP.replace("512\n", "1024\n")
    result, after = update("s.yaml", SWAP, "desk", edit=lambda _: edited)
    assert (result.status, "has changed since" in result.err, after) == (2, True, edited)
    assert "-c 512\n" in update("s.yaml", SWAP, "desk", "--force", edit=lambda _: edited)[1]


def test_two_tunes_of_one_file_are_both_put_back(fake, spectune):
    Path("s.yaml").write_text(SWAP)
    for entry in ("desk", "last"):
        saved_profile(entry, from_command="@s.yaml", ctx=None, name=entry)
    for entry in ("desk", "last", "desk"):
        assert spectune("export", entry, "--to", "llama-swap", "--update").status == 0
    assert Path("s.yaml").read_text().count("--spec-type") == 2


def test_an_entry_with_other_flags_than_were_tuned_is_not_overwritten(fake, spectune):
    Path("s.yaml").write_text("models:\n  a:\n    cmd: llama-server -m big.gguf --temp 0.1\n")
    saved_profile(fake.model)
    result = spectune("export", "--to", "llama-swap", "--output", "s.yaml", "--update")
    assert (result.status, "has `--temp 0.1`" in result.err) == (2, True)


def test_a_retune_follows_the_entry_until_the_user_edits_it(update):
    text = update("s.yaml", SWAP, "desk")[1] + "# a later thought\n"

    def retuned(length):
        old = load_profile("desk")
        argv = [*old.recommended.argv[:-1], length]
        save_profile(new := replace(old, recommended=with_argv(old.recommended, argv)))
        return refresh_exports([old], new, lambda profile, command: command)[0]

    Path("s.yaml").write_text(text)
    assert "Refreshed" in retuned("32")
    assert Path("s.yaml").read_text() == text.replace("size-m 16", "size-m 32")
    Path("s.yaml").write_text(text := text.replace("size-m 16", "size-m 20"))
    assert ("has been edited since" in retuned("48"), Path("s.yaml").read_text()) == (True, text)


PRESET = """\
version = 1
[*]
ngl = 99
spec-type = ngram-simple

[desk]   ; mine
model = big.gguf
c=512
np = 1
load-on-startup = true
n-gpu-layers   =  20  # the most that fits

; the spare
[other]
model = big.gguf"""


def test_a_section_of_a_preset_changes_line_by_line(update):
    _, after = update(
        "p.ini", PRESET, "desk", to="preset", winner={"placement": Placement(7), "drafters": ()}
    )
    assert after == PRESET.replace(
        "20  # the most that fits", "7  # the most that fits\nspec-type = none"
    )
    _, after = update("p.ini", PRESET, "other", to="preset", winner={"drafters": (NGRAM,)})
    assert after == PRESET + "\nspec-ngram-simple-size-n = 4\nspec-ngram-simple-size-m = 16"


def test_a_flag_of_the_router_cannot_be_changed_in_its_preset(fake, spectune):
    Path("p.ini").write_text(PRESET)
    router = "llama-server --models-preset p.ini -ngl 3"
    saved_profile("desk", from_command=router, ctx=None, winner={"placement": Placement(7)})
    assert "the router's own command" in spectune("export", "--to", "preset", "--update").err


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            ">\n      -m /w/big.gguf -ngl ${N:-9} -c 512 -np 1",
            ">\n      -m /w/big.gguf -ngl 7 -c 512 -np 1",
        ),
        (
            "[-m, /w/big.gguf,  # it\n      -ncmoe, 2, -c, 512, -np, 1]",
            '[-m, /w/big.gguf,  # it\n      -c, 512, -np, 1, "-ngl", "7"]',
        ),
        (
            "\n      - -m  # it\n      - /w/big.gguf\n      - -ncmoe\n      - 2\n      - -c\n     "
            " - 512",
            "\n      - -m  # it\n      - /w/big.gguf\n      - -c\n      - 512\n"
            '      - "-ngl"\n      - "7"',
        ),
    ],
)
def test_a_services_command_keeps_its_form(update, monkeypatch, before, after):
    monkeypatch.setattr("tuner.llama.engine._LISTING_ENGINES", ("absent-engine",))
    text = "services:\n  llm:\n    image: x\n    command: {}\n    volumes: ['.:/w']  # models\n"
    result, written = update(
        "c.yml", text.format(before), "llm", to="compose", winner={"placement": Placement(7)}
    )
    assert (result.status, written) == (0, text.format(after))


def test_comments_after_flags_stay_and_the_difference_shows_no_key(update):
    text = "models:\n  a:\n    cmd: |\n      llama-server -m big.gguf -np 1 -c 512\n"
    text += "      --api-key hush -ngl 5   # all layers\n"
    result, after = update("s.yaml", text, "a", winner={"placement": Placement(7)})
    assert after == text.replace("-ngl 5", "-ngl 7")
    assert "hush" not in result.out


def test_the_file_stays_the_same_one_for_its_owner_and_a_containers_mount(update):
    Path("s.yaml").write_text(SWAP, encoding="utf-8")
    Path("mounted").hardlink_to("s.yaml")
    _, after = update("s.yaml", None, "desk")
    assert Path("mounted").read_bytes().decode() == after


def test_a_limit_of_llama_swap_that_the_answer_would_pass_is_named(update):
    result, _ = update("s.yaml", SWAP.replace("-np 1 --api", "-np 16 --api"), "desk")
    assert "concurrencyLimit: 16" in result.err


def test_a_presets_other_spelling_of_a_changed_flag_goes(update):
    text = "[a]\nmodel = big.gguf\nc = 512\nnp = 1\nngl = 99\nn-gpu-layers = 99\n"
    _, after = update("p.ini", text, "a", to="preset", winner={"placement": Placement(7)})
    assert after == text.replace("ngl = 99\n", "").replace("99", "7")


def test_flags_in_a_services_entrypoint_change_there(update, monkeypatch):
    monkeypatch.setattr("tuner.llama.engine._LISTING_ENGINES", ("absent-engine",))
    text = "services:\n  llm:\n    image: x\n    volumes: ['.:/w']\n"
    text += "    entrypoint: llama-server -m /w/big.gguf -c 512 -np 1 -ngl 5\n"
    _, after = update("c.yml", text, "llm", to="compose", winner={"placement": Placement(7)})
    assert after == text.replace("-ngl 5", "-ngl 7")
