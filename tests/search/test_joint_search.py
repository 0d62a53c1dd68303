"""What the search makes of its models, in simulated worlds and on simulated cards."""

import math
import re
from dataclasses import replace

import optuna
import pytest

from benchmarks.simulated import SimulatedBench
from tests.rigs.cards import Cards
from tests.rigs.runs import OFFERS, PLAIN, findings_of, kind_of, space_with, trials_of, tune, winner
from tests.rigs.world import World
from tests.rigs.world_bench import WorldBench, space_of, tune_in
from tests.rigs.worlds import OPEN
from tuner.core.config import Drafter, Placement
from tuner.core.machine import Machine
from tuner.core.measurement import Ability, Outcome, Quality
from tuner.core.profile import Step, Verdict
from tuner.core.settings import MTP
from tuner.report.summary import quality_cost
from tuner.search.study.ledger import Ledger
from tuner.search.study.proposing import Proposer

EDITS, MTP_CODE = OPEN["CPU, code edits"], OPEN["fast card, MTP, new code"]


def searched(profile):
    return trials_of(profile, Step.SEARCH)


def tuned(world, seed, **options):
    return tune_in(WorldBench(world, seed), **options)


def with_depth(depth):
    return replace(PLAIN, drafters=(Drafter(MTP, n_max=depth, n_min=0, p_min=0),))


def test_the_first_ngram_launch_is_already_near_the_best_and_its_prompts_stay_out_of_the_race():
    profile = tune_in(bench := WorldBench(EDITS, 0))
    first, finalist = searched(profile)[0].config, winner(profile)
    assert EDITS.true_seconds(first) < 1.1 * EDITS.true_seconds(finalist)
    raced = {sample.request for t in trials_of(profile, Step.CONFIRM) for sample in t.samples}
    assert len(bench.traced) > len(profile.trials[0].samples)
    assert raced
    assert raced.isdisjoint(bench.traced)


def test_after_the_best_prediction_crashes_another_is_tried(monkeypatch):
    first = searched(tuned(EDITS, 0))[0].config
    measure = WorldBench.measure

    def crashing(self, config, *args):
        measurement = measure(self, config, *args)
        crashed = replace(measurement, outcome=Outcome.CRASHED, samples=())
        return crashed if config == first else measurement

    monkeypatch.setattr(WorldBench, "measure", crashing)
    second = searched(tuned(EDITS, 0))[1]
    assert (bool(second.config.ngram), second.outcome) == (True, Outcome.OK)


@pytest.mark.parametrize("seed", [6])
def test_an_ngram_drafter_that_adds_nothing_is_launched_once_and_left_out(seed):
    profile = tuned(OPEN["MTP whose default loses"], seed)
    assert (sum(bool(t.config.ngram) for t in searched(profile)), winner(profile).ngram) == (
        1,
        None,
    )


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
    assert findings_of(profile)["ngram-map-k"].startswith("not tried: predicted to be")


@pytest.mark.parametrize("name", ["slow machine", "agent"])
def test_a_slow_run_is_confirmed_within_the_hour(name):
    profile = tuned(OPEN[name], 0)
    assert (profile.verdict, profile.elapsed_seconds <= 3600) == (Verdict.FASTER, True)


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


@pytest.mark.parametrize("name", [name for name in OPEN if "slow" not in name])
def test_the_answer_is_within_a_few_percent_of_the_best_depth_and_stack(name):
    world = OPEN[name]
    answer = winner(tuned(world, 1))
    heads = [()] + [with_depth(n).drafters for n in range(1, 9) if world.guessers]
    lookups = [()] + [(Drafter("ngram-simple", lookup=8, n_max=n),) for n in (15, 63)]
    rivals = (replace(answer, drafters=(*ngram, *head)) for ngram in lookups for head in heads)
    assert world.true_seconds(answer) < 1.05 * min(map(world.true_seconds, rivals))


