"""Replays and depth curves, and what the search makes of them in simulated worlds."""

import random
from dataclasses import replace

import pytest

from tests.rigs.runs import PLAIN, findings_of, kind_of, trials_of, winner
from tests.rigs.texts import make_text, play
from tests.rigs.world import World
from tests.rigs.world_bench import WorldBench, space_of, tune_in
from tests.rigs.worlds import OPEN
from tuner.core.config import Drafter
from tuner.core.measurement import Ability, Outcome, Sample, Trace, Transcript
from tuner.core.profile import Step, Verdict
from tuner.core.settings import MTP
from tuner.core.timing import TIE
from tuner.predict.curves import fit_curve
from tuner.predict.replay import Replay

EDITS, MTP_CODE = OPEN["CPU, code edits"], OPEN["fast card, MTP, new code"]


def searched(profile):
    return trials_of(profile, Step.SEARCH)


def tuned(world, seed, **options):
    return tune_in(WorldBench(world, seed), **options)


def with_depth(depth):
    return replace(PLAIN, drafters=(Drafter(MTP, n_max=depth, n_min=0, p_min=0),))


def test_a_replay_counts_drafts_as_the_server_would():
    code = list(range(100, 130))
    reply = [*code[:12], 7, *code[13:]]
    replay = Replay(Transcript("", [1, 2, *code, 3], reply, max_tokens=30))
    steps = replay.steps(Drafter("ngram-simple", lookup=3, n_max=16))
    # Three tokens find the place; 9 of 16 are kept up to the edit; the last draft meets the limit.
    assert (steps.drafts, steps.accepted, steps.undrafted) == ({16: 1, 13: 1}, 22, 5)


def test_k4v_drafts_nothing_where_earlier_matches_disagree():
    prompt = [0, 1, 2, 3, 4, 5, 1, 2, 6, 7, 8, 9, 10, 11]
    replay = Replay(Transcript("", prompt, [1, 2, 12, 13], max_tokens=30))
    kinds = ("ngram-map-k", "ngram-map-k4v")
    assert [replay.steps(Drafter(kind, lookup=2, n_max=3)).drafted for kind in kinds] == [3, 0]


@pytest.mark.parametrize(
    ("kind", "lookup", "drafts"),
    [("ngram-mod", 4, {39: 1}), ("ngram-mod", 6, {}), ("ngram-simple", 4, {})],
)
def test_ngram_mod_with_a_short_lookup_drafts_the_reply_before(kind, lookup, drafts):
    turn, opening = [1, 2, 3, 4], 5
    before = Transcript("", [10, 11, *turn], [opening, *range(100, 139)], 100)
    transcript = Transcript("", [*range(20, 90), *turn], [opening, *range(200, 239)], 100)
    steps = Replay(transcript, before=before).steps(Drafter(kind, lookup=lookup, n_max=64, n_min=8))
    assert (steps.drafts, steps.accepted) == (drafts, 0)


@pytest.mark.parametrize("kind", ["ngram-simple", "ngram-map-k", "ngram-map-k4v"])
def test_the_reply_before_means_nothing_to_the_other_kinds(kind):
    text = make_text(random.Random(0), 120, copies=True)
    transcript, drafter = (
        Transcript("", text.prompt, text.reply, 120),
        Drafter(kind, lookup=6, n_max=32),
    )
    alone = Replay(transcript).steps(drafter)
    assert alone.accepted
    assert Replay(transcript, before=transcript).steps(drafter) == alone


def test_a_cut_reply_does_not_hide_what_a_long_draft_costs_or_gains():
    code = list(range(100, 400))
    transcript = Transcript("", [1, 2, *code, 3], [*code[:20], 7, *code[21:40]], max_tokens=40)
    replay = Replay(transcript, max_tokens=300, natural_tokens=200)
    drafter = Drafter("ngram-simple", lookup=3, n_max=100)
    assert replay.steps(drafter).drafts == {36: 1, 15: 1}
    whole = replay.steps(drafter, whole=True)
    # 33 are seen to be kept, with one miss; at that rate the last draft keeps 22 more.
    assert (whole.drafts, whole.accepted) == ({100: 2}, 55)


@pytest.mark.parametrize("seed", range(8))
def test_a_replay_agrees_with_a_plain_implementation(seed):
    rng = random.Random(seed)
    text = make_text(rng, 120, copies=True)
    drafter = Drafter("ngram-simple", lookup=rng.randint(4, 16), n_max=rng.randint(16, 128))
    drafts, undrafted = play(text, drafter, 120)
    steps = Replay(Transcript("", text.prompt, text.reply, 120)).steps(drafter)
    assert (steps.drafted, steps.undrafted) == (sum(n for n, _ in drafts), undrafted)


def launch(depth, chance=0.84, cost=0.11, clamp=99):
    """As on an RTX 5090 with Python: 61.4 * (1 + a + ... + a^n) / (1 + 0.11n)."""
    depth = min(depth, clamp)
    accepted = round(100 * sum(chance**n for n in range(1, depth + 1)))
    seconds = 100 * (1 + cost * depth) / 61.4
    return [Sample("a", seconds, 0, 0, 101 + accepted, seconds, 100 * depth, accepted)]


