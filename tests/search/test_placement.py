"""Placement, cliffs, headroom and the proof, on simulated GPUs."""

from dataclasses import replace

import pytest

from tests.rigs.cards import BLOCKS, Cards
from tests.rigs.runs import OFFERS, PLAIN, kind_of, space_with, trials_of, tune, winner
from tuner.core.config import Placement
from tuner.core.measurement import Outcome
from tuner.core.profile import Step, Verdict
from tuner.core.units import MIB

NGRAM, DRAFT_MODEL = OFFERS[:1], OFFERS[2:]


def placed(layers, config=PLAIN):
    return replace(config, placement=Placement(layers))


def true_edge(cards, config=PLAIN):
    return max(n for n in range(BLOCKS + 2) if not cards.is_over(placed(n, config), cards.late))


def launches(profile):
    """Without the baseline's short fill, which is only for its speeds by depth."""
    trials = trials_of(profile, Step.PLACEMENT, Step.PROBE, Step.PROOF)
    is_kept = profile.recommended == profile.baseline
    return [
        t
        for t in trials
        if is_kept or t.config != profile.baseline.config or t.depth.failed or t.depth.is_full
    ]


def peak_mib(cards, config):
    return [use.peak_bytes / MIB for use in cards.uses(config)]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    ("faults", "kind"),
    [
        ({}, "out_of_memory"),
        ({"hidden": 450}, "out_of_memory"),
        ({"spills": True}, "spilled"),
        ({"spills": True, "hidden": 450}, "spilled"),
        *[({"late": late}, "full_context") for late in (150, 500, 1000, 1700)],
        ({"late": 500, "crawls_late": True}, "full_context"),
    ],
)
def test_the_edge_is_found_exactly_in_a_few_launches(faults, kind, seed):
    cards = Cards(**faults)
    profile = cards.tune(bench=cards.bench(seed))
    edge = true_edge(cards)
    assert [(cliff.kind, cliff.last_good_ngl) for cliff in profile.cliffs] == [(kind, edge)]
    assert profile.cliffs[0].first_bad == Placement(edge + 1)
    assert (profile.verdict, winner(profile)) == (Verdict.FASTER, placed(edge))
    assert profile.proof.is_full
    assert len(launches(profile)) <= (9 if kind == "full_context" else 5)


def test_a_load_that_misses_with_nothing_to_learn_from_is_bisected():
    cards = Cards(hidden=1500, own=Placement(99))
    profile = cards.tune()
    assert (profile.verdict, winner(profile)) == (Verdict.FIXED, placed(true_edge(cards)))


def test_a_crawl_at_depth_is_caught_without_a_working_baseline_to_compare():
    cards = Cards(late=400, crawls_late=True, own=Placement(41))
    profile = cards.tune()
    assert winner(profile) == placed(true_edge(cards))
    assert ([cliff.kind for cliff in profile.cliffs], len(launches(profile)) <= 6) == (
        ["full_context"],
        True,
    )


def test_a_baseline_that_crawls_at_depth_is_warned_of():
    cards = Cards(late=400, crawls_late=True, own=Placement(25))
    profile = cards.tune()
    assert any("The baseline takes more VRAM" in note for note in profile.notes)
    assert (profile.cliffs[0].kind, profile.cliffs[0].first_bad) == ("full_context", Placement(25))


def test_the_users_bad_split_does_not_cap_other_splits():
    profile = Cards((8000, 3000), late=300, own=Placement(20, None, (9, 11))).tune()
    assert winner(profile).placement.gpu_layers >= 39


@pytest.mark.parametrize("fault", [Outcome.CRASHED, Outcome.TIMED_OUT])
def test_a_crash_or_hang_that_only_the_edge_brings_is_a_cliff(fault):
    cards = Cards(hidden=300, own=Placement(99))
    bench = cards.bench()
    bench.outcome = lambda config: fault if cards.is_over(config) else Outcome.OK
    profile = cards.tune(bench=bench)
    assert (winner(profile), profile.cliffs[0].last_good_ngl) == (placed(23), 23)


def test_when_every_other_placement_crashes_the_baseline_is_kept():
    cards = Cards()
    bench = cards.bench()
    bench.outcome = lambda config: Outcome.CRASHED if config.placement else Outcome.OK
    assert winner(cards.tune(bench=bench)) == PLAIN


def test_on_unified_memory_a_spilled_baseline_does_not_raise_the_limit():
    cards = Cards(spills=True, own=Placement(41))
    profile = cards.tune(unified=True)
    assert not any(cards.is_over(t.config) for t in profile.trials if t.config != PLAIN)


def test_a_placement_that_no_longer_fits_beside_other_programs_is_found_again():
    cards = Cards(own=Placement(41))
    bench = cards.bench()

    def uses(config):
        cards.taken_by_others = 1000 if len(bench.launches) > 3 else 0
        return cards.uses(config)

    bench.gpu_uses = uses
    assert winner(cards.tune(bench=bench)) == placed(20)