def test_what_a_tune_learned_predicts_the_first_launch_of_the_next_better():
    world = OPEN["MTP whose default loses"]

    def error(**options):
        trial = next(t for t in searched(tuned(world, 1, **options)) if t.config.guesser)
        return abs(math.log(sum(trial.predicted_seconds) / sum(s.seconds for s in trial.samples)))

    assert error(learned=tuned(world, 0).learned) < error() / 2


def test_a_retune_follows_an_optimum_that_an_upgrade_has_moved():
    first, dearer = tuned(MTP_CODE, 0), replace(MTP_CODE, small_batch_cost=0.8)
    profile = tuned(dearer, 0, earlier_winner=winner(first), learned=first.learned)
    best = min(dearer.true_seconds(with_depth(depth)) for depth in range(1, 9))
    assert dearer.true_seconds(winner(first)) > 1.1 * best
    assert dearer.true_seconds(winner(profile)) < 1.03 * best


def test_the_race_cuts_only_a_baseline_without_a_drafter_and_claims_the_true_gain():
    world = replace(OPEN["slow machine"], edits=0, reply_tokens=(300, 400))
    profile = tuned(world, 0)
    truth = world.true_seconds(PLAIN) / world.true_seconds(winner(profile))
    assert profile.speedup.estimate == pytest.approx(truth, rel=0.08)
    for trial in trials_of(profile, Step.CONFIRM):
        assert {s.generated_tokens < 300 for s in trial.samples} == {trial.config == PLAIN}


SMALLER = {"kv_type": ["q8_0", "q4_0"], "micro_batch_tokens": [128, 2048]}
LOSSES = {"q8_0": 0.003, "q4_0": 0.2}


def tune_nearly_fitting(mebibytes=9000, **options):
    """The whole model takes 9,500 MiB: 9,125 with a q8_0 cache, and 8,900 with -ub 128 too."""
    cards = Cards((mebibytes,), own=Placement(30))
    bench, scored = cards.bench(), []

    def score(config, replies, tokens, deadline):
        scored.append(config.runtime.kv_type)
        return Quality(LOSSES[config.runtime.kv_type], 0.97, 6.3, 6.2, 2815, 4224)

    bench.score, bench.release = score, lambda: None
    space = space_with((), runtime=SMALLER)
    return tune(bench, budget=None, space=space, machine=cards.machine(), **options), scored


def test_two_settings_that_only_together_let_every_layer_fit_are_found_and_credited():
    profile, scored = tune_nearly_fitting()
    config, why = winner(profile), findings_of(profile)
    assert (config.label, profile.verdict) == (
        "no drafter, -ngl 41 -ub 128 -ctk q8_0 -ctv q8_0",
        "faster",
    )
    assert (scored.count("q8_0"), profile.quality.kl_divergence) == (1, 0.003)
    assert "KL divergence 0.003" in quality_cost(profile)
    assert "at a depth of 4224 tokens" in quality_cost(profile)
    assert (
        "; gains 1 GPU layer" in why["-ub 128"],
        "; gains 2 GPU" in why["-ctk q8_0 -ctv q8_0"],
    ) == (
        True,
        True,
    )


def test_a_kv_type_over_the_limit_is_not_recommended_however_fast():
    profile, _ = tune_nearly_fitting(8000)
    assert {point.config.runtime.kv_type for point in profile.pareto} <= {None, "q8_0"}


def test_with_room_to_spare_no_quality_is_given_up():
    profile, scored = tune_nearly_fitting(12000)
    assert (winner(profile).label, scored, profile.quality) == ("no drafter, -ngl 41", [], None)


def test_every_value_in_the_study_is_that_of_a_launch_and_every_choice_a_parameter():
    study = optuna.create_study()
    profile, _ = tune_nearly_fitting(ledger=lambda run: Ledger(study, 0))
    usual = profile.trials[0].speed.seconds_per_request
    launched = trials_of(profile, Step.SEARCH, Step.PLACEMENT, Step.FRONT)
    assert [trial.user_attrs["launch"] for trial in study.trials] == [t.number for t in launched]
    for told, trial in zip(study.trials, launched, strict=True):
        time = trial.speed.seconds_per_request / usual
        assert math.exp(told.value) == pytest.approx(time, rel=1e-3)
        assert told.params["offload"] == trial.config.placement.gpu_layers
        assert told.params["kv_type"] == (trial.config.runtime.kv_type or "as given")
        assert set(told.constraints) == {"fails", "over the VRAM limit", "over --max-kld"}


