"""`export`, `list` and `show`."""

import json
import math
import re
from dataclasses import replace
from pathlib import Path

import pytest

from tests.rigs.exported import MEASURED, profile_with
from tests.rigs.files import echo_records
from tests.rigs.profiles import provenance
from tuner.core.provenance import Drift, Retune
from tuner.export.targets import TARGETS
from tuner.store.encoding import to_json
from tuner.store.profiles import save_profile


def test_no_export_of_a_real_run_holds_a_prompt_or_the_key(fake, spectune, one_trial_space):
    command = f"llama-server -m {fake.model} -c 4096 -np 1 --api-key hunter2"
    options = ("--workload", fake.workload, "--space", one_trial_space)
    assert spectune("--from", command, *options).status == 0
    fake.server.unlink()
    for target in TARGETS.keys() - {"compose"}:
        result = spectune("export", "--to", target, "--without-key")
        assert (result.status, str(fake.model) in result.out + result.err) == (0, True)
        assert "hunter2" not in result.out + result.err
        assert echo_records(1)[0]["prompt"][:10] not in result.out
    assert re.search(r"^optuna-dashboard '?sqlite:///", spectune("show").out, re.MULTILINE)


def test_the_text_goes_to_stdout_or_the_file_and_warnings_to_stderr(spectune):
    save_profile(MEASURED)
    printed = spectune("export", "--to", "sh", "--pick", "balanced")
    written = spectune("export", "--to", "sh", "--pick", "balanced", "--output", "a.sh")
    assert (written.out, Path("a.sh").read_text()) == ("", printed.out)
    assert "-ngl 6" in printed.out
    assert "not tested with a full" in printed.err
    assert "not tested with a full" in written.err
    assert "a.sh (sh, --pick balanced)" in spectune("show").out


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--to", "yaml"], "llama-swap, preset"),
        (["--to", "sh", "--pick", "9"], "from 1 to 4"),
        (["--to", "sh", "--output", "mine"], "--force"),
        (["--to", "preset", "--output", "mine", "--force"], "starts a comment"),
    ],
)
def test_a_refused_export_exits_2_and_writes_nothing(spectune, words, message):
    save_profile(profile_with("/s -m /c#/m.gguf"))
    Path("mine").write_text("mine")
    result = spectune("export", *words)
    assert (result.status, result.out, Path("mine").read_text()) == (2, "", "mine")
    assert message in result.err


def test_list_has_each_profile_once_and_show_has_its_builds(spectune):
    assert "no profile" in spectune("list").err
    retune = Retune([], "b1", Drift(85, 70, True), MEASURED.baseline)
    save_profile(replace(MEASURED, provenance=provenance("b1 [bold]\x1b", "m")))
    save_profile(replace(MEASURED, provenance=provenance("b2", "m", retune=retune)))
    save_profile(replace(MEASURED, name="other", speedup=None))
    save_profile(replace(MEASURED, name="damaged")).write_text("{")
    listed = spectune("list")
    assert re.search(r"^other +\S+ +b9222 +faster +- +[\d.]+ ", listed.out, re.MULTILINE)
    assert re.findall(r"tiny-work +\S+ +(\S+) +faster +(\S+)", listed.out) == [("b2", "2.10x")]
    assert (listed.status, "damaged" in listed.err) == (0, True)
    history = spectune("show", "tiny-work").out.partition("History by build")[2]
    assert re.findall(r"(b\d.*?) +faster", history) == [r"b1 [bold]\x1b", "b2"]
    assert "Slowdown at 2: the previous answer fell from 85.0 to 70.0 tok/s" in history


def test_a_file_from_elsewhere_is_not_given_its_namesakes_history(spectune):
    save_profile(MEASURED)
    Path("p.json").write_text(spectune("export", "--to", "json", "--pick", "2").out)
    shown = spectune("show", "p.json").out
    assert ("Verdict" in shown, "History" in shown) == (True, False)


def test_an_edited_file_is_shown_or_refused_without_a_traceback(spectune):
    document = json.loads(to_json(MEASURED)) | {"trials": [], "budget_seconds": math.inf}
    Path("p.json").write_text(json.dumps(document))
    assert "Pareto front" in spectune("show", "p.json").out
    result = spectune("export", "p.json", "--to", "json")
    assert (result.status, "finite number" in result.err) == (2, True)
