"""How the time and memory of loading a workload grow with its size.

Each load runs in a fresh process, and the best of three counts. Memory is that process's peak.
"""

import argparse
import csv
import gzip
import json
import random
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from tuner.core.units import MIB
from tuner.workload.loading import load_workload

_ROUNDS = 3
_STEPS_A_SESSION = 200
_WORDS = [f"word{number}" for number in range(2000)]
Records = Iterator[dict[str, str]]


def make_records(number: int) -> Records:
    rng = random.Random(0)
    for _ in range(number):
        prompt = " ".join(rng.choices(_WORDS, k=rng.randint(10, 200)))
        yield {"system": "Be brief.", "prompt": prompt, "category": rng.choice("abcd")}


def write_lines(path: Path, records: Records) -> None:
    with path.open("w") as file:
        file.writelines(json.dumps(record) + "\n" for record in records)


def write_gzip(path: Path, records: Records) -> None:
    with gzip.open(path, "wt", compresslevel=1) as file:
        file.writelines(json.dumps(record) + "\n" for record in records)


def write_array(path: Path, records: Records) -> None:
    with path.open("w") as file:
        file.writelines(("," if n else "[") + json.dumps(each) for n, each in enumerate(records))
        file.write("]")


def write_table(path: Path, records: Records) -> None:
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, ["system", "prompt", "category"])
        writer.writeheader()
        writer.writerows(records)


def write_log(path: Path, records: Records) -> None:
    """An agent's log, in which each prompt is a tool's result."""
    with path.open("w") as file:
        for number, record in enumerate(records):
            session, step = divmod(number, _STEPS_A_SESSION)
            call = {"type": "tool_use", "id": str(number), "name": "read", "input": {"n": number}}
            result = {
                "type": "tool_result",
                "tool_use_id": str(number),
                "content": record["prompt"],
            }
            turns = [("user", record["prompt"])] * (not step)
            for role, content in (*turns, ("assistant", [call]), ("user", [result])):
                message = {"role": role, "content": content}
                event = {"type": role, "sessionId": session, "cwd": "x" * 400, "message": message}
                file.write(json.dumps(event) + "\n")


WRITERS: dict[str, Callable[[Path, Records], None]] = {
    "JSON Lines": write_lines,
    "gzip": write_gzip,
    "JSON array": write_array,
    "CSV": write_table,
    "log": write_log,
}


def load(path: Path, expected: int) -> tuple[float, float]:
    """Seconds, and peak MiB."""
    load_workload("code", seed=0, limit=48)  # so that imports are not timed
    started = time.perf_counter()
    workload = load_workload(path, seed=0, limit=48)
    seconds = time.perf_counter() - started
    if workload.records != expected:
        raise RuntimeError(f"{workload.records} of {expected} records were read")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return seconds, peak / (MIB if sys.platform == "darwin" else 1024)


def measure(path: Path, expected: int) -> tuple[float, float]:
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        return min(pool.submit(load, path, expected).result() for _ in range(_ROUNDS))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=10_000, help="the smaller size")
    parser.add_argument("--only", choices=WRITERS)
    small, only = (arguments := parser.parse_args()).records, arguments.only
    print(f"| File | {small:,} records | {10 * small:,} records | Time ratio | Memory ratio |")
    print("|---|---|---|---|---|")
    for name in [only] if only else WRITERS:
        results, write, sizes = [], WRITERS[name], []
        for number in (small, 10 * small):
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, "workload")
                write(path, make_records(number))
                results.append(
                    measure(path, number // _STEPS_A_SESSION if name == "log" else number)
                )
                sizes.append(path.stat().st_size // MIB)
        cells = [
            f"{mib} MiB: {s:.2f} s, {peak:.0f} MiB"
            for mib, (s, peak) in zip(sizes, results, strict=True)
        ]
        ratios = [f"{large / little:.2f}" for little, large in zip(*results, strict=True)]
        print("|", " | ".join([name, *cells, *ratios]), "|", flush=True)


if __name__ == "__main__":
    main()
