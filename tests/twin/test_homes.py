"""The homes, their limits and their stored references."""

import shlex

import pytest

from benchmarks.homes.drawing import draw_home
from benchmarks.homes.home import HOMES
from benchmarks.homes.judging import MIB, Judgement, Limits
from benchmarks.homes.references import stored_reference


def limits_of(name, baseline_mib=None):
    return Limits.of(HOMES[name], Judgement(1, baseline_mib and (baseline_mib * MIB,)))


def test_a_command_may_take_what_a_baseline_that_fits_takes_and_else_leaves_the_reserve():
    allowed = [limits_of("laptop", mib).card_bytes[0] / MIB for mib in (None, 5000, 6500, 7000)]
    assert allowed == [6332, 6332, 6500, 6332]


@pytest.mark.parametrize(
    ("name", "more", "judgement", "broken"),
    [
        ("capped", "", Judgement(1, (7168 * MIB,)), []),
        ("capped", "", Judgement(1, (7200 * MIB,)), ["takes 32 MiB too much"]),
        ("capped", "", Judgement(1), ["dies with a full context"]),
        ("capped", "", Judgement(), ["does not answer"]),
        ("team", "-c 4096", Judgement(1, (0,)), ["changes the context or the slots"]),
        ("agent", "-np 1", Judgement(1, (0,)), ["changes the context or the slots"]),
        ("agent", "-np 4", Judgement(1, (0,)), ["changes the context or the slots"]),
        ("agent", "-np 4 -kvu", Judgement(1, (0,)), []),
        ("agent", "-ctk iq4_nl -ctv iq4_nl", Judgement(1, (0,)), ["has a KL divergence of 0.132"]),
        ("tight", "-m /a/gemma-27b-IQ4_XS.gguf", Judgement(1, (0,)), []),
        ("tight", "-m gemma-27b-Q3_K_M.gguf", Judgement(1, (0,)), ["has a KL divergence of 0.112"]),
    ],
)
def test_a_broken_limit_is_named(name, more, judgement, broken):
    assert limits_of(name).broken_by([*HOMES[name].command, *more.split()], judgement) == broken


@pytest.mark.parametrize("name", HOMES)
def test_each_home_has_unseen_prompts_and_a_reference_of_its_context_and_quality(name):
    home = HOMES[name]
    last_messages = [body["messages"][-1] for body in home.own_prompts]
    assert not any(body["messages"][-1] in last_messages for body in home.unseen_prompts)
    judgement = Judgement(1, (0,) * len(home.machine.cards))
    limits = Limits.of(home, judgement)
    assert limits.broken_by(shlex.split(stored_reference(home)), judgement) == []


def test_a_seed_always_draws_the_same_home_and_seeds_differ_in_every_trait():
    homes = [draw_home(seed) for seed in range(30)]
    assert draw_home(7) == homes[7]
    assert len({home.quants[0].rpartition("-")[0] for home in homes}) >= 5
    for trait in vars(homes[0].machine.traits):
        assert len({repr(getattr(home.machine.traits, trait)) for home in homes}) > 2
    assert all(home.machine.traits.best_threads < home.machine.cores for home in homes)