def test_one_launch_gives_the_whole_depth_curve():
    curve = fit_curve({3: launch(3)}, 1 / 61.4)
    for depth, published in {1: 98.1, 2: 130.1, 4: 162.6, 6: 160.1}.items():
        assert 61.4 / curve.cost(depth) == pytest.approx(published, rel=0.06)


def test_a_collapsed_launch_stays_out_of_the_curve_and_ends_it():
    curve = fit_curve({3: launch(3), 5: launch(5, cost=3)}, 1 / 61.4)
    assert (curve.draft_cost, curve.cost(5)) == (pytest.approx(0.11), None)


def test_a_drafter_that_the_server_cuts_short_gains_nothing_deeper():
    curve = fit_curve({15: launch(15, clamp=7)}, 1 / 61.4)
    assert curve.cost(30) == curve.cost(7) != curve.cost(6)


def test_the_first_ngram_launch_is_already_near_the_best_and_its_prompts_stay_out_of_the_race():
    profile = tune_in(bench := WorldBench(EDITS, 0))
    first, finalist = searched(profile)[0].config, winner(profile)
    assert EDITS.true_seconds(first) < 1.05 * EDITS.true_seconds(finalist)
    raced = {sample.request for t in trials_of(profile, Step.CONFIRM) for sample in t.samples}
    assert len(bench.traced) > len(profile.trials[0].samples)
    assert raced
    assert raced.isdisjoint(bench.traced)


def test_the_first_ngram_launch_is_not_held_to_the_grid():
    kinds = [kind for kind in space_of(EDITS).kinds if kind.is_ngram]
    grid = {drafter for kind in kinds for drafter in (*kind.grid(), *kind.starting_points(None))}
    assert any(searched(tuned(EDITS, seed))[0].config.drafters[0] not in grid for seed in (0, 1))


def test_the_best_prediction_comes_before_a_lone_ngram_drafter_that_cannot_win():
    profile = tuned(OPEN["AMD card, MTP, mixed"], 20)
    head, stack, *_ = (trial.config.drafters for trial in searched(profile))
    assert [[d.is_ngram for d in each] for each in (head, stack)] == [[False], [True, False]]


def test_a_kind_that_is_replayed_as_far_behind_a_head_is_not_launched():
    profile = tuned(replace(MTP_CODE, edits=0.3), 0)
    assert "unlikely to win" in findings_of(profile)["ngram-map-k4v"]
    assert "ngram-map-k4v" not in {kind_of(trial.config) for trial in profile.trials}


def test_a_map_drafter_is_not_taken_at_its_replays_word():
    for profile in (tuned(EDITS, seed) for seed in (0, 1)):
        assert kind_of(searched(profile)[0].config) == "ngram-simple"
        assert any("map" in kind_of(trial.config) for trial in searched(profile))


def test_a_head_is_tried_on_the_quant_with_room_for_it_though_another_leads_without():
    profile = tuned(OPEN["a quant that does not fit"], 33)
    plain = [trial for trial in searched(profile) if trial.speed and not trial.config.drafters]
    alone = {trial.config.model: trial.speed.seconds_per_request for trial in plain}
    assert alone["Q4_K_M"] < TIE * alone["IQ4_XS"]
    config = winner(profile)
    assert (config.model, config.drafters[-1].type) == ("IQ4_XS", MTP)


def test_an_ngram_gain_found_on_the_roomy_quant_is_carried_back_to_the_leader():
    world = OPEN["a quant that does not fit"]
    useless = replace(world.guessers[0], chances=(0.1,))
    profile = tuned(replace(world, guessers=(useless,)), 33)
    drafted = [t.config for t in searched(profile) if kind_of(t.config) == "ngram-simple"]
    assert [config.model for config in drafted[:2]] == ["IQ4_XS", "Q4_K_M"]


def test_after_the_best_prediction_crashes_a_coarser_one_is_tried(monkeypatch):
    first = searched(tuned(EDITS, 0))[0].config
    measure = WorldBench.measure

    def crashing(self, config, *args):
        measurement = measure(self, config, *args)
        crashed = replace(measurement, outcome=Outcome.CRASHED, samples=())
        return crashed if config == first else measurement

    monkeypatch.setattr(WorldBench, "measure", crashing)
    second = searched(tuned(EDITS, 0))[1]
    assert (kind_of(second.config), second.outcome) == (kind_of(first), Outcome.OK)


@pytest.mark.parametrize("tokens", [40, 38])
def test_a_cut_reply_is_played_on_though_its_text_came_back_as_fewer_tokens(tokens):
    transcript = Transcript("edit", range(300), range(10, 10 + tokens), 40)
    drafter = Drafter("ngram-simple", lookup=4, n_max=128)
    assert Replay(transcript, 200, 200).steps(drafter, whole=True).accepted > 2 * tokens


