"""The loopback proxy that passes requests on to the user's server, and records them."""

import asyncio
import json
import socket
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import httpx
import uvicorn

from tuner.core.errors import InputError
from tuner.recorder.recording import Recording, open_recording
from tuner.workload.shapes import reader_of

Message = dict[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]

_CONNECT_SECONDS = 10
# These describe one connection, not the message.
_HOP_HEADERS = {
    *(b"host", b"connection", b"keep-alive", b"transfer-encoding", b"te", b"trailer"),
    *(b"upgrade", b"expect", b"proxy-authorization", b"proxy-connection"),
}
_HOST = "127.0.0.1"
_OWN_NAMES = (_HOST, "localhost", "0.0.0.0")
_PORTS = range(1 << 16)
_LAST_REPLY_SECONDS = 2


class Proxy:
    def __init__(self, upstream: httpx.URL, recording: Recording) -> None:
        self._upstream = upstream
        self._recording = recording
        # A bare transport adds no header, keeps no cookie and obeys no proxy variable.
        self._transport = httpx.AsyncHTTPTransport(
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=0)
        )

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if (body := await _whole_body(receive)) is None:
            return
        # Editors cancel often, and the server stops generating only when its connection closes.
        relay = asyncio.ensure_future(self._relay(scope, body, send))
        hang_up = asyncio.ensure_future(receive())
        try:
            await asyncio.wait([relay, hang_up], return_when=asyncio.FIRST_COMPLETED)
        finally:
            relay.cancel()
            hang_up.cancel()
            await asyncio.gather(relay, hang_up, return_exceptions=True)

    async def _relay(self, scope: Message, body: bytes, send: Send) -> None:
        path = scope["path"]
        try:
            reply = await self._transport.handle_async_request(self._request(scope, body))
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            server = self._upstream.netloc.decode()
            why = f"the server at {server} did not answer ({error or type(error).__name__})"
            self._recording.pass_over(path, why)
            await _send_failure(send, f"spectune record: {why}")
            return
        try:
            if scope["method"] == "POST" and reader_of(path):
                if reply.is_success:
                    self._recording.add(path, body)
                else:
                    self._recording.pass_over(path, f"the server answered {reply.status_code}")
            await send(_start(reply.status_code, _end_to_end(reply.headers.raw)))
            # If this breaks off, so does the client's connection: a cut reply never looks whole.
            async for chunk in reply.aiter_raw():
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
            await send({"type": "http.response.body"})
        finally:
            await reply.aclose()

    def _request(self, scope: Message, body: bytes) -> httpx.Request:
        target = self._upstream.raw_path.rstrip(b"/") + scope["raw_path"]
        query = b"?" + scope["query_string"] if scope["query_string"] else b""
        return httpx.Request(
            scope["method"],
            self._upstream.copy_with(raw_path=target + query),
            headers=_end_to_end(scope["headers"]),
            content=body,
            extensions={"timeout": {"connect": _CONNECT_SECONDS}},
        )


async def _whole_body(receive: Receive) -> bytes | None:
    """Read a request's whole body, or return None if the client hangs up first."""
    chunks = []
    while (message := await receive())["type"] == "http.request":
        chunks.append(message.get("body", b""))
        if not message.get("more_body"):
            return b"".join(chunks)
    return None


def _end_to_end(headers: Iterable[tuple[bytes, bytes]]) -> list[tuple[bytes, bytes]]:
    return [(name, value) for name, value in headers if name.lower() not in _HOP_HEADERS]


def _start(status: int, headers: list[tuple[bytes, bytes]]) -> Message:
    return {"type": "http.response.start", "status": status, "headers": headers}


async def _send_failure(send: Send, message: str) -> None:
    status = httpx.codes.BAD_GATEWAY
    await send(_start(status, [(b"content-type", b"application/json")]))
    body = json.dumps({"error": {"code": status, "message": message}}).encode()
    await send({"type": "http.response.body", "body": body})


def record(output: Path, upstream: str, port: int, tell: Callable[[str], None]) -> int:
    """Run the proxy until Ctrl-C, and return how many requests were saved."""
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
