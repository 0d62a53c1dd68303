import subprocess
import sys

from tests.rigs.processes import needs_posix
from tuner.hardware.ram import PeakRam
from tuner.llama.process import family_of

HOLD = "x = b'1' * (200 << 20); print(flush=True); input()"


@needs_posix
def test_memory_held_by_a_wrappers_child_is_counted():
    command = ["sh", "-c", '"$0" -c "$1"; exit', sys.executable, HOLD]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as wrapper:
        with PeakRam(lambda: family_of(wrapper)) as ram:
            wrapper.stdout.readline()
        wrapper.communicate(b"\n")
    assert 200 << 20 < ram.peak_bytes < 260 << 20


@needs_posix
def test_memory_that_was_never_seen_is_unknown_and_not_zero():
    with subprocess.Popen(["true"]) as gone:
        gone.wait()
    with PeakRam(lambda: family_of(gone)) as ram:
        pass
    assert ram.peak_bytes is None