def test_two_lucky_prompts_do_not_crown_a_drafter_that_cannot_be_replayed():
    profile = tuned(OPEN["slow machine"], 1)
    assert "ngram-cache" in {kind_of(trial.config) for trial in searched(profile)}
    assert [drafter.is_ngram for drafter in winner(profile).drafters] == [True, False]


@pytest.mark.parametrize("seed", [6, 8, 13])
def test_an_ngram_drafter_that_adds_nothing_is_never_stacked(seed):
    profile = tuned(OPEN["MTP whose default loses"], seed)
    assert max(len(trial.config.drafters) for trial in profile.trials) == 1


def test_one_bad_depth_does_not_rule_a_drafter_out():
    world = OPEN["MTP whose default loses"]
    assert world.true_seconds(with_depth(3)) > world.true_seconds(PLAIN)
    profile = tuned(world, 0)
    assert (profile.verdict, kind_of(winner(profile))) == (Verdict.FASTER, MTP)


def test_an_ngram_drafter_is_stacked_on_a_head_where_both_help():
    config = winner(tuned(replace(MTP_CODE, edits=1, small_batch_cost=0.02), 0))
    assert [drafter.is_ngram for drafter in config.drafters] == [True, False]


def test_with_nothing_to_gain_the_run_ends_early_and_says_why():
    profile = tuned(replace(EDITS, edits=0), 0, budget=600)
    assert (profile.verdict, len(searched(profile)) <= 4) == (Verdict.KEEP, True)
    assert profile.elapsed_seconds < 400
    assert "no setting of it gains" in findings_of(profile)["ngram-map-k"]


def test_a_replay_that_the_launches_belie_is_dropped(monkeypatch):
    def unrelated(self, config, requests, *_):
        return Trace([Transcript(r.id, range(50), range(50, 150), 128) for r in requests])

    monkeypatch.setattr(WorldBench, "trace", unrelated)
    profile = tuned(EDITS, 0)
    assert profile.verdict is Verdict.FASTER
    assert not any("replayed" in why for why in findings_of(profile).values())


def test_a_clear_loser_is_stopped_after_a_few_requests():
    profile = tuned(MTP_CODE, 0)
    loser = next(trial for trial in searched(profile) if kind_of(trial.config) != MTP)
    assert (loser.outcome, len(loser.samples)) == (Outcome.RACED_OUT, pytest.approx(2.5, abs=0.5))
    assert len(profile.trials[0].samples) == 8


@pytest.mark.parametrize("name", ["slow machine", "agent"])
def test_a_slow_run_is_confirmed_within_the_hour(name):
    profile = tuned(OPEN[name], 0)
    assert (profile.verdict, profile.elapsed_seconds <= 3600) == (Verdict.FASTER, True)


def test_replies_too_long_for_the_budget_are_cut_and_weighted_at_their_natural_length():
    world = replace(
        OPEN["slow machine"], edits=0, reply_tokens=(900, 1100), prefill_tokens_per_second=2
    )
    profile = tuned(world, 0)
    truth = world.true_seconds(PLAIN) / world.true_seconds(winner(profile))
    assert profile.speedup.estimate == pytest.approx(truth, rel=0.08)
    assert max(sample.generated_tokens for sample in profile.trials[1].samples) < 400
    assert any("replies are cut" in note for note in profile.notes)


def test_a_retune_follows_a_changed_optimum_in_two_launches():
    dearer = replace(MTP_CODE, small_batch_cost=0.4)
    profile = tuned(dearer, 0, earlier_winner=with_depth(8))
    assert len(searched(profile)) <= 2
    best = min(dearer.true_seconds(with_depth(depth)) for depth in range(1, 9))
    assert dearer.true_seconds(winner(profile)) < 1.03 * best


def test_a_shallow_draft_is_tried_where_the_first_depth_fell_off_a_step(monkeypatch):
    monkeypatch.setattr(World, "batch_cost", lambda self, drafted: 1 if drafted < 2.5 else 6)
    config = winner(tuned(MTP_CODE, 0))
    assert config.drafters[0].n_max in (1, 2)


def test_when_the_leader_fails_its_proof_one_that_was_stopped_behind_it_wins(monkeypatch):
    measure = WorldBench.measure

    def breaks_mtp(self, config, requests, *rest):
        measurement = measure(self, config, requests, *rest)
        is_mtp = any(drafter.type == MTP for drafter in config.drafters)
        return replace(measurement, abilities={Ability.IMAGES: not is_mtp} if rest[-1] else {})

    monkeypatch.setattr(WorldBench, "measure", breaks_mtp)
    (head,) = MTP_CODE.guessers
    world = replace(MTP_CODE, edits=0.5, guessers=(replace(head, chances=(0.95,)),))
    profile = tuned(world, 0)
    assert (profile.verdict, [d.is_ngram for d in winner(profile).drafters]) == ("faster", [True])