def test_spare_time_goes_into_proving_more_of_the_context():
    cards = Cards()
    bench = cards.bench()
    bench.context_tokens = 120_000
    profile = cards.tune(bench=bench, budget=900)
    assert (profile.proof.is_full, profile.proof.seconds > 0.1 * 900) == (True, True)


def test_a_baseline_that_spills_is_beaten_and_the_edge_is_still_shown():
    cards = Cards(spills=True, own=Placement(99))
    profile = cards.tune(reserve=256)
    assert profile.verdict is Verdict.FASTER
    assert peak_mib(cards, winner(profile))[0] <= 6000 - 256
    assert profile.cliffs[0].first_bad == Placement(true_edge(cards) + 1)


def test_a_baseline_that_dies_with_a_full_context_is_fixed():
    cards = Cards(late=500, own=Placement(25))
    profile = cards.tune()
    assert (profile.verdict, winner(profile)) == (Verdict.FIXED, placed(true_edge(cards)))


def test_room_to_spare_costs_no_placement_launch_and_changes_no_placement():
    profile = Cards((24000,), own=Placement(99), gains={"ngram-simple": 1.5}).tune(offers=OFFERS)
    assert {trial.config.placement for trial in trials_of(profile, Step.SEARCH)} == {None}
    assert (kind_of(winner(profile)), profile.cliffs) == ("ngram-simple", [])
    assert [trial.step for trial in launches(profile)] == [Step.PROOF]


def test_the_far_side_is_never_probed_on_unified_memory():
    cards = Cards()
    profile = cards.tune(unified=True)
    assert not any(cards.is_over(trial.config) for trial in profile.trials)
    assert any("unified memory" in note for note in profile.notes)


def test_the_probe_past_a_spill_is_cut_short():
    profile = Cards(spills=True).tune()
    edge, _, probe = launches(profile)
    assert (probe.step, probe.outcome) == (Step.PROBE, "spilled")
    assert probe.elapsed_seconds < 0.7 * edge.elapsed_seconds


def test_a_stated_reserve_is_kept_free():
    cards = Cards()
    profile = cards.tune(reserve=1000, reserve_is_stated=True, offers=NGRAM)
    assert 5000 - 220 < peak_mib(cards, winner(profile))[0] <= 5000
    assert all(trial.vram_bytes <= 5000 * MIB for trial in profile.pareto)


@pytest.mark.parametrize("is_stated", [False, True])
def test_the_reserve_never_disqualifies_a_working_baseline(is_stated):
    profile = Cards(own=Placement(25)).tune(reserve=2000, reserve_is_stated=is_stated)
    assert (profile.verdict, winner(profile)) == (Verdict.KEEP, PLAIN)


def test_a_default_reserve_lets_a_drafter_run_where_the_baseline_stands():
    cards = Cards(own=Placement(25), gains={"ngram-simple": 1.3})
    config = winner(cards.tune(reserve=2000, offers=NGRAM))
    assert (kind_of(config), config.placement) == ("ngram-simple", None)


def test_max_vram_binds_every_launch_after_the_baseline_that_breaks_it():
    cards = Cards(own=Placement(25))
    profile = cards.tune(max_vram_bytes=3000 * MIB, offers=NGRAM)
    assert (profile.verdict, "--max-vram" in profile.reason) == (Verdict.FIXED, True)
    assert 3000 - 220 < peak_mib(cards, winner(profile))[0] <= 3000
    assert max(trial.vram_bytes for trial in profile.trials[1:]) <= 3000 * MIB


def test_memory_taken_by_others_mid_run_is_reported_and_left_to_them():
    cards = Cards(gains={"ngram-simple": 1.5})
    bench = cards.bench()

    def uses(config):
        cards.taken_by_others = 700 if len(bench.launches) > 3 else 0
        return cards.uses(config)

    bench.gpu_uses = uses
    profile = cards.tune(bench=bench, offers=NGRAM)
    assert sum("700 MiB more of GPU0" in note for note in profile.notes) == 1
    assert (kind_of(winner(profile)), cards.is_over(winner(profile))) == ("ngram-simple", False)


def test_a_draft_model_that_is_worth_its_layers_gets_them_and_the_target_its_own_edge():
    cards = Cards((6040,), gains={"draft-simple": 2, "draft-simple-in-ram": 1.1})
    profile = cards.tune(offers=DRAFT_MODEL)
    config = winner(profile)
    assert config.drafters[0].gpu_layers == 11
    assert config.placement == Placement(true_edge(cards, config))
    assert [trial.outcome for trial in profile.trials].count("out_of_memory") == 1  # the probe


def test_a_shorter_context_is_advised_where_it_would_make_room():
    cards = Cards((10000,), gains={"draft-simple": 2})
    (advice,) = (note for note in cards.tune(offers=DRAFT_MODEL).notes if "--ctx" in note)
    assert advice == "With --ctx 2816, every layer is predicted to fit on the GPU."


