import os
import time
from pathlib import Path

import pytest

from tests.rigs.files import write_model
from tuner.models import cache
from tuner.models.header import read_header


@pytest.fixture
def reads(tmp_path, monkeypatch):
    """The files that were really read."""
    paths = []
    monkeypatch.setattr("platformdirs.user_cache_path", lambda *args, **options: tmp_path / "cache")
    monkeypatch.setattr(cache, "SETTLED_SECONDS", -1)
    monkeypatch.setattr(cache, "read_header", lambda path: paths.append(path) or read_header(path))
    return paths


def entries():
    return list(Path("cache/headers").iterdir())


def test_a_header_is_read_once(reads):
    path = write_model(Path("m.gguf"))
    assert cache.cached_header(path) == cache.cached_header(path) == read_header(path)
    assert reads == [path]


def test_a_change_is_noticed_though_the_size_and_the_date_are_kept(reads):
    path = write_model(Path("m.gguf"), keys={"a": 1})
    before = path.stat()
    cache.cached_header(path)
    time.sleep(0.02)
    write_model(path, keys={"a": 2})
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert cache.cached_header(path).metadata["a"] == 2


def test_a_file_that_has_only_just_changed_is_not_remembered(reads, monkeypatch):
    monkeypatch.setattr(cache, "SETTLED_SECONDS", 3600)
    cache.cached_header(write_model(Path("m.gguf")))
    assert not Path("cache").exists()


def test_a_cache_that_cannot_be_written_only_costs_time(reads):
    Path("cache").touch()
    assert cache.cached_header(write_model(Path("m.gguf"))).is_complete


def test_a_damaged_entry_is_replaced(reads):
    header = cache.cached_header(path := write_model(Path("m.gguf")))
    entries()[0].write_bytes(entries()[0].read_bytes()[:100])
    assert cache.cached_header(path) == cache.cached_header(path) == header
    assert reads == [path, path]


def test_the_entries_used_longest_ago_make_room(reads, monkeypatch):
    first, second, third = (write_model(Path(f"{name}.gguf")) for name in "abc")
    cache.cached_header(first)
    monkeypatch.setattr(cache, "MAX_CACHE_BYTES", entries()[0].stat().st_size * 2.5)
    for path in (second, first, third, first):
        time.sleep(0.02)
        cache.cached_header(path)
    assert (len(entries()), reads) == (2, [first, second, third])
