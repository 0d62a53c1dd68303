import os
import subprocess
import sys
from pathlib import Path

import pytest

from tuner.core.errors import DeviceBusy
from tuner.hardware.lock import claim_devices

HOLDER = """
import time, types
from tuner.hardware.lock import claim_devices
with claim_devices("first", [types.SimpleNamespace(name="CUDA0")], print):
    print(flush=True)
    time.sleep(600)
"""


def test_a_second_tuner_is_told_of_the_first_until_that_is_killed():
    env = {**os.environ, "SPECTUNE_HOME": "elsewhere"}
    with subprocess.Popen([sys.executable, "-c", HOLDER], stdout=subprocess.PIPE, env=env) as first:
        try:
            first.stdout.readline()
            named = r"process \d+, tuning first on CUDA0"  # on Windows, `first` is only a launcher
            with pytest.raises(DeviceBusy, match=named), claim_devices("second", [], pytest.fail):
                pass
        finally:
            first.kill()
    with claim_devices("second", [], pytest.fail):
        pass


def test_a_run_that_fails_gives_the_devices_back_and_keeps_its_own_error():
    with pytest.raises(OSError, match="its own"), claim_devices("second", [], pytest.fail):
        raise OSError("its own")
    with claim_devices("second", [], pytest.fail):
        pass


def test_a_lock_that_cannot_be_made_costs_a_note(monkeypatch):
    Path("file").touch()
    monkeypatch.setenv("TMPDIR", "file")
    notes = []
    with claim_devices("second", [], notes.append):
        assert notes[0].startswith("Cannot check for another spectune")
