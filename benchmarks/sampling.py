"""How much the memory sampler slows a real llama-server.

python -m benchmarks.sampling

One server answers the same prompt again and again, with the sampler off and on by turns. A
slowdown of 1% is within this noise, so the sampler is also run many times too fast, and that
slowdown is scaled back. Run nothing else meanwhile.
"""

import math
import random
import shlex
import time
from contextlib import ExitStack
from statistics import fmean, stdev

import psutil

from benchmarks.timing import call, serving
from tuner.demo.downloads import fetch_model, fetch_server
from tuner.hardware.ram import INTERVAL_SECONDS, PeakRam

_ROUNDS = 40
_OFF, _RATES = 0, (1, 50)
_BODY = {"prompt": "Once upon a time", "n_predict": 40, "temperature": 0, "ignore_eos": True}


def time_reply(url: str, pid: int, rate: int) -> tuple[float, float, int]:
    """The reply's seconds, and this process's processor seconds and samples meanwhile."""
    samples: list[object] = []
    with ExitStack() as stack:
        if rate != _OFF:
            stack.enter_context(
                PeakRam(lambda: [psutil.Process(pid)], samples.append, INTERVAL_SECONDS / rate)
            ).settle()
        samples.clear()
        used, started = time.process_time(), time.perf_counter()
        call(f"{url}/completion", _BODY)
        return time.perf_counter() - started, time.process_time() - used, len(samples)


def main() -> None:
    server, rng, rates = fetch_server(print), random.Random(0), (_OFF, *_RATES)
    with serving(shlex.join([str(server), "-m", str(fetch_model(print, server))])) as url:
        shell = psutil.Process().children()[0].pid
        call(f"{url}/completion", _BODY)
        rounds = [
            {rate: time_reply(url, shell, rate) for rate in rng.sample(rates, len(rates))}
            for _ in range(_ROUNDS)
        ]
    for rate in _RATES:
        ratios = [math.log(each[rate][0] / each[_OFF][0]) for each in rounds]
        slower, error = fmean(ratios), 2 * stdev(ratios) / math.sqrt(_ROUNDS)
        cores = fmean((each[rate][1] - each[_OFF][1]) / each[rate][0] for each in rounds)
        times = fmean(each[rate][2] / each[rate][0] for each in rounds) * INTERVAL_SECONDS
        print(
            f"At {times:.1f} times its rate, the server is {slower:+.1%} slower, give or take "
            f"{error:.1%}. Scaled back: {slower / times:+.2%}, give or take {error / times:.2%}; "
            f"the sampler uses {cores / times:.2%} of one core."
        )


if __name__ == "__main__":
    main()
