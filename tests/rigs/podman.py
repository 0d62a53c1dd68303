"""A Podman of the tests' own, with an image that borrows this machine's programs."""

import io
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

IMAGE = "localhost/llama:test"
needs_podman = pytest.mark.skipif(not shutil.which("podman"), reason="podman is not on PATH")
_SETTINGS = """
[containers]
default_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "none"
"""


def set_up(folder, monkeypatch):
    """No container or image of the user's is within its reach."""
    storage = f'[storage]\ndriver = "vfs"\ngraphroot = "{folder}/images"\nrunroot = "{folder}/run"'
    for name, text in {
        "CONTAINERS_CONF": _SETTINGS + f'tmp_dir = "{folder}/tmp"',
        "CONTAINERS_STORAGE_CONF": storage,
    }.items():
        Path(folder, name).write_text(text)
        monkeypatch.setenv(name, str(Path(folder, name)))


def podman(*words, **options):
    return subprocess.run(
        ["podman", *map(str, words)], capture_output=True, check=True, **options
    ).stdout.decode()


def import_image(program, name=IMAGE):
    """`program` is the shell line that its llama-server runs."""
    archive, script = io.BytesIO(), f'#!/bin/sh\nexec {program} "$@"\n'.encode()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for link in filter(os.path.islink, ("/bin", "/lib", "/lib64")):
            tar.add(link)
        server = tarfile.TarInfo("app/llama-server")
        server.size, server.mode = len(script), 0o755
        tar.addfile(server, io.BytesIO(script))
    podman("import", "-c", 'ENTRYPOINT ["/app/llama-server"]', "-", name, input=archive.getvalue())


def borrowed(*folders):
    own = {"/usr", sys.base_prefix, *map(str, folders)}
    return [f"{folder}:{folder}:ro" for folder in sorted(own)]
