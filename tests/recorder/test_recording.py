import json
import re
import signal
import socket
import stat
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import pytest

from tests.rigs.processes import needs_posix
from tests.rigs.serving import serve
from tests.rigs.workloads import ANTHROPIC, ASK, INFILL, load, say
from tuner.recorder.recording import open_recording

CHAT = "/v1/chat/completions"
FIRST, LAST = b'data: {"a": "\xc3', b'\xa9"}\n\ndata: [DONE]\n\n'
PATIENCE_SECONDS = 60


class Upstream(BaseHTTPRequestHandler):
    """Streams half of a reply; the query says what it does then."""

    protocol_version = "HTTP/1.1"

    def log_message(self, *args):
        pass

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.seen.append((self.path, self.headers, body))
        self.close_connection, then = True, self.path.partition("?")[2]
        if then == "think":
            self.connection.recv(1)
            self.server.hung_up.set()
            return
        self.send_response(400 if then == "refuse" else 200)
        self.send_header("Transfer-Encoding", "chunked")
        self.send_header("X-Mine", "kept")
        self.end_headers()
        self.wfile.write(b"%x\r\n%b\r\n" % (len(FIRST), FIRST))
        if then == "wait":
            self.server.go_on.wait(2 * PATIENCE_SECONDS)
        if then != "die":
            self.wfile.write(b"%x\r\n%b\r\n0\r\n\r\n" % (len(LAST), LAST))


@contextmanager
def recorder(upstream_port, output):
    """`spectune record`, as a user runs it. Yields its address."""
    upstream = f"http://127.0.0.1:{upstream_port}/v1"
    words = ["record", "--output", output, "--upstream", upstream, "--port", "0"]
    with subprocess.Popen(
        [sys.executable, "-m", "tuner", *words],
        cwd=Path(__file__).parents[2],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        umask=0,
    ) as process:
        try:
            yield re.search(r"at (http://\S+)", process.stderr.readline())[1]
        finally:
            process.send_signal(signal.SIGTERM)
            out, err = process.communicate(timeout=PATIENCE_SECONDS)
    assert "Traceback" not in err
    if sys.platform != "win32":  # where SIGTERM is a kill
        assert (process.returncode, out[:6]) == (0, "Saved ")


@pytest.fixture(scope="module")
def proxied(tmp_path_factory):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Upstream)
    server.seen, server.go_on, server.hung_up = [], threading.Event(), threading.Event()
    server.output = tmp_path_factory.mktemp("recorded") / "mine.jsonl"
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with (
        server,
        recorder(server.server_port, server.output) as address,
        httpx.Client(base_url=address, trust_env=False, timeout=PATIENCE_SECONDS) as server.client,
    ):
        yield server
        server.shutdown()


def test_a_reply_is_passed_on_as_it_comes_and_untouched(proxied):
    with proxied.client.stream("POST", f"{CHAT}?wait", json={"messages": [ASK]}) as reply:
        chunks = reply.iter_raw()
        received = next(chunks)
        proxied.go_on.set()
        assert received + b"".join(chunks) == FIRST + LAST
    assert reply.headers["X-Mine"] == "kept"


@needs_posix
def test_keys_reach_the_server_but_never_the_private_file(proxied):
    body = json.dumps({"messages": [say("user", "keyed")], "api_key": "SECRET"}, indent=1).encode()
    proxied.client.post(f"{CHAT}?key=SECRET", content=body, headers={"Authorization": "SECRET"})
    path, headers, received = proxied.seen[-1]
    assert (path, headers["Authorization"], received) == (f"{CHAT}?key=SECRET", "SECRET", body)
    assert "keyed" in proxied.output.read_text()
    assert "SECRET" not in proxied.output.read_text()
    assert stat.S_IMODE(proxied.output.stat().st_mode) == 0o600


def test_only_requests_that_were_served_and_will_load_are_saved(proxied):
    before = len(proxied.output.read_bytes().splitlines())
    post = proxied.client.post
    assert post(f"{CHAT}?refuse", json={"messages": [ASK]}).status_code == 400
    for path, body in [("/tokenize", "{}"), (CHAT, "not JSON"), (CHAT, "[]"), ("/infill", "{}")]:
        assert post(path, content=body).content == FIRST + LAST
    post("/v1/messages", json=ANTHROPIC)
    post("/infill", json=INFILL)
    assert load(proxied.output).records == before + 2


