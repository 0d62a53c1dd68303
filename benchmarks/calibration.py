"""The twin beside measurements that owners of real cards have published.

python -m benchmarks.calibration

Each table's rates and traits were fitted to it, so this shows that the twin can take the published
shapes, and is no test of a prediction. twin/README.md names the sources. The MTP figures come from
recent builds, so this runs on the newest.
"""

import shlex
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks.homes.prompts import make_prompts
from benchmarks.newest.build import build_server
from benchmarks.twin.hollow import write_hollow
from benchmarks.twin.install import install
from benchmarks.twin.machine import RTX_5060_TI, Card, Machine
from benchmarks.twin.stopwatch import launched
from benchmarks.twin.traits import Traits

_PROMPTS = [body | {"temperature": 0} for body in make_prompts("questions", 6, "calibration")]
_RTX_5090, _RX_7900_XTX = Card(32607, 1290, 150), Card(24560, 575, 45)
_RTX_3080 = Card(12000, 780, 50)  # enlarged: the twin has no quant as small as the published one


@dataclass(frozen=True)
class Table:
    machine: Machine
    file: str
    speeds: Mapping[str, float]  # of generation, by flags
    step: float = 0.05  # what each further token adds to a short batch
    word_misses: float = 0.3

    @property
    def traits(self) -> Traits:
        steps = tuple(1 + self.step * n for n in range(len(self.machine.traits.batch_steps)))
        return replace(self.machine.traits, batch_steps=steps, word_misses=self.word_misses)


def _drafting(depth: int, p_min: float = 0) -> str:
    return f"--spec-type draft-mtp --spec-draft-n-max {depth} --spec-draft-p-min {p_min}"


def _by_depth(plain: float, first_depth: int, *speeds: float) -> dict[str, float]:
    return {"": plain} | {_drafting(n): speed for n, speed in enumerate(speeds, first_depth)}


_LAYERS = {0: 2.89, 8: 3.58, 16: 4.24, 24: 5.61, 32: 7.26, 40: 12.5, 99: 43.18}
_27B, _5090, _7900 = "qwen-27b-Q4_K_M", Machine((_RTX_5090,)), Machine((_RX_7900_XTX,))
TABLES = {
    "GPU layers, RTX 5060 Ti": Table(
        Machine((RTX_5060_TI._replace(gb_per_second=410),), ram_gb_per_second=31),
        "llama-14b-Q4_K_M",
        {f"-ngl {layers}": speed for layers, speed in _LAYERS.items()},
    ),
    "MTP on Python, RTX 5090": Table(
        _5090, _27B, _by_depth(61.6, 1, 98.1, 130.1, 150.8, 162.6, 158.0, 160.1), 0.015, 0.09
    ),
    "MTP on prose, RTX 5090": Table(
        _5090, _27B, _by_depth(61.3, 1, 86.2, 99.0, 97.3, 95.3, 86.3, 78.5), 0.015, 0.32
    ),
    "MTP's p-min, RTX 5090": Table(
        _5090,
        _27B,
        {_drafting(4, p): speed for p, speed in {0: 129.8, 0.5: 111.8, 0.7: 95.9}.items()},
        0.015,
        0.17,
    ),
    "MTP on Python, RX 7900 XTX": Table(
        _7900, _27B, _by_depth(30.7, 2, 47.7, 50.2, 50.4, 54.4, 51.3), 0.12, 0.17
    ),
    "MTP on prose, RX 7900 XTX": Table(
        _7900, _27B, _by_depth(30.7, 2, 34.3, 35.1, 28.1, 27.9, 23.1), 0.12, 0.44
    ),
    "A spill on Windows, RTX 3080": Table(
        Machine((_RTX_3080,), spill_mib=16000),
        "qwen-27b-Q2_K",
        {"-c 8192": 44.8, f"-c 8192 {_drafting(2)}": 65.7, f"-c 32768 {_drafting(2)}": 24.7},
        0.05,
        0.27,
    ),
}


def measure(table: Table, server: Path, folder: Path) -> dict[str, float]:
    twin = install(table.machine, server, folder / "twin", table.traits)
    model = write_hollow(folder, table.file)
    speeds = {}
    for flags in table.speeds:
        with launched(
            twin, ["-m", str(model), *shlex.split(f"-c 4096 -np 1 -ngl 99 {flags}")]
        ) as watch:
            lap = watch.time(_PROMPTS)
        speeds[flags] = lap.tokens / lap.generating_seconds
    return speeds


def main() -> None:
    server = build_server()
    for name, table in TABLES.items():
        with tempfile.TemporaryDirectory() as folder:
            speeds = measure(table, server, Path(folder))
        errors = [speeds[flags] / published - 1 for flags, published in table.speeds.items()]
        print(f"{name}: worst error {max(errors, key=abs):+.0%}")
        for flags, published in table.speeds.items():
            print(
                f"  published {published:6.1f}, simulated {speeds[flags]:6.1f}  {flags}", flush=True
            )


if __name__ == "__main__":
    main()
