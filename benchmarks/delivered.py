"""Tunes a real server, then times the printed command on prompts that the tuner never saw.

python -m benchmarks.delivered code     SmolLM2-135M on code edits
python -m benchmarks.delivered prose    SmolLM2-360M on prose, with 135M beside it

Run nothing else meanwhile.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.timing import time_commands
from tuner import load_profile
from tuner.fetch.server import fetch_server
from tuner.fetch.smollm2 import fetch_model

_SIZES = {"code": ["135M"], "prose": ["360M", "135M"]}  # the target first


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=list(_SIZES))
    parser.add_argument("--budget", default="5m")
    parser.add_argument("--seed", default="0")
    args = parser.parse_args()

    server = fetch_server(print)
    with tempfile.TemporaryDirectory() as folder:
        models = [Path(folder, f"SmolLM2-{size}.gguf") for size in _SIZES[args.workload]]
        for link, size in zip(models, _SIZES[args.workload], strict=True):
            link.symlink_to(fetch_model(print, server, size))
        # A stale variable stops this build from starting, unless the command unsets it.
        env = {**os.environ, "SPECTUNE_HOME": folder, "LLAMA_ARG_DRAFT_MAX": "16"}
        command = [sys.executable, "-m", "tuner", str(models[0]), "--server", str(server)]
        command += ["--workload", args.workload, "--budget", args.budget, "--seed", args.seed]
        started = time.monotonic()
        printed = subprocess.run(command, env=env, check=True, stdout=subprocess.PIPE, text=True)
        seconds = time.monotonic() - started
        print(printed.stdout)
        profile = load_profile(next(Path(folder).glob("profiles/*/*.json")))

        tuned = next(line for line in printed.stdout.splitlines() if str(server) in line)
        defaults = shlex.join(
            ["env", "-u", "LLAMA_ARG_DRAFT_MAX", str(server), "-m", str(models[0])]
        )
        prompts = Path(__file__).parent / "prompts" / f"{args.workload}.jsonl"
        bodies = [json.loads(line) for line in prompts.read_bytes().splitlines()]
        before, after = time_commands([defaults, tuned], bodies, env)

    print(f"Tuned in {seconds:.0f} s: {profile.verdict}, {profile.recommended.config.label}")
    if claim := profile.speedup:
        print(f"Claimed    {claim.estimate:.2f} ({claim.low:.2f} to {claim.high:.2f})")
    print(
        f"Delivered  {after.tokens_per_second / before.tokens_per_second:.2f} on {len(bodies)} "
        f"other prompts ({before.tokens_per_second:.1f} to {after.tokens_per_second:.1f} tokens/s)"
    )


if __name__ == "__main__":
    main()
