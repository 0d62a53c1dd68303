"""A simulated machine that shares a study. As a program: URL NAME SPEED, and it prints JSON."""

import json
import math
import sys
from contextlib import ExitStack
from pathlib import PurePath

import optuna

from benchmarks.simulated import SimulatedBench
from tests.rigs.runs import EVERY_SETTING, space_with, tune
from tuner.core.config import DrafterOffer
from tuner.run.session import open_stored
from tuner.search.study.ledger import Ledger
from tuner.store.database import open_database

STUDY = "shared"


def gain(config, request):
    """Best, at 2, for the draft model with drafts of 8."""
    if not config.drafters:
        return 1
    drafter = config.drafters[0]
    return 1.2 if drafter.is_ngram else 2 - 0.3 * abs(math.log((drafter.n_max or 8) / 8))


def run_machine(url, name, speed=30, on_event=lambda event: None):
    """Each machine keeps the draft model in a folder of its own."""
    bench = SimulatedBench(gain=gain, tokens_per_second=speed, launch_noise=0)
    offers = [
        DrafterOffer("ngram-simple", None, EVERY_SETTING),
        DrafterOffer("draft-simple", str(PurePath("/", name, "small.gguf")), EVERY_SETTING),
    ]
    with open_database(url, print) as database, ExitStack() as stack:

        def ledger(run):
            stored = stack.enter_context(open_stored(database, STUDY, name, run))
            return Ledger(optuna.create_study(), 0, stored)

        return tune(bench, budget=None, space=space_with(offers), on_event=on_event, ledger=ledger)


def searched(profile):
    return [trial.config.label for trial in profile.trials if trial.step == "search"]


def _wait_for_the_word(event=None):
    """Once to start, and then before each launch of the search."""
    if event is None or (type(event).__name__ == "TrialStarted" and event.step == "search"):
        print("waiting", flush=True)
        sys.stdin.readline()


if __name__ == "__main__":
    _wait_for_the_word()
    done = run_machine(sys.argv[1], sys.argv[2], float(sys.argv[3]), _wait_for_the_word)
    result = {"searched": searched(done), "notes": done.notes, "verdict": done.verdict}
    print(json.dumps(result | {"speedup": done.speedup.estimate}))
