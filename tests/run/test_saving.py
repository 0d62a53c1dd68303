"""Whole runs on the fake server, and which of them a name or an exported file ends up with."""

import signal
from pathlib import Path

import pytest

import tuner
from tuner.core.events import Saved, TrialFinished
from tuner.run.retuning import renewing

SERVICE = "llama-server -m big.gguf -c 1024 --port 8123"


@pytest.fixture
def tune(fake, one_trial_space):
    fake.set(dialect="one-type", seconds=0.02, gains={"ngram-simple": 10})

    def run(*model, stop_at=None, **options):
        def on_event(event):
            if isinstance(event, TrialFinished) and event.trial.step == stop_at:
                raise KeyboardInterrupt

        given = {"workload": fake.workload, "space": one_trial_space} | options
        return tuner.tune(*model, on_event=on_event, **given)

    return run


def test_a_stopped_tune_leaves_the_finished_answer_in_use(fake, tune, spectune):
    finished = tune(from_command=SERVICE)
    other = fake.workload.with_name("other.jsonl")
    other.write_text(fake.workload.read_text().replace("crate", "box"))
    stopped = [
        tune(from_command=SERVICE, stop_at="baseline"),
        tune(from_command=SERVICE, stop_at="baseline", workload=other, name=finished.name),
        tune("big.gguf", stop_at="baseline"),
    ]
    assert [each.name for each in stopped] == ["big-work", "big-work", "big-work-2"]
    assert tuner.load_profile() == tuner.load_profile("big-work") == finished
    assert tuner.load_profile("big-work-2") == stopped[-1]
    assert "ngram-simple" in spectune("export", "--to", "sh").out
    fake.workload.unlink()
    assert spectune("retune", "--check").status == 0  # from its copy of the workload


def test_a_default_name_is_kept_for_the_command_that_first_had_it(fake, tune):
    def name(*model, **options):
        return tune(*model, stop_at="baseline", **options).name

    fake.set(devices="  CUDA0: Card (8192 MiB, 8000 MiB free)", fits=8192)
    runs = [{"from_command": SERVICE}, {"model": "big.gguf"}, {"model": "big.gguf", "ctx": 512}]
    names = ["big-work", "big-work-2", "big-work-3"]
    assert [name(**options) for options in runs] == names
    fake.set(fits=7936)
    assert [name(**options) for options in runs] == names


@pytest.mark.parametrize("name", [None, "coder"])
def test_after_an_upgrade_the_service_restarts_on_its_own_new_command(fake, tune, spectune, name):
    tune(from_command=SERVICE, name=name)
    spectune("export", "--to", "sh", "--output", "serve.sh")
    assert "--draft-max" in Path("serve.sh").read_text()
    tune("big.gguf", name=name, ctx=512)
    fake.set(dialect="typed")
    assert spectune("retune", "--before", "true", "--after", "cp serve.sh seen").status == 0
    script = Path("seen").read_text()
    assert script == Path("serve.sh").read_text()
    assert all(word in script for word in ("--port 8123", "-c 1024", "--spec-ngram-simple-size-m"))


def test_an_interrupt_cannot_come_between_a_retunes_profile_and_its_exports(
    fake, tune, spectune, monkeypatch
):
    tune(from_command=SERVICE)
    spectune("export", "--to", "sh", "--output", "serve.sh")
    fake.set(dialect="typed")
    keep = renewing.keep

    def keep_then_interrupt(*given):
        kept = keep(*given)
        signal.raise_signal(signal.SIGINT)
        return kept

    monkeypatch.setattr(renewing, "keep", keep_then_interrupt)
    events, was = [], signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            tuner.retune(on_event=events.append)
    finally:
        signal.signal(signal.SIGINT, was)
    assert any(isinstance(event, Saved) for event in events)
    assert "--draft-max" not in Path("serve.sh").read_text()


def test_a_tune_that_ends_unconfirmed_leaves_the_confirmed_answer_in_use(tune, monkeypatch):
    confirmed = tune(from_command=SERVICE)
    monkeypatch.setattr("tuner.search.study.searching.search_deadline", lambda run: 0)
    hurried = tune(from_command=SERVICE)
    assert (hurried.verdict, hurried.name) == ("unconfirmed", confirmed.name)
    assert tuner.load_profile() == confirmed
    other = tune(from_command=f"{SERVICE}4", name=confirmed.name)
    assert tuner.load_profile() == other


def test_a_retune_names_other_profiles_whose_files_are_for_the_old_build(fake, tune, spectune):
    for name in ("first", "second"):
        tune(from_command=SERVICE, name=name)
        spectune("export", "--to", "sh", "--output", name)
    fake.set(dialect="typed")
    assert "`spectune retune first`" in " ".join(spectune("retune").err.split())


def test_a_loss_at_depth_is_saved_and_outlasts_a_retune(tune, spectune, monkeypatch):
    with monkeypatch.context() as patch:
        for module in ("proof", "decide.depths"):  # any speed counts as a loss
            patch.setattr(f"tuner.search.{module}.SLOWER_AT_DEPTH", 0)
        profile = tune(from_command=SERVICE)
    assert "it is slower than the baseline" in profile.reason
    tuner.retune(force=True)
    assert "it is slower" in spectune("export", "--to", "sh").out


def test_a_verdict_without_the_servers_words_names_its_log(fake, tune, spectune):
    fake.set(faults={"ngram-mod": "crash"})
    profile = tune(from_command=f"{SERVICE} --spec-type ngram-mod")
    assert profile.trials[0].log in spectune("show").out
    assert "GGML_ASSERT" in Path(profile.trials[0].log).read_text()
