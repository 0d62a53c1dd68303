"""Launches configs one after another, watching their memory and learning how long loads take."""

import os
import shlex
import tempfile
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from tuner.bench.filler import SAVING_FLAG, Filler, Slots
from tuner.bench.launch import Launch, Launcher
from tuner.core.config import Config, Scenario
from tuner.core.machine import Gpu, GpuUse
from tuner.core.protocols import Limits
from tuner.core.units import MIB
from tuner.hardware.sensor import Sensor
from tuner.llama.build import logging_flags
from tuner.llama.client import Client
from tuner.llama.logs import refused_argument
from tuner.llama.memory_log import MemoryLog, read_memory
from tuner.llama.template import Template

# How long a load may stand still. The first may compile GPU code; later ones are judged against
# the slowest so far.
_FIRST_LOAD_SECONDS = 300
_LATER_LOAD_SECONDS = 20
_LOAD_SLACK = 5
_MOST_LOGS = 50
_PREFIX, _SUFFIX = "launch-", ".log"
# The most that other programs are taken to have gained or given up while a server ran.
_MOST_DRIFT_BYTES = 256 * MIB


class GpuWatch:
    """One launch's use of each device. Make it before the launch, and `sample` throughout."""

    def __init__(self, gpus: Sequence[Gpu], sensors: Mapping[str, Sensor]) -> None:
        self._gpus = gpus
        self._sensors = sensors
        self._cards = {name for name, each in sensors.items() if not each.identity.is_unified}
        self._free_before = {
            name: memory.free_bytes for name, s in sensors.items() if (memory := s.memory())
        }
        self._by_process: dict[str, int] = {}
        self._frees: dict[str, tuple[int, int]] = {}  # the lowest and the latest

    def sample(self, pids: Collection[int]) -> None:
        for name, sensor in self._sensors.items():
            if held := sum(filter(None, sensor.processes(pids).values())):
                self._by_process[name] = max(held, self._by_process.get(name, 0))
            elif name in self._cards & self._free_before.keys() and (memory := sensor.memory()):
                lowest, _ = self._frees.get(name, (self._free_before[name], 0))
                self._frees[name] = min(lowest, memory.free_bytes), memory.free_bytes

    def uses(self, log: MemoryLog) -> tuple[GpuUse, ...]:
        """The launch's peak memory on each GPU. Call it once the server has exited.

        It is empty unless every GPU has a figure.
        """
        uses = []
        for gpu in self._gpus:
            name, figures, free = gpu.name, [], self._free(gpu.name, log)
            if name in self._by_process:
                figures.append((self._by_process[name], f"{self._source(name)}-process"))
            elif name in self._frees and (taken := self._taken_from(name)):
                figures.append((taken, f"{self._source(name)}-device"))
                free = min(self._free_before[name], self._frees[name][0] + taken)
            if log.contexts:
                figures.append((log.bytes_on(name), "server-log"))
            if not figures:
                return ()
            # The log is the larger where memory has spilled, which a sensor does not see.
            peak, source = max(figures)
            weights = log.contexts[0].bytes_on(name, "model") if log.contexts else None
            uses.append(GpuUse(name, peak, source, weights, free))
        return tuple(uses)

    def _taken_from(self, name: str) -> int:
        """The server's part of the fall in a card's free memory, where no sensor tells it apart.

        A desktop's use drifts during a launch, but hardly in the moment that the server exits. So
        what came free then is the better figure, unless it is far from the fall: the server may
        have died earlier, or the driver be slow to free its memory.
        """
        (lowest, latest), now = self._frees[name], self._sensors[name].memory()
        fall = self._free_before[name] - lowest
        freed = now.free_bytes - latest if now else 0
        return freed if freed > 0 and abs(freed - fall) <= _MOST_DRIFT_BYTES else fall

    def _free(self, name: str, log: MemoryLog) -> int | None:
        """The device's free memory before the launch, counted in the same way as `Gpu.free_bytes`.

        A card's comes from its sensor. For unified memory it is the lower of the sensor's and the
        log's, since Metal's figure does not see what other programs hold.
        """
        sensed, logged = self._free_before.get(name), log.devices.get(name)
        if name in self._cards or not (logged and logged.free_bytes):
            return sensed if name in self._cards else None
        return logged.free_bytes if sensed is None else min(sensed, logged.free_bytes)

    def _source(self, name: str) -> str:
        return self._sensors[name].identity.source


