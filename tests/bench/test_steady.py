"""Retakes, on a simulated machine whose load follows a script."""

import random
import subprocess
import sys
from dataclasses import dataclass, replace

import pytest

from benchmarks.simulated import SimulatedBench, make_requests
from tests.rigs.processes import eventually, needs_posix
from tests.rigs.runs import PLAIN, gains_by_kind, tune
from tuner.bench import steady
from tuner.core.measurement import Outcome
from tuner.core.protocols import Limits
from tuner.hardware.load import Reading, read_load

REQUESTS = make_requests(4)
SUSPEND, FREEZE = "suspend", "freeze"


@dataclass
class Machine(SimulatedBench):
    """`script` has each launch's load in cores, or a pause; its last entry goes on for ever."""

    script: tuple = (0,)
    server_cores: float = 1
    others: float = 0
    asleep: float = 0
    tokens_per_second: float = 100

    def read(self):
        ours = self.clock * self.server_cores
        return Reading(self.clock, self.clock + self.asleep, self.others, ours)

    def measure(self, config, requests, limits, keep_going, depth=None):
        event = self.script[min(len(self.launches), len(self.script) - 1)]
        load = event if event not in (SUSPEND, FREEZE) else 0
        self.gain = lambda config, request: 1 / (1 + load)

        def after_each(samples):
            self.others += load * samples[-1].seconds
            if len(samples) == 2:
                self.asleep += 600 * (event == SUSPEND)
                self.clock += 600 * (event == FREEZE)
            return keep_going(samples)

        return super().measure(config, requests, limits, after_each, depth)


@pytest.fixture(autouse=True)
def sensing(isolated, monkeypatch):
    """Simulated time moves a request at a time, so only a long gap can count as a pause."""
    monkeypatch.delenv("SPECTUNE_NO_RETAKES", raising=False)
    monkeypatch.setattr(steady, "cores", lambda: 4)
    monkeypatch.setattr(steady, "_INTERVAL_SECONDS", 600)
    monkeypatch.setattr(steady, "_PAUSE_SECONDS", 60)


def run(*script, launches=1, usual=0, seconds=10_000, **options):
    machine, notes = Machine(script=script, launch_noise=0, load_seconds=0, **options), []
    bench = steady.SteadyBench(machine, notes.append, machine.read)
    machine.clock, machine.others = 5, 5 * usual
    results = [
        bench.measure(PLAIN, REQUESTS, Limits(machine.clock + seconds, 100), lambda _: True)
        for _ in range(launches)
    ]
    return results, len(machine.launches), notes


def quiet_samples():
    return run(0)[0][0].samples


@pytest.mark.parametrize(
    ("event", "cause"), [(2, "took 2.0 of 4 cores"), (SUSPEND, "suspended"), (FREEZE, "paused")]
)
def test_a_spoiled_measurement_is_taken_again(event, cause):
    (result,), launches, (note,) = run(event, 0)
    assert (result.outcome, result.samples, launches) == (Outcome.OK, quiet_samples(), 2)
    assert cause in note


def test_a_machine_that_is_always_somewhat_busy_costs_no_retake():
    assert run(1.4, 1.9, 1.2, 1.7, 1.5, launches=10, usual=1.5)[1:] == (10, [])


def test_a_machine_too_crowded_to_show_a_burst_is_told_of_once():
    _, launches, (note,) = run(3, launches=5, usual=3)
    assert (launches, "3.0 of 4 cores busy" in note) == (5, True)


def test_a_burst_on_a_busy_machine_is_still_seen():
    assert run(1.5, 1.5, 3, 1.5, launches=4, usual=1.5)[1] == 5


def test_load_that_has_come_to_stay_is_told_once_and_then_lived_with():
    _, launches, notes = run(0, 2, launches=10)
    assert launches == 12
    assert ["quiet machine" in note for note in notes] == [False, False, True]


def test_the_least_disturbed_take_stands_when_none_is_quiet():
    (result,), launches, _ = run(3, 1, 2)
    assert (launches, result.samples) == (3, run(1, usual=1)[0][0].samples)


def test_bursts_that_keep_coming_cost_a_bounded_share_of_launches():
    _, launches, notes = run(*[0, 0, 3] * 40, launches=40)
    assert 40 < launches <= 40 + 2 + 10
    assert sum("quiet machine" in note for note in notes) == 1


def test_no_retake_starts_that_could_not_end_by_the_deadline():
    whole = run(2)[0][0].elapsed_seconds
    (result,), launches, (note,) = run(2, 0, seconds=1.5 * whole)
    assert (result.outcome, launches, "quiet machine" in note) == (Outcome.OK, 1, True)


def test_retakes_get_a_quarter_of_the_budget():
    whole = run(2)[0][0].elapsed_seconds
    assert [run(2, seconds=times * whole)[1] for times in (3, 6, 9)] == [1, 2, 3]


@pytest.mark.parametrize("seed", range(6))
def test_a_restless_machine_costs_neither_a_short_budget_nor_its_confirmation(seed):
    class Restless(Machine):
        def _sample(self, config, request, slowness, **options):
            self.gain = gains_by_kind(ngram_simple=1.6, ngram_mod=1.6)
            return super()._sample(config, request, slowness, **options)

    script = random.Random(seed).choices([0.6, 0.7, 0.8, 1.6, 2], k=40)
    machine = Restless(seed, script=script, load_seconds=2, tokens_per_second=60)
    bench = steady.SteadyBench(machine, lambda text: None, machine.read)
    machine.clock, machine.others = 2, 1.4
    tuned = tune(bench, budget=100, context_tokens=4096)
    assert (tuned.verdict, tuned.elapsed_seconds <= 100) == ("faster", True)


def test_what_followed_a_pause_is_never_used_even_with_no_time_to_retake():
    (result,), launches, _ = run(FREEZE, 0, seconds=300)
    assert (result.outcome, result.samples, launches) == (Outcome.RACED_OUT, quiet_samples()[:1], 1)


@pytest.mark.parametrize(
    ("outcome", "expected"), [(Outcome.TIMED_OUT, Outcome.OK), (Outcome.CRASHED, Outcome.CRASHED)]
)
def test_a_timeout_under_a_burst_is_retaken_and_a_crash_is_not(outcome, expected):
    class Failing(Machine):
        def measure(self, *arguments):
            measurement = super().measure(*arguments)
            return replace(measurement, outcome=outcome) if len(self.launches) == 1 else measurement

    machine = Failing(script=(3, 0))
    bench = steady.SteadyBench(machine, lambda text: None, machine.read)
    assert bench.measure(PLAIN, REQUESTS, Limits(1000, 100), lambda _: True).outcome is expected


def test_a_server_that_runs_out_of_sight_is_not_taken_for_other_load():
    assert run(3, server_cores=0)[1:] == (1, [])


def test_a_variable_turns_retakes_off(monkeypatch):
    monkeypatch.setenv("SPECTUNE_NO_RETAKES", "1")
    assert run(SUSPEND, 0)[1:] == (1, [])


@needs_posix
def test_a_childs_processor_time_counts_as_ours_while_it_runs_and_after():
    script = "import time\nwhile time.process_time() < 0.3: pass\ninput()"
    before = read_load().servers_cpu_seconds
    with subprocess.Popen([sys.executable, "-ISc", script], stdin=subprocess.PIPE) as child:
        eventually(lambda: read_load().servers_cpu_seconds > before + 0.25)
        child.communicate(b"\n")
    assert read_load().servers_cpu_seconds > before + 0.25
