"""Retunes on the fake server."""

import errno
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

import tuner
from tests.rigs.files import echo_records, write_model, write_workload
from tests.rigs.profiles import NGRAM, REAL_PROFILE, real_profile, saved_profile
from tuner.core.config import Drafter, Placement, Runtime
from tuner.core.events import TrialFinished
from tuner.core.measurement import Outcome, Quality, Sample
from tuner.core.profile import ParetoPoint, Verdict
from tuner.core.wishes import Wishes
from tuner.hardware.lock import claim_devices
from tuner.hardware.sensor import Identity
from tuner.report.summary import evidence, quality_cost
from tuner.run.plan import make_plan
from tuner.run.retuning import crowding, renewing
from tuner.run.retuning.renewing import measure_drift
from tuner.run.retuning.replanning import what_changed
from tuner.run.saving import keep
from tuner.store import log
from tuner.store.encoding import to_json
from tuner.store.exports import exports_of
from tuner.store.home import retune_log, state_folder
from tuner.store.profiles import load_history, save_profile

CARD = "  CUDA0: Card (8192 MiB, {} MiB free)"
HOOKS = ("--before", "echo before >> hooks", "--after", "echo after >> hooks")


@pytest.fixture
def tuned(fake, one_trial_space):
    """Saves a profile on the old dialect. The test upgrades the server."""

    def save(**wishes):
        fake.set(dialect="one-type")
        given = {"workload": fake.workload, "space": one_trial_space} | wishes
        return saved_profile(fake.model, **given)

    return save


@pytest.fixture
def unmeasured(monkeypatch):
    """Stands in for the measuring: a retune ends with `verdict`, and its plan is kept."""

    def ending(verdict=Verdict.KEEP, **winner):
        plans = []

        def carry_out(plan, on_event, started, finish, rematch):
            plans.append(plan)
            config = replace(plan.template.baseline, **winner)
            return finish(
                replace(
                    tuner.load_profile(plan.name),
                    verdict=verdict,
                    scenario=plan.scenario,
                    gpus=list(plan.gpus),
                    baseline=plan.overview.baseline,
                    recommended=plan.template.command(config, plan.scenario),
                )
            )

        monkeypatch.setattr(renewing, "carry_out", carry_out)
        return plans

    return ending


def stored():
    files = [*state_folder().glob("profiles/*/*.json"), *state_folder().glob("copies/*/*")]
    return {path: path.read_bytes() for path in [*files, *Path().glob("*.sh")]}


def test_a_fresh_profile_launches_nothing_and_runs_no_hook(tuned, fake, spectune):
    old = tuned()
    assert spectune("retune", "--check", "--json").json["stale"] is False
    result = spectune("retune", "--json", *HOOKS)
    assert (result.status, result.out) == (0, to_json(old) + "\n")
    assert tuner.retune("mine") == old
    for bad in ("--check --force", "--budget soon", "--check --server none", "other"):
        assert spectune("retune", *bad.split()).status == 2
    assert not fake.journal("argv")
    assert not Path("hooks").exists()


def test_an_upgrade_is_translated_and_exported_although_the_files_moved(
    tuned, fake, spectune, one_trial_space
):
    old = tuned(from_command="llama-server --api-key hunter2 --port 9", pinned=["-t", "1"])
    spectune("export", "--to", "sh", "--output", "serve.sh")
    fake.workload.unlink()
    one_trial_space.unlink()
    assert spectune("retune", "--check").status == 0
    fake.set(dialect="typed", gains={"ngram-simple": 20}, seconds=0.15)
    check = spectune("retune", "--check")
    assert (check.status, "llama.cpp changed" in check.out) == (3, True)

    result = spectune("retune", *HOOKS)
    assert (result.status, "llama.cpp changed" in result.err) == (0, True), result.err
    first, new = load_history("mine")
    assert first == old
    assert new.recommended.config.drafters == (NGRAM,)
    assert new.recommended.requires == ["LLAMA_API_KEY"]
    assert (new.scenario.pinned, new.recommended.argv.count("-t")) == (("-t", "1"), 1)
    assert new.provenance.retune.original == old.baseline
    assert "--draft-max" not in Path("serve.sh").read_text()
    assert "--spec-ngram-simple-size-m" in Path("serve.sh").read_text()
    assert Path("hooks").read_text().split() == ["before", "after"]
    assert not any(text in to_json(new) for text in ("hunter2", "Stock list", ">> hooks"))
    assert spectune("retune", "--check").status == 0


