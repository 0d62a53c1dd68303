import signal
import time
import weakref

import pytest

from tuner.core.interrupts import interrupting_once, uninterrupted


@pytest.fixture(autouse=True)
def usual_handler():
    was = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, was)


def test_an_interrupt_that_lands_in_a_weakref_callback_still_stops_the_run(capsys):
    def run():
        doomed = set()
        watcher = weakref.ref(doomed, lambda _: signal.raise_signal(signal.SIGINT))
        del doomed
        time.sleep(20)
        return watcher

    with pytest.raises(KeyboardInterrupt), interrupting_once():
        run()
    assert capsys.readouterr().err == ""


def test_a_second_interrupt_does_not_cut_short_the_tidying():
    stops = 0
    with interrupting_once():
        for _ in range(2):
            try:
                signal.raise_signal(signal.SIGINT)
            except KeyboardInterrupt:
                stops += 1
    assert stops == 1


def test_an_interrupt_waits_until_a_save_has_ended():
    done = []

    def save():
        with uninterrupted():
            signal.raise_signal(signal.SIGINT)
            done.append("exports")

    with pytest.raises(KeyboardInterrupt), interrupting_once():
        save()
    assert done == ["exports"]