def test_a_reply_that_breaks_off_does_not_look_whole(proxied):
    with pytest.raises(httpx.RemoteProtocolError):
        proxied.client.post(f"{CHAT}?die", json={"messages": [ASK]})


def test_a_client_that_gives_up_frees_the_server(proxied):
    with pytest.raises(httpx.ReadTimeout):
        proxied.client.post(f"{CHAT}?think", json={}, timeout=httpx.Timeout(60, read=1))
    assert proxied.hung_up.wait(PATIENCE_SECONDS)


@needs_posix
def test_a_server_that_is_down_is_named_to_the_client(tmp_path):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        port = silent.getsockname()[1]
        with recorder(port, tmp_path / "r.jsonl") as address:
            reply = httpx.get(f"{address}/props", trust_env=False, timeout=PATIENCE_SECONDS)
    assert reply.status_code == 502
    assert f"{port} did not answer" in reply.json()["error"]["message"]


@needs_posix
def test_an_earlier_recording_is_added_to_and_made_private():
    path = Path("r.jsonl")
    path.write_text(json.dumps({"url": "/infill", "body": INFILL}))
    with open_recording(path, print) as recording:
        recording.add(CHAT, json.dumps({"messages": [ASK]}).encode())
    assert len(load(path).requests) == 2
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--output", "notes.txt"], "is not a recording"),
        (["--output", "link"], "is not a plain file"),
        (["--output", "no/such.jsonl"], "Cannot write"),
        (["--upstream", "ftp://127.0.0.1"], "not a server's address"),
        (["--upstream", "http://me:word@127.0.0.1"], "holds a password"),
        (["--upstream", "{busy}", "--port", "{busy}"], "the port of the server itself"),
        (["--port", "{busy}"], "Cannot listen"),
        (["--port", "70000"], "--port is 70000"),
    ],
)
def test_bad_input_exits_2_and_changes_no_file(spectune, words, message):
    Path("notes.txt").write_text("mine")
    Path("link").symlink_to("notes.txt")
    with socket.create_server(("127.0.0.1", 0)) as busy:
        given = [word.format(busy=busy.getsockname()[1]) for word in words]
        result = spectune("record", *given, *([] if "--port" in words else ["--port", "0"]))
    assert (result.status, result.out) == (2, "")
    assert message in result.err
    assert Path("notes.txt").read_text() == "mine"
    assert not Path("recorded.jsonl").exists()


@pytest.mark.live
def test_a_stream_from_the_openai_client_comes_back_whole_and_its_recording_tunes(
    real_server, tmp_path, spectune, one_trial_space
):
    import openai

    from tests.rigs.tiny_model import write_tiny_model

    def stream(address, question):
        http = openai.DefaultHttpxClient(trust_env=False)
        with openai.OpenAI(base_url=f"{address}/v1", api_key="SECRET", http_client=http) as client:
            chunks = client.chat.completions.create(
                model="any", messages=[say("user", question)], **settings
            )
            choices = [chunk.choices[0] for chunk in chunks]
        return "".join(each.delta.content or "" for each in choices), choices[-1].finish_reason

    settings = {"stream": True, "temperature": 0, "max_tokens": 24}
    model = write_tiny_model(tmp_path / "tiny.gguf", blocks=2, feed_forward=64)
    questions, output = ["Why?", "Since when?", "How often?"], tmp_path / "recorded.jsonl"
    with serve(real_server, model, "--chat-template", "chatml") as port:
        direct = [stream(f"http://127.0.0.1:{port}", question) for question in questions]
        with recorder(port, output) as address:
            assert [stream(address, question) for question in questions] == direct
    assert all(len(text.split()) == 24 and ending == "length" for text, ending in direct)

    result = spectune(
        *(model, "--server", real_server, "--workload", output, "--space", one_trial_space),
        *("--json", "--ctx", 256, "--", "-t", 1, "--chat-template", "chatml"),
    )
    assert result.status == 0
    assert result.json["workload"]["requests"] == 3
    assert result.json["trials"][0]["outcome"] == "ok"
