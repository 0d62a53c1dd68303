"""A stand-in for Hugging Face on loopback, and files laid out as its cache has them."""

import hashlib
import json
import os
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from huggingface_hub import constants, get_session

COMMIT = "c0" * 20


def cache_file(cache, repository, name, data, commit=COMMIT):
    folder = cache / f"models--{repository.replace('/', '--')}"
    blob = folder / "blobs" / hashlib.sha256(data).hexdigest()
    link, ref = folder / "snapshots" / commit / name, folder / "refs" / "main"
    for path in (blob, link, ref):
        path.parent.mkdir(parents=True, exist_ok=True)
    blob.write_bytes(data)
    link.symlink_to(os.path.relpath(blob, link.parent))
    ref.write_text(commit)
    return link


class Hub(ThreadingHTTPServer):
    def __init__(self, cache):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.cache = cache
        self.repositories = {}  # name -> file -> its bytes, or only a size to list
        self.gated = set()
        self.broken = set()  # files whose transfer is refused
        self.damaged = set()  # files that arrive with other bytes
        self.refusal = None  # the status and the headers of every answer
        self.requests = []
        self.starts = []  # the first byte of each answer
        self.tokens = set()
        self.sent = []  # the files that were asked for whole


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, unquote(urlsplit(self.path).path)
        hub.requests.append(path)
        hub.tokens.add(self.headers["Authorization"])
        parts = path.removeprefix("/api/models").split("/", 5)
        repository = "/".join(parts[1:3])
        if hub.refusal:
            return self._reply(hub.refusal[0], headers=hub.refusal[1])
        if (files := hub.repositories.get(repository)) is None:
            return self._reply(401, headers={"X-Error-Code": "RepoNotFound"})
        if "/tree/" in path:  # as on some mirrors
            return self._reply(404)
        if path.startswith("/api/"):
            listed = [
                {"rfilename": name, "size": data if isinstance(data, int) else len(data)}
                for name, data in files.items()
            ]
            info = {"id": repository, "sha": COMMIT, "siblings": listed}
            return self._reply(200, json.dumps(info).encode())
        if repository in hub.gated and self.headers["Authorization"] != "Bearer example":
            return self._reply(403, headers={"X-Error-Code": "GatedRepo"})
        if not isinstance(data := files.get(parts[5]), bytes):
            return self._reply(404, headers={"X-Error-Code": "EntryNotFound"})
        if self.command == "GET" and parts[5] in hub.broken:
            return self._reply(410)
        if self.command == "GET" and "Range" not in self.headers:
            hub.sent.append(parts[5])
        tag = hashlib.sha256(data).hexdigest()
        data = data[::-1] if parts[5] in hub.damaged else data
        start = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").partition("-")[0])
        hub.starts.append(start)
        headers = {"ETag": f'"{tag}"', "X-Repo-Commit": COMMIT}
        return self._reply(206 if start else 200, data[start:], headers)

    do_HEAD = do_GET

    def _reply(self, status, body=b"", headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            with suppress(ConnectionError):
                self.wfile.write(body)

    def log_message(self, *args):
        pass


@contextmanager
def serving_hub(home, monkeypatch):
    """Every cache lies under `home`, and the library knows no other host and no token."""
    hub = Hub(home / ".cache" / "huggingface" / "hub")
    url = f"http://127.0.0.1:{hub.server_port}"
    for name in list(os.environ):
        if name.startswith(("HF_", "HUGGING", "MODEL_ENDPOINT", "XDG_CACHE_HOME")):
            monkeypatch.delenv(name)
    homes = {"HOME": home, "USERPROFILE": home}
    for name, value in {**homes, "HF_ENDPOINT": url, "no_proxy": "127.0.0.1"}.items():
        monkeypatch.setenv(name, str(value))
    for name, value in {
        "ENDPOINT": url,
        "HUGGINGFACE_CO_URL_TEMPLATE": url + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_TELEMETRY": True,
        "HF_TOKEN_PATH": str(home / "token"),
    }.items():
        monkeypatch.setattr(constants, name, value)
    client = type(get_session())
    send = client.send

    def send_only_here(self, request, **options):
        assert str(request.url).startswith(f"{url}/"), f"{request.url} is not the stand-in"
        return send(self, request, **options)

    monkeypatch.setattr(client, "send", send_only_here)
    threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield hub
    finally:
        hub.shutdown()
        hub.server_close()
