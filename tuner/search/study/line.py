"""Calls to a database that may fail or hang, made so that a run can go on without it."""

import threading
import time
from collections.abc import Callable

_PATIENCE_SECONDS = 10
_RETRY_SECONDS = 60


class Line:
    """`on_fault` hears of the first fault of each outage."""

    def __init__(
        self,
        on_fault: Callable[[Exception], None],
        patience_seconds: float = _PATIENCE_SECONDS,
        retry_seconds: float = _RETRY_SECONDS,
    ) -> None:
        self._on_fault = on_fault
        self._patience_seconds, self._retry_seconds = patience_seconds, retry_seconds
        self._failed_at: float | None = None
        self._thread: threading.Thread | None = None

    def call(self, action: Callable[[], None], *, is_last: bool = False) -> bool:
        """Whether `action` was done. After a fault, only the last call is tried at once."""
        if self._failed_at is not None:
            is_resting = time.monotonic() < self._failed_at + self._retry_seconds
            if (is_resting and not is_last) or (self._thread and self._thread.is_alive()):
                return False
        fault = self._run(action)
        if fault and self._failed_at is None:
            self._on_fault(fault)
        self._failed_at = time.monotonic() if fault else None
        return fault is None

    def _run(self, action: Callable[[], None]) -> Exception | None:
        """In a thread, since no driver's time-out covers a server that has frozen."""
        faults: list[Exception] = []
        before = self._thread  # still at work if Ctrl-C ended the wait for it

        def work() -> None:
            if before:
                before.join()
            try:
                action()
            except Exception as error:
                faults.append(error)

        self._thread = threading.Thread(target=work, daemon=True)
        self._thread.start()
        self._thread.join(self._patience_seconds)
        if self._thread.is_alive():
            return TimeoutError(f"no answer in {self._patience_seconds:g} s")
        return next(iter(faults), None)
