"""spectune's choice of a quant and of an MTP depth, on a real server with a simulated GPU.

python -m benchmarks.choices [quants|depth]...

The speeds are simulated. Run nothing else meanwhile.
"""

import json
import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tuner
from benchmarks.rigs.mtp import prompts, write_mtp_model
from benchmarks.rigs.simgpu import SimulatedGpu
from benchmarks.timing import time_commands
from tuner.fetch.server import fetch_server
from tuner.fetch.smollm2 import convert_model

_DEPTHS = (1, 2, 3, 4, 5, 6, 8)


def quants(server: Path, folder: Path) -> None:
    """F16 does not fit, Q8_0 does, and Q2_K is too lossy."""
    given = convert_model("135M", folder / "F16.gguf")
    for name in ("Q8_0", "Q2_K"):
        quantise = [server.with_stem("llama-quantize"), given, folder / f"{name}.gguf", name]
        subprocess.run(quantise, check=True, capture_output=True)
    (folder / "llama-perplexity").symlink_to(server.with_stem("llama-perplexity"))
    bodies = map(
        json.loads, (Path(__file__).parent / "prompts/prose.jsonl").read_bytes().splitlines()
    )
    profile = tuner.tune(
        given,
        server=SimulatedGpu(180, 4000, 1600).attach(server, folder),
        workload=_write(folder, [body | {"max_tokens": 12} for body in bodies]),
        budget="5m",
        ctx=512,
        vram_reserve=0,
        pinned=["-ub", "64", "--spec-type", "none"],
    )
    print(f"quants (simulated): {profile.verdict}, {profile.recommended.config.label}")
    for finding in profile.findings:
        print(f"  {finding.what}: {finding.why}")
    for point in profile.pareto:
        print(f"  front: {point.config.label}, {point.tokens_per_second:.1f} tokens/s")


def depth(server: Path, folder: Path) -> None:
    model = write_mtp_model(folder / "mtp.gguf", blocks=8, feed_forward=2048)
    profile = tuner.tune(
        model,
        server=SimulatedGpu(4096, 700, 700).attach(server, folder),
        workload=_write(folder, prompts(30, 64)),
        ctx=512,
        pinned=["-t", "1"],
    )
    plain = shlex.join(profile.baseline.argv)
    swept = [f"{plain} --spec-type draft-mtp --spec-draft-n-max {n}" for n in _DEPTHS]
    bodies = prompts(12, 64, skip=5)
    ours, *others = time_commands([shlex.join(profile.recommended.argv), plain, *swept], bodies)
    speeds = [total.tokens_per_second for total in others]
    print(f"depth (simulated): {profile.verdict}, {profile.recommended.config.label}")
    print("  sweep:", *(f"{n}: {s:.1f}" for n, s in zip(("off", *_DEPTHS), speeds, strict=True)))
    print(f"  spectune: {ours.tokens_per_second / max(speeds):.0%} of the sweep's best")


def _write(folder: Path, bodies: Sequence[dict[str, Any]]) -> Path:
    path = folder / "workload.jsonl"
    path.write_text("".join(json.dumps(body) + "\n" for body in bodies))
    return path


def main() -> None:
    server = fetch_server(print)
    for name in sys.argv[1:] or ("quants", "depth"):
        with tempfile.TemporaryDirectory() as folder:
            os.environ["SPECTUNE_HOME"] = str(Path(folder, "state"))
            {"quants": quants, "depth": depth}[name](server, Path(folder))


if __name__ == "__main__":
    main()
