"""Runs the recording proxy on loopback until it is interrupted."""

import socket
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import httpx
import uvicorn

from tuner.core.errors import InputError
from tuner.recorder.proxy import Proxy
from tuner.recorder.recording import open_recording

_HOST = "127.0.0.1"
_OWN_NAMES = (_HOST, "localhost", "0.0.0.0")
_PORTS = range(1 << 16)
_LAST_REPLY_SECONDS = 2


def record(output: Path, upstream: str, port: int, tell: Callable[[str], None]) -> int:
    """Returns how many requests were saved."""
    url = _read_url(upstream)
    if url.host in _OWN_NAMES and url.port == port:
        raise InputError(f"--port {port} is the port of the server itself. Give another.")
    with _listen(port) as listener, open_recording(output, tell) as recording:
        config = uvicorn.Config(
            Proxy(url, recording),
            http="h11",
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="critical",
            proxy_headers=False,
            server_header=False,
            date_header=False,
            timeout_graceful_shutdown=_LAST_REPLY_SECONDS,
        )
        with suppress(KeyboardInterrupt):
            tell(
                f"Point your editor or agent at http://{_HOST}:{listener.getsockname()[1]} "
                f"instead of {url}. Its requests are saved in {output}. Ctrl-C stops."
            )
            uvicorn.Server(config).run([listener])
        return recording.saved


def _read_url(given: str) -> httpx.URL:
    text = f"{_HOST}:{given}" if given.isdigit() else given
    try:
        url = httpx.URL(text if "://" in text else f"http://{text}")
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.userinfo or url.query:
        raise InputError("--upstream holds a password or a query. Let your client send those.")
    if url.scheme not in ("http", "https") or not url.host or (url.port or 0) not in _PORTS:
        raise InputError(
            f"--upstream is {given!r}, which is not a server's address. "
            f"Give one such as http://{_HOST}:8080."
        )
    # People paste their client's base URL, and the client will send its `/v1` again.
    return url.copy_with(path=url.path.rstrip("/").removesuffix("/v1"))


def _listen(port: int) -> socket.socket:
    if port not in _PORTS:
        raise InputError(f"--port is {port}. Give a number up to {_PORTS[-1]}, or 0 for any.")
    try:
        return socket.create_server((_HOST, port))
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise InputError(f"Cannot listen on port {port}: {cause}. Give another --port.") from error