def test_a_winner_that_fails_its_proof_steps_back():
    cards = Cards(gains={"ngram-simple": 2})
    bench = cards.bench()
    bench.gain_at_depth = lambda config: not (config.drafters and cards.is_over(config, 500))
    profile = cards.tune(bench=bench, offers=NGRAM)
    config = winner(profile)
    assert (kind_of(config), profile.proof.is_full) == ("ngram-simple", True)
    assert config.placement == Placement(true_edge(replace(cards, late=500)))
    assert "full_context" in [cliff.kind for cliff in profile.cliffs]


def test_a_winner_that_is_slower_with_a_full_context_gets_a_warning():
    cards = Cards((24000,), own=Placement(99), gains={"ngram-simple": 2})
    bench = cards.bench()
    bench.gain_at_depth = lambda config: 0.3 if config.drafters else 1
    profile = cards.tune(bench=bench, offers=NGRAM)
    assert kind_of(winner(profile)) == "ngram-simple"
    assert "tokens in the context, it is slower than the baseline" in profile.reason


@pytest.mark.parametrize("budget", [120, 400])
def test_a_budget_holds_and_proves_as_much_context_as_it_can_pay_for(budget):
    cards = Cards(late=500)
    bench = cards.bench()
    bench.context_tokens = 200_000
    profile = cards.tune(bench=bench, offers=OFFERS, budget=budget)
    assert bench.clock <= budget * 1.05
    assert (profile.proof.is_full, profile.proof.tokens > 1000) == (False, True)


@pytest.mark.parametrize("sizes", [(5000, 2500), (2000, 6000), (7000, 300)])
def test_unequal_gpus_are_each_filled_to_their_own_budget(sizes):
    cards = Cards(sizes, hidden=100)
    profile = cards.tune(reserve=100, reserve_is_stated=True)
    best = max(
        first + second
        for first in range(BLOCKS)
        for second in range(1, BLOCKS + 2 - first)
        for split in [(first, second), (first + second, 0)]
        if not cards.is_over(replace(PLAIN, placement=Placement(first + second, None, split)), 100)
    )
    placement = winner(profile).placement
    assert placement.gpu_layers == sum(placement.tensor_split) == best
    assert not cards.is_over(winner(profile), 100)


def test_experts_and_the_micro_batch_are_chosen_together():
    cards = Cards((13000,), experts=500, gains={"ub 2048": 1.4})
    bench = cards.bench()
    bench.launch_noise, bench.prompt_tokens, bench.prefill_share = 0, 3000, 0.6
    space = space_with((), runtime={"micro_batch_tokens": [2048]})
    config = winner(tune(bench, space=space, context_tokens=4096, machine=cards.machine()))
    assert (config.runtime.micro_batch_tokens, config.placement) == (2048, Placement(41, 35))


def test_a_pinned_placement_is_left_alone():
    profile = Cards().tune(may_place=False, offers=OFFERS)
    assert {trial.config.placement for trial in profile.trials} == {None}


def test_the_front_is_spread_over_the_range_and_names_three_picks():
    front = Cards().tune().pareto
    sizes = [point.vram_bytes / MIB for point in front]
    assert (len(front), sizes[0] > 5700, sizes[-1] < 2000) == (4, True, True)
    assert [pick for point in front for pick in point.picks] == ["fastest", "balanced", "smallest"]


def test_a_front_point_that_fails_is_made_up_for():
    cards = Cards()
    bench, usual = cards.bench(), cards.bench().outcome
    sizes = [trial.vram_bytes for trial in cards.tune().trials if trial.step is Step.FRONT][:2]

    def outcome(config):
        return Outcome.BAD_OUTPUT if cards.uses(config)[0].peak_bytes in sizes else usual(config)

    bench.outcome = outcome
    assert len(cards.tune(bench=bench).pareto) == 4


def test_a_front_point_is_not_flattered_by_the_one_prompt_that_suits_its_drafter():
    cards = Cards(own=Placement(20))

    def gain(config, request):
        drafting = 6 if request.id in ("line 1", "line 2") else 1.5
        return cards.gain(config) * (drafting if config.drafters else 1)

    bench = replace(cards.bench(), gain=gain, tokens_per_second=100, launch_noise=0)
    profile = cards.tune(bench=bench, offers=NGRAM)
    answer = profile.pareto[0]
    others = [t for t in trials_of(profile, Step.FRONT) if t.config.drafters]
    assert others
    assert [t.speed.tokens_per_second / answer.tokens_per_second for t in others] == pytest.approx(
        [cards.gain(t.config) / cards.gain(answer.config) for t in others], rel=0.05
    )


def test_a_launch_that_would_swap_is_skipped_with_the_reason():
    cards = Cards(())
    bench = cards.bench()
    bench.ram_room = 9000 * MIB  # less than the baseline takes, which the user runs anyway
    profile = cards.tune(bench=bench, offers=OFFERS)
    assert {kind_of(trial.config) for trial in profile.trials} == {
        "none",
        "ngram-simple",
        "ngram-mod",
    }
    assert profile.skipped[0].what.startswith("draft small")
    assert "swap" in profile.skipped[0].why
