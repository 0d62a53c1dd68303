"""spectune's placement against a sweep of every -ngl, on a real server with a simulated GPU.

python -m benchmarks.cliffs [out_of_memory|spilled|full_context]...

The speeds are simulated. Run nothing else meanwhile.
"""

import json
import os
import shlex
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import tuner
from benchmarks.rigs.simgpu import SimulatedGpu
from benchmarks.timing import call, serving
from tuner.fetch.server import fetch_server
from tuner.fetch.smollm2 import fetch_model

_CARD = SimulatedGpu(memory=125, device_bandwidth=4000, host_bandwidth=800)
_CARDS = {
    "out_of_memory": _CARD,
    "spilled": replace(_CARD, spill=25),
    "full_context": replace(_CARD, late_scratch=20),
}
_LAYERS, _CONTEXT_TOKENS, _REPLY_TOKENS = 31, 512, 12
_PINNED = ["-ub", "64", "-t", "1", "--spec-type", "none"]
_TUNED_ON = "rain snow foxes ships bread clocks tea bees bridges maps salt glass"
_TIMED_ON = "owls trains"


def _bodies(subjects: str) -> list[dict[str, object]]:
    return [
        {
            "messages": [{"role": "user", "content": f"Write a story about {subject}."}],
            "max_tokens": _REPLY_TOKENS,
            "temperature": 0,
        }
        for subject in subjects.split()
    ]


def _speed(argv: list[str]) -> float | None:
    """Whole-request tokens a second, after a warm-up; None if the server fails."""
    try:
        with serving(shlex.join(argv)) as url:
            call(f"{url}/v1/chat/completions", _bodies("nothing")[0] | {"max_tokens": 1})
            started = time.perf_counter()
            replies = [call(f"{url}/v1/chat/completions", body) for body in _bodies(_TIMED_ON)]
            seconds = time.perf_counter() - started
    except (RuntimeError, OSError):
        return None
    return float(sum(reply["usage"]["completion_tokens"] for reply in replies)) / seconds


def _describe(argv: list[str], speed: float | None) -> str:
    if speed is None:
        return "does not load"
    return f"{speed:.1f} tokens/s" + ("" if survives(argv) else ", but dies with a full context")


def survives(argv: list[str], context_tokens: int = _CONTEXT_TOKENS) -> bool:
    """Whether the command starts and answers a prompt that nearly fills its context."""
    prompt = [270] * (context_tokens - 20)
    try:
        with serving(shlex.join(argv)) as url:
            reply = call(f"{url}/completion", {"prompt": prompt, "n_predict": 8})
    except (RuntimeError, OSError):
        return False
    return bool(reply["tokens_evaluated"] >= len(prompt))


def compare(kind: str, server: Path, model: Path, folder: Path) -> None:
    script = _CARDS[kind].attach(server, folder)
    workload = folder / "workload.jsonl"
    workload.write_text("".join(json.dumps(body) + "\n" for body in _bodies(_TUNED_ON)))
    profile = tuner.tune(
        model,
        server=script,
        workload=workload,
        budget="4m",
        ctx=_CONTEXT_TOKENS,
        vram_reserve=0,
        pinned=_PINNED,
    )
    launches = sum(trial.step in ("placement", "probe") for trial in profile.trials)

    plain = profile.baseline.argv
    sweep = {n: speed for n in range(_LAYERS + 1) if (speed := _speed([*plain, "-ngl", str(n)]))}
    fastest_first = sorted(sweep, key=sweep.__getitem__, reverse=True)
    best = next(n for n in fastest_first if survives([*plain, "-ngl", str(n)]))
    ours = _speed(profile.recommended.argv)

    print(f"{kind} (simulated)")
    print(f"  sweep, {_LAYERS + 1} launches: ngl {best}, {sweep[best]:.1f} tokens/s")
    print(
        f"  spectune, {launches} placement launches: {profile.recommended.config.label}, "
        f"{_describe(profile.recommended.argv, ours)}, {(ours or 0) / sweep[best]:.0%} of the "
        f"sweep's best ({profile.verdict}, in {profile.elapsed_seconds:.0f} s)"
    )
    for cliff in profile.cliffs:
        print(f"    {cliff.kind}: {cliff.description}")
    for label, flags in {
        "--fit": [],
        "--fit -fitt 8": ["-fitt", "8"],
        "-ngl 99": ["-ngl", "99"],
    }.items():
        print(f"  {label}: {_describe([*plain, *flags], _speed([*plain, *flags]))}", flush=True)


def main() -> None:
    server = fetch_server(print)
    model = fetch_model(print, server)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["SPECTUNE_HOME"] = folder
        for kind in sys.argv[1:] or _CARDS:
            compare(kind, server, model, Path(folder))


if __name__ == "__main__":
    main()