@dataclass
class Servers:
    template: Template
    scenario: Scenario
    log_folder: Path | None = None  # where the logs of failed launches are kept
    gpus: Sequence[Gpu] = ()
    sensors: Mapping[str, Sensor] = field(default_factory=dict)
    slowest_load_seconds: float | None = None
    filler: Filler | None = None

    def slots_of(self, client: Client, config: Config, *, is_for_a_claim: bool) -> Slots | None:
        """The slots that cache the filler text of `--depth`, or None if the run has none."""
        if self.filler is None:
            return None
        return Slots(self.filler, client, config, self.scenario.slots or 1, is_for_a_claim)

    def launch(
        self,
        config: Config,
        limits: Limits,
        work: Callable[[Client], None],
        flags: Sequence[str] = (),
    ) -> Launch:
        """`flags` are for this launch alone, and no part of the config."""
        slowest = self.slowest_load_seconds
        patience = _LATER_LOAD_SECONDS + _LOAD_SLACK * slowest if slowest else _FIRST_LOAD_SECONDS
        watch = GpuWatch(self.gpus, self.sensors)
        logging = logging_flags(self.template.build) if self.gpus else []
        if self.template.build.has_stages and self.template.build.accepts("--log-disable"):
            logging.append("--log-disable")  # or ik_llama.cpp overwrites llama.log in this folder
        saving = self.filler.flags(self.template) if self.filler else []
        launch = Launcher(
            program=self.template.program,
            flags=[*self.template.trial_flags(config, self.scenario), *flags, *saving, *logging],
            env=self.template.environment.for_trials(),
            seed=self.scenario.seed,
            limits=limits,
            load_seconds=patience,
            on_sample=watch.sample,
            concurrency=self.scenario.concurrency,
        ).run(work)
        if self.filler and saving and SAVING_FLAG in (refused_argument(launch.log) or ""):
            self.filler.folder = None  # a server behind a script may be unable to see the folder
            return self.launch(config, limits, work, flags)
        if launch.load_seconds is not None:
            self.slowest_load_seconds = max(slowest or 0, launch.load_seconds)
            launch.gpus = watch.uses(read_memory(launch.log))
        if launch.outcome.is_failure:
            self.keep_log(launch)
        return launch

    def keep_log(self, launch: Launch) -> None:
        if self.log_folder and launch.argv and not launch.kept_log:
            launch.kept_log = _save_log(self.log_folder, launch)


def _save_log(folder: Path, launch: Launch) -> str | None:
    """The file's path, or None where it cannot be written: that must not fail a launch."""
    path = None
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        _drop_oldest(folder)
        prefix = f"{_PREFIX}{time.strftime('%Y%m%d-%H%M%S')}-"
        descriptor, path = tempfile.mkstemp(_SUFFIX, prefix, folder)  # its mode is 600
        with open(descriptor, "w", encoding="utf-8", errors="replace") as file:
            file.write(f"{shlex.join(launch.argv)}\n\n{launch.log}")
    except OSError:
        if path:
            with suppress(OSError):
                os.unlink(path)
        return None
    return path


def _drop_oldest(folder: Path) -> None:
    with suppress(FileNotFoundError):
        kept = sorted(folder.glob(f"{_PREFIX}*{_SUFFIX}"), key=lambda p: p.stat().st_mtime_ns)
        for path in kept[: -(_MOST_LOGS - 1)]:
            path.unlink()
