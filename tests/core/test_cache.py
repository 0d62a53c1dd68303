import os
import time
from pathlib import Path

import pytest

from tests.rigs.files import write_model
from tests.rigs.processes import needs_posix
from tuner.core import cache
from tuner.models.header import read_header

READS = []  # the files that were really read


def cached_header(path):
    return cache.remembered(_read, path)


def _read(path):
    READS.append(path)
    return read_header(path)


@pytest.fixture
def reads(tmp_path, monkeypatch):
    monkeypatch.setattr("platformdirs.user_cache_path", lambda *args, **options: tmp_path / "cache")
    monkeypatch.setattr(cache, "SETTLED_SECONDS", -1)
    READS.clear()
    return READS


def entries():
    return list(Path("cache").rglob("output.pkl"))


def test_a_header_is_read_once(reads):
    path = write_model(Path("m.gguf"))
    assert cached_header(path) == cached_header(path) == read_header(path)
    assert reads == [path]


@needs_posix
def test_a_change_is_noticed_though_the_size_and_the_date_are_kept(reads):
    path = write_model(Path("m.gguf"), keys={"a": 1})
    before = path.stat()
    cached_header(path)
    time.sleep(0.02)
    write_model(path, keys={"a": 2})
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert cached_header(path).metadata["a"] == 2


def test_a_file_that_has_only_just_changed_is_not_remembered(reads, monkeypatch):
    monkeypatch.setattr(cache, "SETTLED_SECONDS", 3600)
    cached_header(write_model(Path("m.gguf")))
    assert not Path("cache").exists()


def test_a_cache_that_cannot_be_written_only_costs_time(reads):
    Path("cache").touch()
    assert cached_header(write_model(Path("m.gguf"))).is_complete


def test_a_damaged_entry_is_replaced_quietly(reads, capfd, caplog):
    header = cached_header(path := write_model(Path("m.gguf")))
    entries()[0].write_bytes(entries()[0].read_bytes()[:100])
    assert [cached_header(path) for _ in range(3)] == [header] * 3
    assert (len(reads), capfd.readouterr().err, caplog.text) == (3, "", "")


def test_old_entries_make_room(reads, monkeypatch):
    paths = [write_model(Path(f"{name}.gguf")) for name in "abcdef"]
    cached_header(paths[0])
    monkeypatch.setattr(cache, "MOST_BYTES", int(entries()[0].stat().st_size * 2.9))
    for path in (*paths, paths[-1]):
        cached_header(path)
    assert (len(entries()) <= 3, reads) == (True, paths)
