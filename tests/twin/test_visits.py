"""A short climb for a reference, and one short visit from end to end."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.homes import climbing
from benchmarks.homes.home import Home
from benchmarks.homes.judging import Judgement, Limits, judge
from benchmarks.homes.levers import Lever
from benchmarks.homes.visiting import moved_into
from benchmarks.twin.machine import Card, Machine
from tests.rigs.twins import ON_THE_TWIN

pytestmark = ON_THE_TWIN


@pytest.mark.long
def test_a_climb_takes_the_lever_that_frees_memory_and_ends_at_the_edge(real_server, monkeypatch):
    monkeypatch.setattr(climbing, "levers_of", lambda _: [Lever("micro_batch", (64, 256, 2048))])
    machine = Machine((Card(2400, 300, 25),), desktop_mib=0)
    home = Home("small", machine, ("llama-1b-Q8_0",), "-c 32768 -np 1", "", "questions")
    limits = Limits.of(home, Judgement())
    with moved_into(home, real_server) as twin:
        flags = climbing.Climber(limits, twin).find()
        more = [*flags, "-ngl", str(int(flags[flags.index("-ngl") + 1]) + 1)]
        broken = [limits.broken_by(each, judge(home, twin, each)) for each in (flags, more)]
    assert (flags[flags.index("-ub") + 1], broken[0]) == ("64", [])
    assert "MiB too much" in broken[1][0]


def test_a_short_visit_delivers_about_the_gain_that_it_claims():
    command = [sys.executable, "-m", "benchmarks.homes", "cache", "--json"]
    document = json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[2]))
    (visit,) = document["homes"]
    assert (document["simulated"], visit["verdict"], visit["broken_limits"]) == (True, "faster", [])
    assert visit["real_minutes"] < visit["minutes"] <= 15
    assert visit["claimed_gain"] == pytest.approx(visit["delivered_gain"], rel=0.2)
    assert (0.9 < visit["share_of_reference"] < 1.05, visit["front_points"] >= 4) == (True, True)
    assert "-ctk q8_0" in visit["answer"]