def test_a_setting_that_only_its_row_describes_is_found():
    bench = SimulatedBench(gain=lambda config, request: 1.3 if config.runtime.threads else 1)
    space = space_with(
        (), runtime={"threads": [3]}, own_runtime={"threads": 4, "batch_threads": None}
    )
    argv = tune(bench, space=space, machine=Machine(cores=4)).recommended.argv
    assert argv[-4:] == ["-t", "3", "-tb", "4"]


def test_a_tb_that_only_keeps_the_users_value_gets_no_finding():
    bench = SimulatedBench(gain=lambda config, request: 1.3 if config.runtime.threads else 1)
    own = {"threads": 4, "batch_threads": None}
    space = space_with((), runtime={"threads": [3], "batch_threads": [2]}, own_runtime=own)
    profile = tune(bench, space=space, machine=Machine(cores=4))
    assert [each.what for each in profile.findings if each.won] == ["-t 3"]


def test_the_pruner_stops_a_clear_loser():
    study = optuna.create_study()
    bench = SimulatedBench(gain=lambda config, request: 0.4 if config.drafters else 1)
    profile = tune(bench, space=space_with(OFFERS[:1]), ledger=lambda run: Ledger(study, 0))
    loser = searched(profile)[0]
    assert (loser.outcome, len(loser.samples)) == (Outcome.RACED_OUT, 1)
    assert (study.trials[0].state.name, study.trials[0].value > 0.7) == ("PRUNED", True)


def test_a_slow_second_card_is_left_out():
    cards = Cards((12000, 6000), own=Placement(99))
    bench = cards.bench()
    bench.gain = lambda config, request: 2 if config.placement and config.placement.devices else 1
    assert cards.tune(bench=bench).recommended.argv[-2:] == ["-dev", "GPU0"]


@pytest.mark.parametrize("fast", [0, 1])
def test_the_faster_of_two_cards_of_one_size_is_filled_first(fast):
    cards = Cards((8100, 8100), own=Placement(99))

    def share_on_the_fast_card(config):
        weights = [use.weight_bytes for use in cards.uses(config)]
        return weights[fast] / sum(weights)

    bench = cards.bench()
    bench.gain = lambda config, request: cards.gain(config) / (2 - share_on_the_fast_card(config))
    assert share_on_the_fast_card(winner(cards.tune(bench=bench))) > 0.75


def test_findings_tell_what_lost_from_what_was_not_tried():
    why = findings_of(tuned(MTP_CODE, 0))
    assert why["draft-mtp"].startswith("measured to be 2.")
    assert why["ngram-map-k"].startswith("not tried: predicted to be")
    bench = SimulatedBench(gain=lambda config, request: 0.9 if config.drafters else 1)
    assert findings_of(tune(bench))["ngram-mod"].startswith("lost after trial")


def test_a_drafter_is_not_credited_with_what_the_placement_gained():
    cards = Cards(gains={"ngram-simple": 1.2})
    why = findings_of(cards.tune(offers=OFFERS[:1]))
    gains = {what: float(re.search(r"(\d\.\d+) times", text)[1]) for what, text in why.items()}
    assert gains == {
        "ngram-simple": pytest.approx(1.2, abs=0.15),
        "-ngl 25": pytest.approx(2, abs=0.3),
    }


def test_a_drafter_that_hangs_on_a_full_card_is_not_taken_for_a_cliff():
    cards = Cards()
    bench = cards.bench()
    usual = bench.outcome
    bench.outcome = lambda config: Outcome.TIMED_OUT if config.drafters else usual(config)
    profile = cards.tune(bench=bench, offers=OFFERS[:2])
    assert {trial.outcome for trial in profile.trials if trial.config.drafters} == {"timed_out"}
    assert [(cliff.drafter, cliff.last_good_ngl) for cliff in profile.cliffs] == [(None, 25)]


