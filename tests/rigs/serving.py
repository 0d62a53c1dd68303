"""Runs a real llama-server for a test to talk to."""

import socket
import subprocess
import time
from contextlib import closing, contextmanager

from tuner.llama.client import Client


def client_of(port):
    return closing(Client(port, seed=0, patience=lambda: 120))


@contextmanager
def serve(server, model, *flags):
    """Yields its port."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    argv = [server, "-m", model, "-t", 1, "-c", 4096, "-np", 1, "--port", port, *flags]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(map(str, argv), **quiet) as process, client_of(port) as client:
        try:
            deadline = time.monotonic() + 120
            while not client.is_ready():
                assert process.poll() is None
                assert time.monotonic() < deadline
                time.sleep(0.05)
            yield port
        finally:
            process.kill()
