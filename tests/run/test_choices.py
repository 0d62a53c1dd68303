"""Quants, drafters and settings in whole runs against the fake server."""

from pathlib import Path

import pytest

import tuner
from tests.rigs.files import echo_records, write_headed, write_model, write_workload
from tuner.core.wishes import Wishes
from tuner.run.plan import make_plan

SCORER = """#!/bin/sh
echo "$@" >> scored
case "$*" in
*"--kl-divergence-base "*" --kl-divergence"*)
    printf 'Mean PPL(Q)   :  7.5 ± 0.1\nMean PPL(base) :  7.0 ± 0.1\n'
    printf 'Mean    KLD:   0.120400 ± 0.001\nSame top p: 88.5 ± 0.5 %%\n' ;;
*) echo 'perplexity: calculating perplexity over 2 chunks'; echo 'Final estimate: PPL = 7' ;;
esac
"""
TOOL = {"type": "function", "function": {"name": "ls", "description": "Lists", "parameters": {}}}


def kinds_in(space):
    return [kind.type for kind in space.kinds]


@pytest.fixture
def tune(fake):
    fake.set(seconds=0.04)

    def run(space="quants = true", records=None, **options):
        Path("space.toml").write_text(space)
        workload = write_workload(Path("w.jsonl"), records or echo_records(6))
        return tuner.tune(fake.model, workload=workload, space="space.toml", ctx=512, **options)

    return run


@pytest.fixture
def quant(fake):
    fake.set(gains={"half.gguf": 8})
    scorer = fake.server.with_name("llama-perplexity")
    scorer.write_text(SCORER)
    scorer.chmod(0o755)
    return str(write_model(Path("half.gguf").absolute(), half=True))


def test_a_refusal_names_the_limit_that_admits_the_quant_and_its_score_is_cached(
    tune, quant, spectune
):
    refused = tune()
    assert (refused.verdict, [point.config.quant for point in refused.pareto]) == ("keep", [None])
    (trade_off,) = refused.trade_offs
    assert (trade_off.config.model, refused.skipped[-1].what) == (quant, quant)
    assert refused.quants[1].quality.top_token_agreement == 0.885
    shown = spectune("show").out
    assert "perplexity 7.50 against 7.00). --max-kld 0.123 would admit it" in shown
    assert "cannot show rare errors" in shown

    close = tune(max_kld=0.121)
    assert (close.verdict, "too close for the score" in close.trade_offs[0].why) == ("keep", True)

    admitted = tune(max_kld=0.123)
    assert (admitted.verdict, admitted.changes.added) == ("faster", [["-m", quant]])
    assert len(Path("scored").read_text().splitlines()) == 2
    assert [path.suffix for path in Path("state/quality").iterdir()] == [".json"]


def test_without_a_scorer_a_faster_quant_is_only_a_trade_off(tune, quant, fake):
    fake.server.with_name("llama-perplexity").unlink()
    profile = tune()
    assert (profile.verdict, profile.trade_offs[0].quality) == ("keep", None)
    assert "llama-perplexity is neither" in profile.trade_offs[0].why


def test_keep_quant_launches_no_other(tune, quant):
    profile = tune(keep_quant=True)
    assert ({t.config.quant for t in profile.trials}, profile.skipped[0].what) == ({None}, quant)


def test_a_lossy_cache_is_held_to_the_same_limit(tune, quant, fake):
    faster = """\ncase "$*" in *q8_0*) export FAKE_SECONDS=0.005;; esac\n"""
    fake.server.write_text(fake.server.read_text().replace("\n", faster, 1))
    profile = tune("quants = false\n[runtime]\nkv_type = ['q8_0']\nthreads = [64]")
    assert 64 in {trial.config.runtime.threads for trial in profile.trials}
    assert "-ctk q8_0 -ctv q8_0 -c 4096" in Path("scored").read_text()
    assert [each.config.runtime.kv_type for each in profile.trade_offs] == ["q8_0"]
    assert profile.recommended.config.runtime.kv_type is None


@pytest.mark.parametrize(
    ("fault", "why"),
    [
        ("no-tools", "no tool call parsed"),
        ("no-cache", "it breaks the prompt cache on a follow-up turn"),
        ("no-images", "it breaks requests with an image"),
    ],
)
def test_a_drafter_that_breaks_what_the_baseline_did_cannot_win(tune, fake, fault, why):
    fake.set(gains={"ngram-simple": 8}, faults={"ngram-simple": fault})
    records = [{"prompt": f"List folder {n}", "tools": [TOOL]} for n in range(6)]
    projector = write_model(Path("projector.gguf"), architecture="clip")
    profile = tune(
        "[drafters.ngram-simple]\nn_max = [8, 16]", records, pinned=["-mm", str(projector)]
    )
    assert (profile.verdict, profile.recommended.config.drafters) == ("keep", ())
    assert why in profile.findings[0].why


def test_the_gain_is_given_for_each_category(tune, fake, spectune):
    fake.set(gains={"ngram-simple": 8})
    records = [record | {"category": "ab"[n % 2]} for n, record in enumerate(echo_records(12))]
    profile = tune("[drafters.ngram-simple]", records)
    assert [(gain.category, gain.speedup > 1) for gain in profile.confirmation.categories] == [
        ("a", True),
        ("b", True),
    ]
    assert "Gain by kind of prompt: a " in spectune("show").out