def test_a_ten_minute_budget_confirms_a_gain_though_a_load_takes_40_seconds():
    profile = tuned(replace(MTP_CODE, load_seconds=40), 0, budget=600)
    assert (profile.verdict, profile.elapsed_seconds <= 600) == (Verdict.FASTER, True)


@pytest.mark.parametrize("seed", range(4))
def test_the_launches_for_the_front_do_not_change_an_answer_that_was_proved(seed):
    cards = Cards(own=Placement(99), gains={"ngram-simple": 1.3, "ngram-mod": 1.31})
    profile = cards.tune(bench=cards.bench(seed), offers=OFFERS)
    assert (profile.verdict, profile.proof.is_full) == ("fixed", True)


def test_after_a_miss_on_two_full_cards_both_give_up_layers():
    cards = Cards((6000, 3000), hidden=300, own=Placement(99))
    assert winner(cards.tune()).placement.gpu_layers >= 33


def test_tpe_finds_a_setting_that_the_models_cannot_price():
    def gain(config, request):
        return 1 if not config.guesser else 2 if config.guesser.n_min == 2 else 1.4

    (kind,) = (space := space_with(OFFERS[2:])).kinds
    space = replace(
        space, kinds=(replace(kind, values={"n_max": [5], "n_min": [0, 1, 2]}, starts=()),)
    )
    assert winner(tune(SimulatedBench(gain=gain), budget=900, space=space)).guesser.n_min == 2


def test_a_large_ub_is_not_taken_for_idle_because_of_the_b_that_it_brings():
    cards, runs = Cards((20_000,)), []
    own = {"micro_batch_tokens": 512, "batch_tokens": 2048}
    space = space_with((), runtime={name: [4096] for name in own}, own_runtime=own)

    def ledger(run):
        runs.append(run)
        return Ledger(optuna.create_study(), seed=0)

    tune(cards.bench(), space=space, machine=cards.machine(), ledger=ledger)
    config = replace(PLAIN, runtime=space.completed({"micro_batch_tokens": 4096}))
    assert not Proposer(runs[0].history, lambda config: True).has_an_idle_setting(config)


def test_a_slow_machine_is_traced_for_longer_unless_the_budget_is_stated():
    def traced(**options):
        tune_in(bench := WorldBench(replace(EDITS, tokens_per_second=10), 0), **options)
        return len(bench.traced)

    assert traced(budget=460) < traced() <= 8


def test_a_retune_owes_no_launch_to_an_ngram_drafter_that_is_predicted_to_lose():
    world = replace(MTP_CODE, edits=0)
    first = tuned(world, 0)
    again = tuned(world, 0, earlier_winner=winner(first), learned=first.learned)
    assert [any(t.config.ngram for t in searched(each)) for each in (first, again)] == [True, False]


def test_replies_that_copy_nothing_end_the_trace_only_once_a_prompt_with_code_has_had_one():
    def traced(place):
        bench = WorldBench(replace(EDITS, edits=0), 0)
        requests, plain = list(bench.workload), bench.workload[place]
        requests[place] = replace(plain, body={**plain.body, "prompt": "```"})
        tune(bench, budget=None, requests=requests, space=space_of(bench.world))
        return len(bench.traced)

    assert traced(0) < traced(11) == 12


def test_a_heads_guesses_are_counted_on_the_traced_prompts_too(monkeypatch):
    usual, trace = tuned(MTP_CODE, 0), WorldBench.trace

    def with_harder_prompts(self, *args):
        found = trace(self, *args)
        found.samples = [replace(s, accepted_tokens=s.accepted_tokens // 2) for s in found.samples]
        return found

    monkeypatch.setattr(WorldBench, "trace", with_harder_prompts)
    harder, easier = (each.learned["draft-mtp fresh"][0] for each in (tuned(MTP_CODE, 0), usual))
    assert harder < easier - 0.3  # in log-odds
