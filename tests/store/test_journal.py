import errno
import os
import time
from dataclasses import replace

import pytest

from benchmarks.simulated import SimulatedBench, make_requests
from tests.rigs.processes import needs_posix
from tuner.core.config import Config, Drafter, Placement
from tuner.core.machine import GpuUse
from tuner.core.measurement import DepthGoal, Quality
from tuner.core.profile import Step
from tuner.core.protocols import Limits
from tuner.search.entries import Finished
from tuner.store import journal as journals
from tuner.store.journal import MOST_JOURNALS, Journal


@pytest.fixture
def launch():
    bench = SimulatedBench(gpu_uses=lambda config: (GpuUse("CUDA0", 9, "nvml"),))
    drafter = Drafter("draft-simple", "/m\u00f6dels/\udcff.gguf", p_min=0.5)
    config = Config("simulated.gguf", (drafter,), Placement(3, None, (1.0, 2.0)))
    measured = bench.measure(config, make_requests(2), Limits(99, 99), bool, DepthGoal(1))
    scores = ((("other.gguf", None), Quality(0.04, 0.9, 6.5, 6.2, 512)),)
    return Finished(Step.SEARCH, replace(measured, replies={"line 1": "private"}), 7, scores)


def reopened(key="job", fingerprint="same", notes=None):
    return Journal(key, fingerprint, pytest.fail if notes is None else notes.append)


@needs_posix
def test_launches_come_back_by_sitting_without_their_replies(launch):
    first = reopened()
    first.add(launch)
    reopened().add(launch)
    third, kept = reopened(), replace(launch, measurement=replace(launch.measurement, replies={}))
    assert third.earlier == [[kept], [kept]]
    assert third.run == first.run
    assert "private" not in third.path.read_text()
    assert third.path.stat().st_mode & 0o777 == 0o600


def test_another_fingerprint_starts_afresh_and_says_so(launch):
    first, notes = reopened(), []
    first.add(launch)
    second = reopened(fingerprint="other", notes=notes)
    assert (second.earlier, second.run == first.run) == ([], False)
    assert "has changed" in notes[0]


@pytest.mark.parametrize("damage", [b"", b'{"fingerprint": "same", "sittings": [[1]]}', b"\xff"])
def test_a_damaged_journal_starts_afresh_and_is_named(launch, damage):
    first, notes = reopened(), []
    first.add(launch)
    first.path.write_bytes(damage)
    assert reopened(notes=notes).earlier == []
    assert str(first.path) in notes[0]


def test_a_full_disk_costs_one_note_and_damages_nothing(launch, monkeypatch):
    def no_space(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    journal = reopened(notes=(notes := []))
    journal.add(launch)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", no_space)
        journal.add(launch)
        journal.add(launch)
    assert len(notes) == len(reopened().launches) == 1
    journal.add(launch)
    assert len(reopened().launches) == 4


def test_journals_are_bounded_in_length_number_and_age(launch, monkeypatch):
    monkeypatch.setattr(journals, "MOST_LAUNCHES", 2)
    journal = reopened(notes=[])
    for _ in range(3):
        journal.add(launch)
    assert len(reopened().launches) == 2

    os.utime(journal.path, (0, time.time() - 15 * 24 * 3600))
    assert reopened().earlier == []

    (left := journal.path.parent / ".spectune-killed").mkdir()
    (left / "draft").touch()
    for number in range(MOST_JOURNALS + 3):
        reopened(f"job-{number}").add(launch)
    assert [path.suffix for path in journal.path.parent.iterdir()] == [".json"] * MOST_JOURNALS