def test_on_the_newest_dialect_a_draft_model_is_named_by_type_and_drafts(tune, fake):
    fake.set(dialect="newest")
    write_model(Path("small.gguf"), blocks=range(1))
    trial = tune("[drafters.draft-simple]\nn_max = 4").trials[1]
    assert (trial.outcome, "draft-simple" in trial.argv) == ("ok", True)


def test_an_unknown_dialect_keeps_the_users_drafter_and_searches_the_rest(tune, fake, quant):
    fake.set(dialect="fork")
    profile = tune(
        "extends = 'default'", from_command="llama-server --spec-type mtp:n_max=2", max_kld=1
    )
    assert profile.changes.added[-1] == ["-m", quant]
    assert all("mtp:n_max=2" in trial.argv for trial in profile.trials)
    assert "kept as typed" in next(each.why for each in profile.skipped if each.what == "drafters")


@pytest.mark.parametrize(("dialect", "has_mtp"), [("typed", True), ("one-type", False)])
def test_a_head_in_another_quant_is_offered_only_where_the_build_has_mtp(fake, dialect, has_mtp):
    fake.set(dialect=dialect)
    write_headed(fake.model, "no-mtp")
    write_headed(Path("headed.gguf"), half=True)
    plan = make_plan(Wishes(fake.model))
    assert ("draft-mtp" in kinds_in(plan.space), bool(plan.space.quants)) == (has_mtp, has_mtp)
    assert ("draft-mtp" in [skipped.what for skipped in plan.skipped]) or has_mtp


def test_a_repeat_penalty_is_warned_of(fake):
    def notes(**settings):
        workload = write_workload(Path("w.jsonl"), [{"prompt": "Hello", **settings}])
        return " ".join(make_plan(Wishes(fake.model, workload)).notes)

    assert "repeat_penalty 1.1" in notes(repeat_penalty=1.1)
    assert "penalty" not in notes(repeat_penalty=1)


def test_the_quick_space_sets_two_minutes_and_the_thorough_one_adds_settings(fake):
    quick, thorough = (make_plan(Wishes(fake.model, space=name)) for name in ("quick", "thorough"))
    assert (quick.budget_seconds, quick.space.runtime) == (120, {})
    assert make_plan(Wishes(fake.model, space="quick", budget="5m")).budget_seconds == 300
    assert thorough.space.runtime["flash_attention"] == [False]
    assert thorough.space.runtime["kv_type"] == ["q8_0", "q5_0", "q4_0"]
    assert (thorough.search_launches, quick.search_launches) == (30, 12)


@pytest.mark.parametrize("kind", ["ngram-map-k", "ngram-map-k4v", "ngram-cache"])
def test_a_drafter_whose_gain_fades_is_tried_only_if_it_is_asked_for(fake, kind):
    fake.set(dialect="newest")
    usual = make_plan(Wishes(fake.model))
    assert kinds_in(usual.space) == ["ngram-simple", "ngram-mod"]
    assert any(each.what == kind and "fades" in each.why for each in usual.skipped)
    Path("own.toml").write_text(f"extends = 'default'\n[drafters.{kind}]")
    named = make_plan(Wishes(fake.model, space="own.toml"))
    assert kinds_in(named.space) == [kind, "ngram-simple", "ngram-mod"]
    assert kinds_in(make_plan(Wishes(fake.model, pinned=["--spec-type", kind])).space) == [kind]


def test_a_pinned_t_keeps_tb_too(fake):
    free, pinned = (make_plan(Wishes(fake.model, pinned=words)) for words in ([], ["-t", "64"]))
    assert ("batch_threads" in free.space.runtime) == ("threads" in free.space.runtime)
    assert not {"threads", "batch_threads"} & pinned.space.runtime.keys()


def test_keep_quant_keeps_the_kv_type_too_unless_the_users_space_names_some(fake):
    Path("own.toml").write_text("[runtime]\nkv_type = ['q8_0']\nsplit_mode = ['tensor']")
    usual, own = (
        make_plan(Wishes(fake.model, keep_quant=True, space=s)) for s in (None, "own.toml")
    )
    assert (usual.space.runtime.get("kv_type"), own.space.runtime["kv_type"]) == (None, ["q8_0"])
    assert ["split mode" in [s.what for s in plan.skipped] for plan in (usual, own)] == [0, 1]


def test_a_pinned_file_that_is_a_head_is_not_launched_as_a_draft_model(fake):
    fake.set(dialect="newest")
    write_headed(fake.model, "no-mtp")
    head = write_headed(Path("head.gguf"), "head-only")
    assert kinds_in(make_plan(Wishes(fake.model, pinned=["-md", str(head)])).space) == ["draft-mtp"]


def test_a_pinned_drafter_is_never_taken_away(fake):
    space = make_plan(Wishes(fake.model, pinned=["--spec-type", "ngram-mod"])).space
    assert (kinds_in(space), space.allows_no_drafter) == (["ngram-mod"], False)
