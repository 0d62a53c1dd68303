import os
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from tests.rigs.fake_server import help_text
from tests.rigs.files import echo_records, write_model, write_workload
from tuner.core.wishes import Wishes
from tuner.llama import binaries
from tuner.run.fingerprint import differences, take_fingerprint
from tuner.run.plan import make_plan


def fingerprint_of(model, **wishes):
    return take_fingerprint(make_plan(Wishes(model, **wishes)))


def test_each_change_is_named_and_an_unrelated_model_is_none(fake, one_trial_space):
    prints = []

    def changes():
        prints.append(fingerprint_of(fake.model, workload=fake.workload, space=one_trial_space))
        return " ".join(differences(*prints[-2:])) if len(prints) > 1 else None

    one_trial_space.write_text("[drafters.draft-simple]\nn_max = 4\n")
    changes()
    write_model(fake.model.with_name("other.gguf"), tokens=["a", "b"], architecture="gemma")
    one_trial_space.write_text("# a comment\n[drafters.draft-simple]\nn_max = 4\n")
    assert changes() == ""
    assert prints[0].digest == prints[1].digest

    draft = write_model(fake.model.with_name("small.gguf"), blocks=range(1))
    assert "small.gguf is new" in changes()
    os.utime(fake.model, (1, 1))
    assert changes() == f"The model file {fake.model} was written again."
    fake.model.write_bytes(fake.model.read_bytes()[:-1] + b"\x01")
    os.utime(fake.model, (1, 1))
    assert changes() == f"The model file {fake.model} changed."

    draft.unlink()
    write_workload(fake.workload, echo_records(13))
    one_trial_space.write_text("[drafters.draft-simple]\nn_max = 5\n")
    fake.set(dialect="one-type", devices="  CUDA0: Card (8192 MiB, 8000 MiB free)")
    found = changes()
    for part in ("llama.cpp changed", "to (Card, 8 GiB)", "is gone", "workload", "search space"):
        assert part in found

    fake.set(devices="  CUDA0: Card (8192 MiB, 100 MiB free)")
    assert changes() == ""
    assert "driver changed" in differences(prints[-1], replace(prints[-1], driver="NVIDIA 1"))[0]


def test_identical_machines_share_the_portable_digest_and_unlike_ones_do_not(fake):
    here = fingerprint_of(fake.model, workload=fake.workload)
    Path("far/away").mkdir(parents=True)
    model, workload, server = (
        shutil.copy(path, f"far/away/other-{path.name}")
        for path in (fake.model, fake.workload, fake.server)
    )
    there = fingerprint_of(model, workload=workload, server=server, seed=7)
    assert there.digest != here.digest
    assert there.portable_digest == here.portable_digest
    for unlike in (
        replace(here, host="another processor"),
        replace(here, gpus=["Card, 8 GiB"]),
        replace(here, models=[replace(here.models[0], header="a fine-tune")]),
        replace(here, build=replace(here.build, files={"libggml.so": "rebuilt"})),
    ):
        assert unlike.portable_digest != here.portable_digest


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
@pytest.mark.parametrize("has_room", [True, False])
def test_a_rebuilt_library_is_seen_behind_a_script_and_a_link(fake, monkeypatch, has_room):
    def compile_(target, source, *flags):
        argv = ["cc", "-x", "c", "-", "-o", target, *flags]
        subprocess.run(argv, input=source, text=True, check=True)

    def library(name, number):
        compile_(f"elsewhere/lib{name}.so", f"int {name}() {{ return {number}; }}", "-shared")

    Path("elsewhere").mkdir()
    Path("help").write_text(help_text() + "--version                               shows it\n")
    library("ggml", 0)
    library("other", 0)
    compile_(
        "server",
        "#include <stdlib.h>\nint ggml(), other();\n"
        'int main() { return system("cat ../help") + 0 * (ggml() + other()); }',
        *("-Lelsewhere", "-lggml", "-lother", f"-Wl,-rpath,{Path('elsewhere').absolute()}"),
    )
    fake.server.with_name("link").symlink_to("../server")
    fake.server.write_text('#!/bin/sh\ncd "$(dirname "$0")" && ./link "$@"\n')
    plan = make_plan(Wishes(fake.model))
    first = take_fingerprint(plan)
    assert set(first.build.files) == {"server", "libggml.so"}
    if not has_room:
        monkeypatch.setattr(binaries, "TemporaryDirectory", lambda: open("/no/such/folder"))  # noqa: SIM115
    library("other", 1)
    assert differences(first, take_fingerprint(plan)) == []
    library("ggml", 1)
    assert "llama.cpp changed" in differences(first, take_fingerprint(plan))[0]
