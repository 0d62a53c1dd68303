"""Kills real runs at random moments, and checks that no server stays and no trial is lost.

python -m benchmarks.kills [KILLS]

Each killed run is started again with the same command, until it finishes. What it had announced
on stderr is then looked for in its profile. Exits with status 1 if anything is amiss.
"""

import json
import os
import random
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

import tuner
from tuner.core.profile import Step, Trial
from tuner.core.wording import STEPS
from tuner.demo.downloads import fetch_model, fetch_server

GONE_WITHIN_SECONDS = 3
_SIGNALS = (signal.SIGKILL, signal.SIGTERM, signal.SIGKILL, signal.SIGHUP)
_TRIAL = re.compile(r"^Trial (\d+) +\[([\w -]+)] (.*?): ", re.MULTILINE)
_EARLIER = re.compile(r"Trials? (\d+)(?: to (\d+))? \w+ from the earlier run")
_SPACE = "[drafters.ngram-simple]\nlookup = [2, 4]\nn_max = [8, 16]\n"


@dataclass(frozen=True)
class Kill:
    signal: int
    seconds: float
    after_trials: int = 0  # the seconds count from this many new trials


@dataclass
class Tally:
    kills: int = 0
    trials: int = 0  # finished by runs that were then killed
    slowest_seconds: float = 0  # from a signal to the last server's end
    left: int = 0
    lost: int = 0
    repeated: int = 0
    unsaid: int = 0  # runs that resumed without saying so

    @property
    def is_clean(self) -> bool:
        return not (self.left or self.lost or self.repeated or self.unsaid)


def see_through(words: Sequence[str], home: Path, kills: Iterator[Kill], tally: Tally) -> None:
    """Run one command again and again, killing it while there are kills, until it finishes."""
    launched: Counter[tuple[str, str]] = Counter()
    while (profile := _finished_profile(home)) is None:
        said = _sit(words, home, next(kills, None), tally)
        if launched and (_TRIAL.search(said) and "Resuming" not in said):
            tally.unsaid += 1
        launched.update(_new_trials(said))
    kept = Counter((STEPS[trial.step], _name(trial, profile)) for trial in profile.trials)
    tally.lost += (launched - kept).total()
    once = (STEPS[Step.SEARCH], STEPS[Step.PROBE])
    tally.repeated += sum(n - 1 for (step, _), n in (launched | kept).items() if step in once)


def _sit(words: Sequence[str], home: Path, kill: Kill | None, tally: Tally) -> str:
    """One process, to its end. Returns its stderr."""
    log = home.with_suffix(".log")
    env = os.environ | {"SPECTUNE_HOME": str(home), "COLUMNS": "1000"}
    command = [sys.executable, "-m", "tuner", *words]
    with (
        log.open("w") as stderr,
        subprocess.Popen(
            command,
            env=env,
            stdout=subprocess.DEVNULL,
            stderr=stderr,
            preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),  # nohup ignores it
        ) as process,
    ):
        if kill and _lasts_until(kill, process, log):
            process.send_signal(kill.signal)
            _watch_servers(home, process.pid, tally)
            tally.kills += 1
            tally.trials += len(_new_trials(log.read_text()))
        elif process.wait():
            raise RuntimeError(f"The run failed:\n{log.read_text()}")
    return log.read_text()


def _lasts_until(kill: Kill, process: "subprocess.Popen[bytes]", log: Path) -> bool:
    while process.poll() is None and len(_new_trials(log.read_text())) < kill.after_trials:
        time.sleep(0.01)
    with suppress(subprocess.TimeoutExpired):
        process.wait(kill.seconds)
    return process.poll() is None


def _watch_servers(home: Path, tuner_pid: int, tally: Tally) -> None:
    started = time.monotonic()
    while (left := _children(home, tuner_pid)) and time.monotonic() < started + GONE_WITHIN_SECONDS:
        time.sleep(0.02)
    tally.slowest_seconds = max(tally.slowest_seconds, time.monotonic() - started)
    tally.left += len(left)
    for process in left:
        with suppress(psutil.Error):
            process.kill()


def _children(home: Path, tuner_pid: int) -> list[psutil.Process]:
    """Known by the state folder that they inherited, since an orphan has a new parent."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.pid != tuner_pid and process.environ().get("SPECTUNE_HOME") == str(home):
                found.append(process)
    return found


def _new_trials(said: str) -> list[tuple[str, str]]:
    earlier = [range(int(low), int(high or low) + 1) for low, high in _EARLIER.findall(said)]
    trials = {int(number): (step, label) for number, step, label in _TRIAL.findall(said)}
    return [trial for number, trial in trials.items() if not any(number in r for r in earlier)]


def _name(trial: Trial, profile: tuner.Profile) -> str:
    """As a run's progress gives it."""
    is_again = trial.config == profile.baseline.config and trial.step is not Step.BASELINE
    return "the baseline" if is_again else trial.config.label


def _finished_profile(home: Path) -> tuner.Profile | None:
    profiles = map(tuner.load_profile, home.glob("profiles/*/[0-9]*.json"))
    return next((profile for profile in profiles if not profile.interrupted), None)


def _write_job(folder: Path) -> list[str]:
    server = fetch_server(print)
    (folder / "space.toml").write_text(_SPACE)
    prompts = [f"Stock list {n}:\n" + f"crate {n * 7}, shelf {n + 3}; " * 4 for n in range(6)]
    records = [{"prompt": p, "raw": True, "temperature": 0, "max_tokens": 16} for p in prompts]
    (folder / "work.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    return [
        *(str(fetch_model(print, server)), "--server", str(server), "--keep-quant"),
        *("--workload", str(folder / "work.jsonl"), "--space", str(folder / "space.toml")),
        *("--ctx", "256", "--", "-t", "1"),
    ]


def main() -> None:
    wanted, rng, tally = int(next(iter(sys.argv[1:]), 20)), random.Random(0), Tally()
    with tempfile.TemporaryDirectory() as scratch:
        words, started = _write_job(Path(scratch)), time.monotonic()
        see_through(words, Path(scratch, "whole"), iter(()), tally)
        seconds = time.monotonic() - started
        print(f"An undisturbed run takes {seconds:.0f} s.", flush=True)

        def kills() -> Iterator[Kill]:
            while tally.kills < wanted:
                yield Kill(_SIGNALS[tally.kills % len(_SIGNALS)], rng.uniform(0, seconds))

        while tally.kills < wanted:
            see_through(words, Path(tempfile.mkdtemp(dir=scratch)), kills(), tally)
            print(f"  finished after {tally.kills} kills in all", flush=True)
    print(
        f"{tally.kills} kills: {tally.left} processes left after {GONE_WITHIN_SECONDS} s (the "
        f"slowest went in {tally.slowest_seconds:.2f} s). Of {tally.trials} finished trials, "
        f"{tally.lost} lost and {tally.repeated} repeated; {tally.unsaid} resumed without a word."
    )
    sys.exit(not tally.is_clean)


if __name__ == "__main__":
    main()
