"""Times llama-server commands against each other, with no code from spectune."""

import json
import math
import os
import signal
import socket
import subprocess
import time
import urllib.request
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from statistics import stdev
from typing import Any

_LOAD_SECONDS = 120
_REQUEST_SECONDS = 600
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass
class Total:
    """One figure of each kind for each prompt."""

    seconds: list[float] = field(default_factory=list)
    tokens: list[int] = field(default_factory=list)

    @property
    def tokens_per_second(self) -> float:
        return sum(self.tokens) / sum(self.seconds)

    def against(self, other: "Total") -> tuple[float, float]:
        """The ratio of speeds, and two standard errors of it, by leaving out each prompt."""
        n = len(self.seconds)
        ratios = [self._speed_without(i) / other._speed_without(i) for i in range(n)]
        error = stdev(ratios) * (n - 1) / math.sqrt(n)
        return self.tokens_per_second / other.tokens_per_second, 2 * error

    def _speed_without(self, index: int) -> float:
        return (sum(self.tokens) - self.tokens[index]) / (sum(self.seconds) - self.seconds[index])


@contextmanager
def serving(command: str, env: Mapping[str, str] | None = None) -> Iterator[str]:
    """Run a shell command on a free loopback port, and give its URL once it is ready."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    with subprocess.Popen(
        f"{command} --host 127.0.0.1 --port {port}",
        shell=True,
        env=env,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        process_group=0,
    ) as shell:
        try:
            deadline = time.monotonic() + _LOAD_SECONDS
            while not _is_ready(url):
                if shell.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"This did not start: {command}")
                time.sleep(0.1)
            yield url
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)


def call(url: str, body: Mapping[str, Any] | None = None) -> Any:
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(url, data, {"Content-Type": "application/json"})
    with _DIRECT.open(request, timeout=_REQUEST_SECONDS) as response:
        return json.load(response)


def time_commands(
    commands: Sequence[str],
    bodies: Sequence[Mapping[str, Any]],
    env: Mapping[str, str] | None = None,
) -> list[Total]:
    """Whole-request time and generated tokens. The servers take turns, prompt by prompt."""
    totals = [Total() for _ in commands]
    with ExitStack() as stack:
        urls = [stack.enter_context(serving(command, env)) for command in commands]
        for number, body in enumerate(bodies):
            for url, total in list(zip(urls, totals, strict=True))[:: -1 if number % 2 else 1]:
                started = time.perf_counter()
                path = "chat/completions" if "messages" in body else "completions"
                reply = call(f"{url}/v1/{path}", {"seed": 1, **body})
                total.seconds.append(time.perf_counter() - started)
                total.tokens.append(reply["usage"]["completion_tokens"])
    return totals


def _is_ready(url: str) -> bool:
    try:
        return bool(call(f"{url}/health"))
    except OSError:
        return False
