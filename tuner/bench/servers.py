"""Launches configs one after another, watching their memory and learning how long loads take."""

import os
import shlex
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from tuner.bench.gpus import GpuWatch
from tuner.bench.launch import Launch, Launcher
from tuner.core.config import Config, Scenario
from tuner.core.machine import Gpu
from tuner.core.protocols import Limits
from tuner.hardware.sensor import Sensor
from tuner.llama.buffers import logging_flags, read_memory
from tuner.llama.client import Client
from tuner.llama.template import Template

# How long a load may stand still. The first may compile GPU code; later ones are judged against
# the slowest so far.
_FIRST_LOAD_SECONDS = 300
_LATER_LOAD_SECONDS = 20
_LOAD_SLACK = 5
_MOST_LOGS = 50
_PREFIX, _SUFFIX = "launch-", ".log"


@dataclass
class Servers:
    template: Template
    scenario: Scenario
    log_folder: Path | None = None  # where the logs of failed launches are kept
    gpus: Sequence[Gpu] = ()
    sensors: Mapping[str, Sensor] = field(default_factory=dict)
    slowest_load_seconds: float | None = None

    def launch(self, config: Config, limits: Limits, work: Callable[[Client], None]) -> Launch:
        slowest = self.slowest_load_seconds
        patience = _LATER_LOAD_SECONDS + _LOAD_SLACK * slowest if slowest else _FIRST_LOAD_SECONDS
        watch = GpuWatch(self.gpus, self.sensors)
        logging = logging_flags(self.template.build) if self.gpus else []
        launch = Launcher(
            argv=[*self.template.trial_argv(config, self.scenario), *logging],
            env=self.template.environment.for_trials(),
            seed=self.scenario.seed,
            limits=limits,
            load_seconds=patience,
            on_sample=watch.sample,
            concurrency=self.scenario.concurrency,
        ).run(work)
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
