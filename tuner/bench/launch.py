"""Runs one llama-server from start to stop. A failure is returned in the `Launch`, not raised."""

import json
import math
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass

from tuner.core.machine import GpuUse
from tuner.core.measurement import Outcome
from tuner.core.protocols import Limits
from tuner.core.request import Request
from tuner.core.units import MIB, duration
from tuner.hardware.load import bytes_taken_in
from tuner.hardware.ports import LOOPBACK, free_port, is_shared, listens
from tuner.hardware.ram import PeakRam
from tuner.llama import logs
from tuner.llama.client import Client, Late, Refused, Reply, Unreachable
from tuner.llama.engine import Program
from tuner.llama.process import Child

_LEAST_SECONDS = 60
# A reply may take this many times its expected length, plus `_LEAST_SECONDS`. Prompt tokens are
# counted at the speed of generated ones, which leaves much more slack.
_SLACK = 5
_BYTES_A_TOKEN = 3
_POLL_SECONDS = 0.05
_EXIT_SECONDS = 1
_MOST_ATTEMPTS = 5
_QUICK_SECONDS = 5
# How long a server that answers may take to show that it is the one that was started.
_PROOF_SECONDS = 2
_PROGRESS_BYTES = 16 * MIB


class PacedClient(Client):
    """A client that limits each reply's time by the speed that this server has shown.

    That catches a hang in the first launch, when `patience` cannot know the machine's speed yet.
    """

    def __init__(self, port: int, seed: int, patience: Callable[[], float], at_once: int) -> None:
        super().__init__(port, seed, self._allow)
        self.allowed_seconds = math.inf  # the timeout of the latest call
        # Until a reply is timed, the load time serves as an upper bound on the time for a token,
        # since a load ends with one pass through the model.
        self.token_seconds = math.inf
        self._has_timed = False
        self._outer_patience, self._at_once = patience, at_once
        self._fitted = threading.local()

    def complete(self, request: Request) -> Reply:
        slowest = _SLACK * self._at_once * self.token_seconds * _most_tokens(request)
        self._fitted.seconds = _LEAST_SECONDS + slowest
        try:
            reply = super().complete(request)
        finally:
            self._fitted.seconds = math.inf
        if not self._has_timed:
            self._has_timed = True
            self.token_seconds = reply.sample.seconds / max(reply.sample.generated_tokens, 1)
        return reply

    def _allow(self) -> float:
        seconds = min(self._outer_patience(), getattr(self._fitted, "seconds", math.inf))
        self.allowed_seconds = seconds
        return seconds


def _most_tokens(request: Request) -> int:
    body = request.body
    if isinstance(prompt := body.get("prompt"), list):
        return len(prompt) + max(request.max_tokens, 1)
    return len(json.dumps(dict(body))) // _BYTES_A_TOKEN + max(request.max_tokens, 1)


@dataclass
class Launch:
    outcome: Outcome = Outcome.OK
    reason: str | None = None
    load_seconds: float | None = None
    peak_ram_bytes: int | None = None
    log: str = ""
    kept_log: str | None = None  # the file that a failed launch's log was saved in
    gpus: tuple[GpuUse, ...] = ()
    argv: Sequence[str] = ()
    loading_log: str = ""  # the start of `log`, up to when the server was ready
    is_worth_retrying: bool = False

    @property
    def serving_log(self) -> str:
        return self.log.removeprefix(self.loading_log)


class _Stranger(Exception):
    """Something answers on the port, and it cannot be shown to be our child."""