def test_a_retune_that_fails_or_is_interrupted_touches_nothing(tuned, fake, spectune):
    def interrupt(event):
        if isinstance(event, TrialFinished):
            raise KeyboardInterrupt

    tuned()
    spectune("export", "--to", "sh", "--output", "serve.sh")
    before = stored()
    assert Path("serve.sh") in before
    fake.set(dialect="typed", faults={"-m": "no-load"})
    assert spectune("retune").status == 1
    fake.set(faults={})
    with pytest.raises(KeyboardInterrupt):
        tuner.retune(on_event=interrupt)
    assert stored() == before


def test_on_a_full_disk_the_answer_is_printed_and_nothing_stored_changes(
    tuned, fake, spectune, unmeasured, monkeypatch
):
    def no_room(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    tuned()
    spectune("export", "--to", "sh", "--output", "serve.sh")
    before = stored()
    fake.set(dialect="typed")
    unmeasured()
    monkeypatch.setattr("os.fsync", no_room)
    result = spectune("retune")
    assert (result.status, "cannot be saved" in result.err) == (0, True)
    assert "--spec-ngram-simple-size-m" in result.out
    assert stored() == before


def test_an_answer_that_the_new_build_breaks_is_replaced(tuned, fake):
    tuned()
    fake.set(dialect="typed", faults={"ngram-simple": "no-load"})
    new = tuner.retune()
    assert (new.verdict, new.recommended.config.drafters) == ("fixed", ())


def test_an_unconfirmed_finalist_does_not_replace_the_answer(tuned, unmeasured):
    old = tuned()
    unmeasured(Verdict.UNCONFIRMED, drafters=())
    new = tuner.retune(force=True)
    assert new.recommended.argv == old.recommended.argv
    assert "stays until another is confirmed" in new.reason


def test_an_export_of_a_smaller_point_keeps_it_in_the_new_flags(tuned, fake, spectune, unmeasured):
    old = tuned()
    config = replace(old.recommended.config, placement=Placement(1))
    argv = [*old.recommended.argv, "-ngl", "1"]
    point = ParetoPoint(1, config, argv, 1, None, None, True, ["smallest"])
    save_profile(replace(old, pareto=[point]))
    spectune("export", "--to", "sh", "--pick", "smallest", "--output", "small.sh")
    fake.set(dialect="typed")
    unmeasured()
    tuner.retune()
    text = Path("small.sh").read_text()
    assert ("-ngl 1" in text, "--spec-ngram-simple-size-m 16" in text) == (True, True)


def test_a_new_tune_says_which_exports_it_leaves_behind(tuned, fake, spectune):
    old, events = tuned(), []
    spectune("export", "--to", "sh", "--output", "serve.sh")
    for command, notes in ((old.recommended, 0), (old.baseline, 1)):
        keep(replace(old, recommended=command), make_plan(Wishes(fake.model)), events.append)
        assert repr(events).count("serve.sh is from an earlier tune") == notes


def test_an_answer_that_fails_on_a_crowded_card_is_replaced_only_by_force(tuned, fake, unmeasured):
    fake.set(devices=CARD.format(8000))
    tuned()
    fake.set(dialect="typed", devices=CARD.format(3000))
    unmeasured(Verdict.FIXED, drafters=())
    with pytest.raises(tuner.DeviceBusy, match="5000 MiB more of CUDA0"):
        tuner.retune()
    assert len(load_history("mine")) == 1
    assert tuner.retune(force=True).verdict == "fixed"


def test_the_first_command_is_tuned_afresh_if_the_answers_draft_model_is_gone(
    tuned, fake, unmeasured
):
    draft = write_model(fake.model.with_name("small.gguf"), blocks=range(1))
    old = tuned(space=None, winner={"drafters": (Drafter("draft-simple", str(draft)),)})
    draft.unlink()
    plans = unmeasured()
    assert tuner.retune().baseline.argv == old.baseline.argv
    assert plans[0].learned is None


def test_a_retune_starts_from_what_was_learned_until_the_workload_changes(tuned, fake, unmeasured):
    save_profile(replace(tuned(), learned={"bus": (-2.5, 0.1)}))
    plans = unmeasured()
    tuner.retune(force=True)
    fake.workload.write_text(fake.workload.read_text().replace("Stock", "Guest"))
    tuner.retune()
    assert [plan.learned for plan in plans] == [{"bus": (-2.5, 0.1)}, {}]


def test_after_a_lossy_kv_type_a_retune_adds_no_loss_and_still_states_it(
    tuned, fake, unmeasured, spectune
):
    write_model(fake.model.with_name("half.gguf"), half=True)
    old = tuned(space=None, winner={"runtime": Runtime(kv_type="q8_0")})
    plans = unmeasured()
    tuner.retune(force=True)
    assert (plans[0].space.quants, "kv_type" in plans[0].space.runtime) == ((), False)
    save_profile(replace(old, quality=(quality := Quality(0.003, 0.98, 6.3, 6.2, 2815, 4224))))
    new = tuner.retune(force=True)
    assert (new.quality, "KL divergence 0.003" in quality_cost(new)) == (quality, True)
    assert "costs some quality" in spectune("export", "--to", "sh").out


def test_a_quant_is_changed_only_once(tuned, fake, unmeasured):
    other = write_model(fake.model.with_name("half.gguf"), half=True)
    tuned(winner={"model": str(other)})
    plans = unmeasured()
    assert tuner.retune(force=True).baseline.config.model == str(other)
    assert plans[0].wishes.keep_quant


def test_an_unattended_retune_leaves_a_new_quant_for_a_watched_one(
    tuned, fake, spectune, monkeypatch
):
    monkeypatch.setattr(crowding, "why_busy", lambda cards: None)
    tuned()
    small = write_model(Path("big-small.gguf").absolute(), half=True)
    assert spectune("retune", "--unattended").status == 0
    assert len(load_history("mine")) == 1
    fake.set(dialect="typed")
    assert spectune("retune", "--unattended").status == 0
    assert len(load_history("mine")) == 2
    assert not any(str(small) in launch["argv"] for launch in fake.journal("argv"))
    assert what_changed(tuner.load_profile()) == [f"The model file {small} is new."]
    tuner.retune()
    assert any(str(small) in launch["argv"] for launch in fake.journal("argv"))


def test_an_unattended_retune_does_not_go_back_to_the_first_commands_weights(tuned, spectune):
    small = write_model(Path("big-small.gguf").absolute(), half=True)
    tuned(winner={"model": str(small), "drafters": (Drafter("draft-simple", "/gone.gguf"),)})
    with pytest.raises(tuner.InputError, match="other weights"):
        renewing.renew(tuner.load_profile(), [], Wishes(is_unattended=True), print, 0, force=True)


def test_a_pin_that_the_build_renamed_is_translated_and_stays_pinned(tuned, fake, unmeasured):
    draft = write_model(fake.model.with_name("small.gguf"), blocks=range(1))
    pinned = ["-md", str(draft), "--draft-max", "8", "--top-k", "-1"]
    tuned(pinned=pinned, winner={"model": str(fake.model)})
    fake.set(dialect="typed")
    unmeasured()
    new = tuner.retune()
    assert "--spec-draft-n-max 8" in " ".join(new.recommended.argv)
    assert {"-md", "--spec-draft-n-max", "--top-k", "-1"} <= set(new.scenario.pinned)


def test_variables_that_the_answer_unset_stay_unset_without_them(tuned, unmeasured, monkeypatch):
    monkeypatch.setenv("LLAMA_ARG_THREADS", "3")
    old = tuned()
    monkeypatch.delenv("LLAMA_ARG_THREADS")
    assert what_changed(old) == []
    unmeasured()
    assert "LLAMA_ARG_THREADS" in tuner.retune(force=True).recommended.unset


def test_a_server_that_moved_is_stale_and_can_be_followed(tuned, fake, unmeasured, spectune):
    tuned()
    moved = fake.server.rename(fake.server.with_name("moved"))
    assert spectune("retune", "--check").status == 3
    result = spectune("retune")
    assert (result.status, "--server" in result.err) == (2, True)
    unmeasured()
    assert tuner.retune(server=moved).recommended.argv[0] == str(moved)


def test_a_profile_with_no_fingerprint_is_stale(spectune):
    result = spectune("retune", REAL_PROFILE, "--check", "--json")
    assert (result.status, len(result.json["changes"])) == (3, 1)


@pytest.mark.parametrize(("seconds", "is_slowdown"), [(0.8, False), (1.05, False), (1.21, True)])
def test_a_slowdown_is_judged_on_the_requests_that_both_runs_timed(seconds, is_slowdown):
    def timed(config, **requests):
        samples = [Sample(name, s, 10, 0, 85, s) for name, s in requests.items()]
        return replace(any_.trials[0], config=config, outcome=Outcome.OK, samples=samples)

    any_ = replace(real_profile(), confirmation=None)
    winner, plain = any_.recommended.config, any_.baseline.config
    old = replace(any_, trials=[timed(plain, a=5), timed(winner, a=1, b=0.1)])
    new = replace(any_, trials=[timed(plain, a=seconds, c=9), timed(winner, a=0.1)])
    drift = measure_drift(old, new)
    assert (drift.tokens_per_second_before, drift.is_slowdown) == (85, is_slowdown)
    assert drift.tokens_per_second_now == pytest.approx(85 / seconds)
    assert measure_drift(old, replace(new, workload=replace(new.workload, digest="x"))) is None


def test_a_busy_processor_puts_off_an_unattended_retune_twice_at_most(
    tuned, fake, spectune, unmeasured, monkeypatch
):
    tuned()
    monkeypatch.setattr("psutil.cpu_percent", lambda seconds: 95)
    plans = unmeasured()
    assert spectune("retune", "--unattended").status == 0
    fake.set(dialect="typed")
    for launched in (0, 0, 1):
        result = spectune("retune", "--unattended", *HOOKS)
        assert (result.status, result.out, result.err, len(plans)) == (0, "", "", launched)
    text = retune_log().read_text()
    assert (text.count("up to date"), text.count("Put off"), text.count("Verdict")) == (1, 2, 1)
    assert not Path("hooks").exists()


def test_a_gpu_that_stays_busy_puts_off_an_unattended_retune_and_then_is_reported(
    tuned, fake, monkeypatch
):
    monkeypatch.setattr(crowding, "why_busy", lambda cards: "A GPU is busy.")
    fake.set(devices=CARD.format(8000))
    old = tuned()
    for error in (tuner.DeviceBusy, tuner.DeviceBusy, tuner.MeasurementError):
        with pytest.raises(error, match="GPU is busy") as raised:
            crowding.insist_on_quiet(old, Wishes(before="true"))
    assert "3 times in a row" in str(raised.value)


@pytest.mark.parametrize(("at_work", "why"), [(False, None), (True, "answering"), (None, "a GPU")])
def test_an_amd_card_that_reads_busy_is_judged_by_its_servers_slots(
    tuned, fake, monkeypatch, at_work, why
):
    def card(source, name):
        identity = Identity(source, name=name)
        return SimpleNamespace(identity=identity, memory=lambda: None, busy_percent=lambda: 100)

    fake.set(devices=CARD.format(8000))
    old = tuned()
    cards = [card("drm", old.gpus[0].description), card("nvml", "one that the profile never used")]
    monkeypatch.setattr("psutil.cpu_percent", lambda seconds: 0)
    monkeypatch.setattr(crowding, "find_sensors", lambda: cards)
    monkeypatch.setattr(crowding, "running_servers", lambda: ["a server"])
    monkeypatch.setattr(crowding, "is_at_work", lambda server: at_work)
    with pytest.raises(tuner.DeviceBusy, match=why) if why else nullcontext():
        crowding.insist_on_quiet(old, Wishes(before="true"))


def test_a_crowded_card_or_another_tuner_puts_off_an_unattended_retune(
    tuned, fake, spectune, monkeypatch
):
    monkeypatch.setattr(crowding, "why_busy", lambda cards: None)
    fake.set(devices=CARD.format(8000))
    tuned()
    fake.set(dialect="typed", devices=CARD.format(3000))
    assert spectune("retune", "--unattended").status == 0
    with claim_devices("other", [], print):
        assert spectune("retune", "--unattended", *HOOKS).status == 0
    assert retune_log().read_text().count("Put off") == 2
    assert not fake.journal("argv")
    assert not Path("hooks").exists()


def test_an_unattended_failure_is_logged_and_printed_and_the_log_is_bounded(spectune, monkeypatch):
    monkeypatch.setattr(log, "MOST_BYTES", 500)
    for _ in range(20):
        result = spectune("retune", "missing", "--unattended")
    assert (result.status, "No profile" in result.err) == (2, True)
    assert "Failed. No profile" in retune_log().read_text()
    assert sum(path.stat().st_size for path in state_folder().iterdir()) <= 1000


def test_the_copy_of_the_prompts_is_private_and_no_older_one_stays(tuned, fake):
    tuned()
    fake.workload.write_text(fake.workload.read_text().replace("Stock", "Guest"))
    tuned(space=None)
    (copy,) = state_folder().glob("copies/mine/*")
    assert "Guest list" in copy.read_text()
    assert [path.stat().st_mode & 0o077 for path in (copy, copy.parent)] == [0, 0]


def test_a_file_that_only_shares_a_name_is_kept_apart_from_the_saved_profile(tuned, spectune):
    mine = tuned()
    Path("mine.json").write_text(to_json(mine))
    Path("theirs.json").write_text(to_json(replace(real_profile(), name="mine")))
    for name in ("mine", "theirs"):
        assert spectune("export", f"{name}.json", "--to", "sh", "--output", name).status == 0
    assert [path.name for path, _ in exports_of("mine")] == ["mine"]
    with pytest.raises(tuner.InputError, match="Another profile is saved as mine"):
        tuner.retune("theirs.json")


def test_a_file_whose_command_cannot_be_written_safely_is_refused(spectune):
    profile = real_profile()
    command = replace(profile.recommended, env={"A B": "1"})
    Path("theirs.json").write_text(to_json(replace(profile, recommended=command)))
    result = spectune("retune", "theirs.json")
    assert (result.status, "not a variable's name" in result.err) == (2, True)


def tune_for_real(fake, space, **settings):
    write_workload(fake.workload, echo_records(24))
    fake.set(seconds=0.04, gains={"ngram-simple": 4}, **settings)
    return tuner.tune(fake.model, workload=fake.workload, space=space, name="mine", ctx=256)


def test_after_a_retune_one_gain_is_shown_and_it_is_against_the_first_command(
    fake, one_trial_space, spectune
):
    tune_for_real(fake, one_trial_space)
    fake.set(dialect="newest", gains={"ngram-simple": 2.5})
    screen, new = spectune("retune").out, tuner.load_profile("mine")
    assert (new.verdict, new.speedup, new.gain) == ("keep", new.first_race.speedup, new.speedup)
    launched = [launch["argv"] for launch in fake.journal("argv")[-4:]]
    assert sum("--spec-type" in argv for argv in launched) == 2
    assert spectune("export", "--to", "json").json["speedup"]["estimate"] == new.speedup.estimate
    for shown in (screen, spectune("list").out, spectune("report", "--to", "markdown").out):
        assert f"{new.speedup.estimate:.2f}" in shown


def test_an_upgrade_that_changes_no_speed_costs_one_launch_of_the_first_command(
    fake, one_trial_space, monkeypatch
):
    monkeypatch.setattr("tuner.search.rematch._UNCHANGED", 1.4)  # whatever the noise
    old = tune_for_real(fake, one_trial_space)
    monkeypatch.setattr("tuner.search.procedure.Searcher.search", lambda *_: None)
    for _ in range(2):
        before, new = len(fake.journal("argv")), tuner.retune("mine", force=True)
        launched = [launch["argv"] for launch in fake.journal("argv")[before:]]
        assert sum("--spec-type" not in argv for argv in launched) == 1
        assert (new.gain, "the result of that race stands" in new.reason) == (old.gain, True)
        assert "That race was run in the tune" in evidence(new)

    write_workload(fake.workload, echo_records(26))
    assert tuner.retune("mine").gain != old.gain


def test_an_unconfirmed_tune_is_settled_by_the_command_that_it_names(
    fake, one_trial_space, spectune, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setattr("tuner.search.procedure.race", lambda *_: None)
        old = tune_for_real(fake, one_trial_space)
    assert (old.verdict, "run `spectune retune mine`." in old.reason) == ("unconfirmed", True)
    assert (spectune("retune", "--check").status, spectune("retune", "--unattended").status) == (
        0,
        0,
    )
    assert load_history("mine") == [old]
    new = tuner.retune("mine")
    assert (new.verdict, new.recommended, new.baseline) == ("faster", old.recommended, old.baseline)
    steps = {trial.step for trial in new.trials[len(old.trials) + 1 :]}
    assert (steps, new.gain) == ({"confirm"}, new.confirmation.speedup)


def test_an_answer_that_has_become_slower_than_the_first_command_gives_way_to_it(
    fake, one_trial_space, spectune, monkeypatch
):
    old = tune_for_real(fake, one_trial_space)
    spectune("export", "--to", "sh", "--output", "serve.sh")
    fake.set(dialect="newest", gains={"ngram-simple": 0.25})
    monkeypatch.setattr("tuner.search.procedure.Searcher.search", lambda *_: None)
    new = tuner.retune("mine")
    assert (new.verdict, new.recommended.argv) == ("keep", old.baseline.argv)
    assert "--spec-type" not in Path("serve.sh").read_text()


def test_the_sequel_to_a_later_unconfirmed_tune_leaves_a_confirmed_export_alone(
    fake, one_trial_space, spectune, monkeypatch
):
    tune_for_real(fake, one_trial_space)
    spectune("export", "--to", "sh", "--output", "serve.sh")
    exported = Path("serve.sh").read_text()
    with monkeypatch.context() as patch:
        patch.setattr("tuner.search.procedure.race", lambda *_: None)
        tune_for_real(fake, one_trial_space)
    fake.set(gains={"ngram-simple": 0.3})
    assert (tuner.retune("mine").verdict, Path("serve.sh").read_text()) == ("keep", exported)
