"""What spectune itself costs in a run that is made in this process."""

import resource
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

from tuner.llama import process


@contextmanager
def own_costs() -> Iterator[None]:
    """Prints them at the end. Only a process's first run pays for the imports."""
    child_seconds, make_child, stop = 0.0, process.Child, process._stop

    def started(*args: Any) -> process.Child:
        nonlocal child_seconds
        child_seconds -= time.monotonic()
        return make_child(*args)

    def stopped(child: process.Child) -> None:
        nonlocal child_seconds
        stop(child)
        child_seconds += time.monotonic()

    began, used = time.monotonic(), time.process_time()
    with patch.multiple(process, Child=started, _stop=stopped):
        yield
    took, used = time.monotonic() - began, time.process_time() - used
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    print(
        f"No llama.cpp program was running for {1 - child_seconds / took:.1%} of the run. The "
        f"tuner's processor time was {used / took:.1%} of it, and its peak {megabytes:.0f} MB."
    )
