"""Sets a home up in a folder, has spectune tune it, and judges the answer."""

import contextlib
import json
import shlex
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.homes.home import Home
from benchmarks.homes.judging import Limits, judge
from benchmarks.twin.hollow import write_hollow
from benchmarks.twin.install import Clock, Twin, install


@dataclass(frozen=True)
class Visit:
    """Speeds are simulated tokens a second, and gains are against the owner's command."""

    home: str
    clock: Clock
    minutes: float  # on the twin's clock,
    real_minutes: float  # and on the host's
    launches: int
    front_points: int
    # Of each request, on configs first tried after three launches: in the search and the front.
    search_errors: list[float]
    front_errors: list[float]
    verdict: str
    claimed_gain: float | None
    delivered_gain: float | None  # None if the owner's command does not answer
    share_of_reference: float  # 0 if the answer breaks a limit
    broken_limits: list[str]
    baseline_speed: float
    answer_speed: float
    reference_speed: float
    answer: str
    reference: str


@contextlib.contextmanager
def moved_into(home: Home, server: Path) -> Iterator[Twin]:
    """Meanwhile, the current folder holds the home's models and its workload."""
    with tempfile.TemporaryDirectory(prefix="home-") as name:
        models = Path(name, "models")
        models.mkdir()
        for file in home.files:
            write_hollow(models, file)
        lines = (f"{json.dumps(body)}\n" for body in home.own_prompts)
        (models / "workload.jsonl").write_text("".join(lines))
        with contextlib.chdir(models):
            yield install(home.machine, server, Path(name, "twin"))


def tune(home: Home, twin: Twin, clock: Clock, options: Sequence[str] = ()) -> Any:
    """spectune's profile, as JSON."""
    words = ["--from", shlex.join([str(twin.server), *home.command])]
    words += ["--workload", "workload.jsonl", "--max-kld", str(home.max_kld)]
    words += ["--concurrency", str(home.concurrency), "--goal", home.goal]
    words += ["--depth", str(home.depth_tokens)] if home.depth_tokens else []
    words += ["--max-vram", f"{home.max_vram_gib}G"] if home.max_vram_gib else []
    return run_spectune(twin, clock, [*words, *options])


def run_spectune(twin: Twin, clock: Clock, words: Sequence[str]) -> Any:
    """Its state and its claims on the cards stay in the twin's folder."""
    places = {"SPECTUNE_HOME": str(twin.state_of_spectune), "TMPDIR": str(twin.folder)}
    command, env = [*twin.spectune, *words], twin.environment(clock) | places
    command.insert(command.index("--") if "--" in command else len(command), "--json")
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"spectune ended with status {done.returncode}:\n{done.stderr}")
    return json.loads(done.stdout)


def prediction_errors(profile: Any, *steps: str) -> list[float]:
    """The untimed launch for the batches counts as one of the three."""
    return [
        abs(predicted / sample["seconds"] - 1)
        for trial in profile["trials"][2:]
        if trial["step"] in steps
        for sample, predicted in zip(
            trial["samples"], trial["predicted_seconds"] or (), strict=False
        )
    ]


def visit(home: Home, twin: Twin, clock: Clock, reference: str, options: Sequence[str]) -> Visit:
    started = time.monotonic()
    profile = tune(home, twin, clock, options)
    real_seconds = time.monotonic() - started
    seconds = real_seconds + twin.skipped_seconds()

    has_swapped = twin.has_swapped()
    flags = profile["recommended"]["argv"][1:]
    baseline, answer = judge(home, twin, home.command), judge(home, twin, flags)
    limits, best = Limits.of(home, baseline), judge(home, twin, shlex.split(reference))
    if broken := limits.broken_by(shlex.split(reference), best):
        raise RuntimeError(f"Its reference {' and '.join(broken)}. Find another, with --climb.")
    broken = limits.broken_by(flags, answer) + ["was found by a launch that swapped"] * has_swapped
    speed, before = answer.tokens_per_second, baseline.tokens_per_second
    return Visit(
        home=home.name,
        clock=clock,
        minutes=seconds / 60,
        real_minutes=real_seconds / 60,
        launches=len(profile["trials"]),
        front_points=len(profile["pareto"]),
        search_errors=prediction_errors(profile, "search", "placement"),
        front_errors=prediction_errors(profile, "front"),
        verdict=profile["verdict"],
        claimed_gain=profile["speedup"] and profile["speedup"]["estimate"],
        delivered_gain=speed / before if before else None,
        share_of_reference=0 if broken else speed / best.tokens_per_second,
        broken_limits=broken,
        baseline_speed=before,
        answer_speed=speed,
        reference_speed=best.tokens_per_second,
        answer=shlex.join(flags).replace(f"{Path.cwd()}/", ""),
        reference=reference,
    )
