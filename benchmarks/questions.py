"""`compare`, `--depth` and `--ctx max` against the truth. All of it is simulated.

python -m benchmarks.questions ties | ratios | depth | context

`ties` needs no server. `--goal` is judged as a home: see README.md.
"""

import bisect
import shlex
import sys
from dataclasses import replace
from functools import partial
from itertools import product, takewhile

from joblib import Parallel, delayed

from benchmarks.homes.home import HOMES, OTHER_HOMES, Home
from benchmarks.homes.judging import Judgement, Limits, judge
from benchmarks.homes.levers import Setting, flags_of, top_rung
from benchmarks.homes.references import stored_reference
from benchmarks.homes.visiting import moved_into, run_spectune, tune
from benchmarks.simulated import MODEL, SimulatedBench, make_requests
from benchmarks.twin.install import Twin
from benchmarks.twin.stopwatch import FAILURES, launched
from tuner.core.config import Config
from tuner.core.measurement import Outcome
from tuner.demo.downloads import fetch_server
from tuner.search.budget import Budget
from tuner.search.contest import Contest
from tuner.search.history import Brief
from tuner.search.runner import Runner
from tuner.search.space.choices import Space

_RACES = 1000
_14B = replace(HOMES["cache"], machine=HOMES["agent"].machine, prompts="edits and questions")
_RIVALS = {
    "itself": "",
    "a q8_0 KV cache and -ub 128": "-ctk q8_0 -ctv q8_0 -ub 128",
    "eight layers in RAM": "-ngl 41",
    "a draft model": "--spec-type draft-simple -md llama-1b-Q8_0.gguf --spec-draft-n-max 4",
    "an n-gram drafter": "--spec-type ngram-mod --spec-ngram-mod-n-min 4",
}
_KEPT_SHARE, _SHORT_TOKENS, _STEP_TOKENS, _MOST_TOKENS = 0.9, 4096, 512, 131072


def contest_of_equals(seed: int, commands: int) -> Contest:
    """With 3% noise on each launch and on each request, on a machine that slows 2% a minute."""
    bench = SimulatedBench(seed, request_noise=0.03, drift_per_minute=0.02, load_seconds=3)
    configs = [Config(f"{number} {MODEL}") for number in range(commands)]
    bench.outcome = lambda config: Outcome.OK
    brief = Brief(configs[0], make_requests(30, seed), Budget(None, 0), Space((), False))
    return Contest.hold(Runner(brief, bench), configs)


def ties() -> None:
    for commands in (2, 3):
        wrong = sum(bool(contest_of_equals(s, commands).standings.fastest) for s in range(_RACES))
        print(f"{commands} equal commands: one is called the fastest in {wrong / _RACES:.1%}")


def ratios() -> None:
    print("| Against | Claimed | True | Error | Minutes | Fastest |\n|---|---|---|---|---|---|")
    with moved_into(_14B, fetch_server(print)) as twin:
        usual = judge(_14B, twin, _14B.command).tokens_per_second
        for name, more in _RIVALS.items():
            flags = [*_14B.command, *more.split()]
            words = [f"--from={shlex.join([str(twin.server), *f])}" for f in (_14B.command, flags)]
            found = run_spectune(twin, "quick", ["compare", *words, "--workload", "workload.jsonl"])
            claim = found["commands"][1]["speedup"]["estimate"]
            truth = judge(_14B, twin, flags).tokens_per_second / usual if more else 1
            figures = f"{claim:.3f} | {truth:.3f} | {claim / truth - 1:+.1%}"
            minutes = found["elapsed_seconds"] / 60
            print(f"| {name} | {figures} | {minutes:.1f} | {found['fastest']} |", flush=True)


def depth() -> None:
    deep = OTHER_HOMES["deep"]
    homes = [
        replace(deep, draft=d, depth_tokens=n)
        for d in (deep.draft, None)
        for n in (deep.depth_tokens, 0)
    ]
    print(*Parallel(2)(delayed(_tune_at_depth)(home) for home in homes), sep="\n")


def _tune_at_depth(home: Home) -> str:
    with moved_into(home, fetch_server(print)) as twin:
        found = tune(home, twin, "quick")
        minutes = found["elapsed_seconds"] / 60
        text = f"At {home.depth_tokens}, with {home.draft}: {minutes:.1f} minutes"
        if home not in OTHER_HOMES.values():
            return text
        commands = (
            home.command,
            found["recommended"]["argv"][1:],
            shlex.split(stored_reference(home) or ""),
        )
        own, ours, best = (judge(home, twin, each).tokens_per_second for each in commands)
    gains = f"claimed {found['speedup']}, got {ours / own:.2f}"
    return f"{text}; {ours / best:.1%} of the reference; {gains}"


def context() -> None:
    home = HOMES["cache"]
    with moved_into(home, fetch_server(print)) as twin:
        found = tune(home, twin, "quick", ["--ctx", "max"])
        tokens, flags = found["scenario"]["context_tokens"], found["recommended"]["argv"][1:]
        answer, there = judge(home, twin, flags), _at(home, tokens)
        broken = Limits.of(there, judge(there, twin, there.command)).broken_by(flags, answer)
        best, longest = _sweep(home, twin)
    print(
        f"spectune: {tokens} tokens, at {answer.tokens_per_second / best:.1%} of the best speed, "
        f"in {found['elapsed_seconds'] / 60:.1f} minutes; proved: {found['proof']['is_full']}; "
        f"broken limits: {broken}.\nThe sweep: {longest} tokens, so {tokens / longest:.1%}."
    )


def _at(home: Home, tokens: int) -> Home:
    return replace(home, serving=f"-c {tokens} -np 1")


def _sweep(home: Home, twin: Twin) -> tuple[float, int]:
    """The best speed with a short context, and the longest context with 90% of it."""
    limits, top, threads = Limits.of(home, Judgement()), top_rung(home), home.machine.cores * 2 // 3
    short = _at(home, _SHORT_TOKENS)

    def speed(setting: Setting, rung: int) -> float:
        """The size of the context has no bearing on it, given the same placement."""
        flags = flags_of(short, setting, rung)
        return judge(short, twin, flags).tokens_per_second if limits.keeps_quality(flags) else 0

    def is_over(setting: Setting, rung: int, tokens: int) -> bool:
        try:
            with launched(twin, flags_of(_at(home, tokens), setting, rung)) as watch:
                return max(limits.excess_bytes(watch.fill())) > 0
        except FAILURES:
            return True

    def is_fast(setting: Setting, rung: int) -> bool:
        return speed(setting, rung) >= _KEPT_SHARE * best

    plain = Setting(home.quants[0], None, threads, ("f16", "f16"), micro_batch=512, ngram=None)
    drafting = [plain, *(replace(plain, drafter=home.draft, depth=n) for n in (1, 2, 3))]
    best, longest = max(speed(each, top) for each in drafting), 0
    for drafts, kind in product(drafting, ("q4_0", "q5_0", "q8_0")):
        setting = replace(drafts, cache=(kind, kind), micro_batch=128)
        rungs = list(takewhile(partial(is_fast, setting), range(top, 0, -1)))
        if rungs and not is_over(setting, rungs[-1], longest + _STEP_TOKENS):
            sizes = range(longest + _STEP_TOKENS, _MOST_TOKENS + 1, _STEP_TOKENS)
            longest = sizes[
                bisect.bisect_left(sizes, True, key=partial(is_over, setting, rungs[-1])) - 1
            ]
    return best, longest


if __name__ == "__main__":
    {"ties": ties, "ratios": ratios, "depth": depth, "context": context}[sys.argv[1]]()
