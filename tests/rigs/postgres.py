"""A real PostgreSQL server, on a free loopback port and in a scratch folder."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import uuid
from contextlib import contextmanager
from pathlib import Path

import psycopg
import pytest

PASSWORD = "example-pass-7"
# It refuses to run as root.
_AS_USER = {"user": "nobody"} if os.geteuid() == 0 else {}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Postgres:
    def __init__(self, programs, folder):
        self.programs, self.folder, self.port = programs, folder, free_port()
        self.process = None

    def url(self, database="postgres"):
        return f"postgresql://tuner:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        name = f"study_{uuid.uuid4().hex}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def create(self):
        (self.folder / "password").write_text(PASSWORD)
        (self.folder / "password").chmod(0o644)
        options = ["-U", "tuner", "-A", "scram-sha-256", "--pwfile", "password", "--no-sync"]
        options += ["--no-locale", "-E", "UTF8"]
        assert self._run("initdb", *options).wait() == 0, (self.folder / "log").read_text()

    def start(self):
        options = ["-p", str(self.port), "-h", "127.0.0.1", "-k", "", "-F"]
        self.process = self._run("postgres", *options)
        deadline = time.monotonic() + 60
        while True:
            try:
                return psycopg.connect(self.url()).close()
            except psycopg.OperationalError:
                is_starting = self.process.poll() is None and time.monotonic() < deadline
                assert is_starting, (self.folder / "log").read_text()
                time.sleep(0.05)

    def stop(self):
        """Drops its clients, and does not wait for them."""
        if self.process:
            self.process.send_signal(signal.SIGINT)
            self.process.wait()
        self.process = None

    def _run(self, program, *options):
        with (self.folder / "log").open("a") as log:
            argv = [self.programs / program, "-D", "data", *options]
            return subprocess.Popen(argv, cwd=self.folder, stdout=log, stderr=log, **_AS_USER)


@contextmanager
def running_postgres():
    initdb = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None
    )
    if initdb is None:
        pytest.skip("PostgreSQL is not installed")
    with tempfile.TemporaryDirectory() as folder:
        if _AS_USER:
            shutil.chown(folder, **_AS_USER)
        server = Postgres(Path(initdb).resolve().parent, Path(folder))
        try:
            server.create()
            server.start()
            yield server
        finally:
            server.stop()
