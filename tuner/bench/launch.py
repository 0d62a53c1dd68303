"""One llama-server from start to stop, with whatever went wrong as a value."""

import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass

from tuner.core.machine import GpuUse
from tuner.core.measurement import Limits, Outcome
from tuner.core.units import duration
from tuner.hardware.ram import PeakRam
from tuner.llama import logs
from tuner.llama.client import Client, Late, Refused, Unreachable
from tuner.llama.process import Child, run_child

_POLL_SECONDS = 0.05
_EXIT_SECONDS = 1


@dataclass
class Launch:
    outcome: Outcome = Outcome.OK
    reason: str | None = None
    load_seconds: float | None = None
    peak_ram_bytes: int | None = None
    log: str = ""
    kept_log: str | None = None  # the file that a failed launch's log was saved in
    gpus: tuple[GpuUse, ...] = ()


@dataclass(frozen=True)
class Launcher:
    argv: Sequence[str]
    env: Mapping[str, str]
    seed: int
    limits: Limits
    load_seconds: float
    on_sample: Callable[[list[int]], None]

    def run(self, work: Callable[[Client], None]) -> Launch:
        """Start the server, hand it to `work` once it is ready, and stop it."""
        launch = self._attempt(work)
        if launch.load_seconds is None and logs.lost_its_port(launch.log):
            launch = self._attempt(work)
        return launch

    def _attempt(self, work: Callable[[Client], None]) -> Launch:
        launch = Launch()
        port = _free_port()
        argv = [*self.argv, "--host", "127.0.0.1", "--port", str(port)]
        try:
            with (
                run_child(argv, self.env) as child,
                PeakRam(child.process.pid, self.on_sample) as ram,
                closing(Client(port, self.seed, self._patience)) as client,
            ):
                self._serve(launch, child, client, work)
        except OSError as error:
            return Launch(Outcome.CRASHED, f"cannot run {argv[0]}: {error}")
        launch.peak_ram_bytes, launch.log = ram.peak_bytes, child.output
        if launch.outcome is Outcome.CRASHED:
            _explain_crash(launch)
        return launch

    def _serve(
        self, launch: Launch, child: Child, client: Client, work: Callable[[Client], None]
    ) -> None:
        try:
            launch.load_seconds = self._wait_until_ready(child, client)
            work(client)
        except Unreachable as error:
            launch.outcome, launch.reason = Outcome.CRASHED, f"the connection failed: {error}"
            with suppress(subprocess.TimeoutExpired):
                child.process.wait(_EXIT_SECONDS)
                launch.reason = f"the server {child.describe_exit()}"
        except Refused as refusal:
            launch.outcome, launch.reason = Outcome.CRASHED, str(refusal)
        except Late:
            launch.outcome = Outcome.TIMED_OUT
            if time.monotonic() >= self.limits.deadline - _POLL_SECONDS:
                launch.outcome, launch.reason = Outcome.RACED_OUT, "its time ran out"
            elif launch.load_seconds is None:
                launch.reason = f"still loading after {duration(self.load_seconds)}"
            else:
                launch.reason = f"no reply in {duration(self.limits.request_seconds)}"

    def _wait_until_ready(self, child: Child, client: Client) -> float:
        started = time.monotonic()
        while time.monotonic() < min(started + self.load_seconds, self.limits.deadline):
            is_ready = client.is_ready()
            if child.process.poll() is not None:
                raise Unreachable
            if is_ready:
                return time.monotonic() - started
            time.sleep(_POLL_SECONDS)
        raise Late

    def _patience(self) -> float:
        return min(self.limits.request_seconds, self.limits.deadline - time.monotonic())


def _explain_crash(launch: Launch) -> None:
    if line := logs.out_of_memory_error(launch.log):
        launch.outcome, launch.reason = Outcome.OUT_OF_MEMORY, line
    elif line := logs.first_error(launch.log):
        launch.reason = line


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])
