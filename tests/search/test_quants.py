"""The choice of a quant, in a simulated world where the user's does not fit the GPU."""

from dataclasses import replace

from benchmarks.simulated import MODEL
from tests.rigs.runs import findings_of, winner
from tests.rigs.world_bench import WorldBench, space_of, tune_in
from tests.rigs.worlds import OPEN

WORLD = OPEN["a quant that does not fit"]


def world_with(quants):
    return replace(WORLD, card=replace(WORLD.card, quants={MODEL: (9900, 0), **quants}))


def test_the_fastest_quant_within_the_limit_wins_and_those_over_it_stay_off_the_front():
    profile = tune_in(WorldBench(WORLD, 0))
    config = winner(profile)
    assert (config.quant, bool(config.drafters)) == ("IQ4_XS", True)
    assert {point.config.model for point in profile.pareto} <= {MODEL, "Q4_K_M", "IQ4_XS"}
    why = findings_of(profile)
    assert "KL divergence 0.047, and the top token agrees 90%" in why["IQ4_XS"]


def test_a_quant_that_could_not_win_is_not_scored():
    world = world_with({"Q8_0": (14800, 0.01)})
    profile = tune_in(
        bench := WorldBench(replace(world, card=replace(world.card, mebibytes=24000)), 0)
    )
    assert findings_of(profile)["Q8_0"].startswith("not tried: predicted to be 0.")
    assert bench.scored == []


def test_quants_below_one_far_over_the_limit_are_not_launched():
    profile = tune_in(bench := WorldBench(world_with({"Q3": (7000, 0.2), "Q2": (5500, 0.4)}), 0))
    assert (bench.scored, winner(profile).model) == (["Q3"], MODEL)
    why = findings_of(profile)
    assert "perplexity 6.50 against 6.20). --max-kld 0.2 would admit it" in why["Q3"]
    assert "unlikely to pass --max-kld" in why["Q2"]


def test_a_quant_that_cannot_be_scored_is_never_recommended(monkeypatch):
    monkeypatch.setattr(WorldBench, "score", lambda *_: "the scorer crashed")
    assert winner(tune_in(WorldBench(WORLD, 0))).model == MODEL


def test_a_drafter_that_takes_memory_is_said_to_cost_layers():
    world = world_with({})
    profile = tune_in(WorldBench(world, 0))
    why = findings_of(profile)
    assert "; costs 3 GPU layers" in why["draft-mtp"]


def test_a_quant_that_fits_goes_before_the_edge_of_one_that_does_not():
    profile = tune_in(WorldBench(WORLD, 0))
    assert profile.trials[1].config.quant in ("Q4_K_M", "IQ4_XS")


def test_a_head_that_only_other_quants_have_is_tried_on_the_nearest_in_size():
    world = world_with({"F16": (30000, 0.01), "headed": (10200, 0.01)})
    world = replace(world, edits=0, card=replace(world.card, mebibytes=48000))
    space = replace(space_of(world), headless=frozenset({MODEL}))
    config = winner(tune_in(WorldBench(world, 0), space=space))
    assert (config.quant, config.drafters[-1].type) == ("headed", "draft-mtp")


def test_the_score_of_a_far_faster_quant_may_use_time_that_was_kept_for_the_race(monkeypatch):
    score, scores = WorldBench.score, []

    def slowly(self, config, replies, tokens, deadline):
        scores.append(config.quant)
        self.clock = max(self.clock, 0.78 * 900)
        return score(self, config, replies, tokens, deadline)

    monkeypatch.setattr(WorldBench, "score", slowly)
    profile = tune_in(WorldBench(WORLD, 0), budget=900)
    assert (winner(profile).quant, profile.verdict) == (scores[0], "faster")
