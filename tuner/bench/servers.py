"""Launches configs one after another, watching their memory and learning how long loads take."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from tuner.bench.gpus import GpuWatch
from tuner.bench.kept_logs import save_log
from tuner.bench.launch import Launch, Launcher
from tuner.core.config import Config, Scenario
from tuner.core.machine import Gpu
from tuner.core.measurement import Limits
from tuner.hardware.sensor import Sensor
from tuner.llama.buffers import logging_flags, read_memory
from tuner.llama.client import Client
from tuner.llama.template import Template

# How long a load may stand still. The first may compile GPU code; later ones are judged against
# the slowest so far.
_FIRST_LOAD_SECONDS = 300
_LATER_LOAD_SECONDS = 20
_LOAD_SLACK = 5


class Servers:
    """`scenario`, `gpus` and `sensors` are replaced once a survey has settled them."""

    def __init__(
        self, template: Template, scenario: Scenario, log_folder: Path | None = None
    ) -> None:
        self.template, self.scenario = template, scenario
        self.log_folder = log_folder  # where the logs of failed launches are kept
        self.gpus: Sequence[Gpu] = ()
        self.sensors: Mapping[str, Sensor] = {}
        self._slowest_load_seconds: float | None = None

    def launch(self, config: Config, limits: Limits, work: Callable[[Client], None]) -> Launch:
        slowest = self._slowest_load_seconds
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
            self._slowest_load_seconds = max(slowest or 0, launch.load_seconds)
            launch.gpus = watch.uses(read_memory(launch.log))
        if launch.outcome.is_failure:
            self.keep_log(launch)
        return launch

    def keep_log(self, launch: Launch) -> None:
        if self.log_folder and launch.argv and not launch.kept_log:
            launch.kept_log = save_log(self.log_folder, launch)