@dataclass(frozen=True)
class Launcher:
    program: Program
    flags: Sequence[str]
    env: Mapping[str, str]
    seed: int
    limits: Limits
    load_seconds: float  # how long a load may go without taking in more of the model
    on_sample: Callable[[list[int]], None]
    concurrency: int = 1

    def run(self, work: Callable[[Client], None]) -> Launch:
        """Start the server, hand it to `work` once it is ready, and stop it."""
        for _ in range(_MOST_ATTEMPTS):
            launch = self._attempt(work)
            if not launch.is_worth_retrying:
                break
        return launch

    def _attempt(self, work: Callable[[Client], None]) -> Launch:
        def sample(pids: list[int]) -> None:
            if not self.program.container:  # the container engine ends a container's processes
                child.tree.take_in(pids)
            self.on_sample(pids)

        def patience() -> float:
            if child.process.poll() is not None:  # another program may have taken its port
                raise Unreachable
            return min(self.limits.request_seconds, self.limits.deadline - time.monotonic())

        started = time.monotonic()
        try:
            port = free_port()
            flags = [*self.flags, "--host", LOOPBACK, "--port", str(port)]
            with (
                self.program.run(flags, self.env) as child,
                PeakRam(child.workers, sample) as ram,
                closing(PacedClient(port, self.seed, patience, self.concurrency)) as client,
            ):
                launch = Launch(argv=child.argv)
                self._serve(launch, child, port, ram, client, work)
        except OSError as error:
            return Launch(Outcome.CRASHED, f"cannot run the server: {error}")
        launch.peak_ram_bytes, launch.log = ram.peak_bytes, child.output
        if launch.outcome is Outcome.CRASHED and not launch.is_worth_retrying:
            _explain_crash(launch, is_quick=time.monotonic() - started < _QUICK_SECONDS)
        return launch

    def _serve(
        self,
        launch: Launch,
        child: Child,
        port: int,
        ram: PeakRam,
        client: PacedClient,
        work: Callable[[Client], None],
    ) -> None:
        started = time.monotonic()
        try:
            self._wait_until_ready(child, ram, client)
            self._wait_until_ours(child, port)
            self._wait_until_ready(child, ram, client)  # the first answer may have been another's
            launch.load_seconds = client.token_seconds = time.monotonic() - started
            launch.loading_log = child.output
            ram.settle()
            work(client)
        except _Stranger:
            launch.outcome, launch.is_worth_retrying = Outcome.CRASHED, True
            launch.reason = (
                f"what answers on port {port} cannot be shown to be the server that was started; "
                "a wrapper script must pass on the server's output"
            )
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
                launch.reason = f"still loading, with no progress for {duration(self.load_seconds)}"
            else:
                launch.reason = f"no reply in {duration(client.allowed_seconds)}"

    def _wait_until_ready(self, child: Child, ram: PeakRam, client: Client) -> None:
        """Waits for /health. A slow load may go on while it makes progress; a stuck one is Late."""
        progressed, taken = time.monotonic(), 0
        while time.monotonic() < min(progressed + self.load_seconds, self.limits.deadline):
            is_ready = client.is_ready()
            if child.process.poll() is not None:
                raise Unreachable
            if is_ready:
                return
            time.sleep(_POLL_SECONDS)
            if (now_taken := bytes_taken_in(ram.pids)) > taken + _PROGRESS_BYTES:
                progressed, taken = time.monotonic(), now_taken
        raise Late

    def _wait_until_ours(self, child: Child, port: int) -> None:
        """Waits for proof that the server on the port is the one that was started.

        A server in a container is not our descendant, so its log's "listening" line is accepted
        too.
        """
        deadline = time.monotonic() + _PROOF_SECONDS
        while not (listens(child.family(), port) or logs.says_it_listens(child.output, port)):
            if child.process.poll() is not None:
                raise Unreachable
            if time.monotonic() >= deadline:
                raise _Stranger
            time.sleep(_POLL_SECONDS)
        if is_shared(port):
            raise _Stranger


def _explain_crash(launch: Launch, *, is_quick: bool) -> None:
    """Finds a crash's cause in the log, and decides whether the launch is worth another try.

    If the load succeeded, errors logged during it are ignored, as they did not cause the crash.
    """
    log = launch.serving_log
    if line := logs.out_of_memory_error(log):
        launch.outcome, launch.reason = Outcome.OUT_OF_MEMORY, line
    elif line := logs.first_error(log):
        launch.reason = line
    # On a busy machine a server often exits before its last log lines are out, including the one
    # that says that its port was taken.
    is_unexplained = is_quick and line is None
    if launch.load_seconds is None:
        launch.is_worth_retrying = is_unexplained or logs.lost_its_port(log)
