"""How much the memory sampler slows a real llama-server.

python -m benchmarks.sampling

One server answers the same prompt again and again, with the sampler on and off by turns. Run
nothing else meanwhile.
"""

import math
import shlex
import time
from contextlib import nullcontext
from statistics import fmean, stdev

import psutil

from benchmarks.timing import call, serving
from tuner.fetch.server import fetch_server
from tuner.fetch.smollm2 import fetch_model
from tuner.hardware.ram import PeakRam

_PAIRS = 40
_BODY = {"prompt": "Once upon a time", "n_predict": 40, "temperature": 0, "ignore_eos": True}


def main() -> None:
    server = fetch_server(print)
    with serving(shlex.join([str(server), "-m", str(fetch_model(print, server))])) as url:
        shell = psutil.Process().children()[0].pid
        call(f"{url}/completion", _BODY)
        ratios, own, sampled = [], 0.0, 0.0
        for pair in range(_PAIRS):
            seconds = {}
            for is_on in (True, False)[:: -1 if pair % 2 else 1]:
                used, started = time.process_time(), time.perf_counter()
                with PeakRam(shell) if is_on else nullcontext():
                    call(f"{url}/completion", _BODY)
                    seconds[is_on] = time.perf_counter() - started
                own += (time.process_time() - used) * (1 if is_on else -1)
            sampled += seconds[True]
            ratios.append(math.log(seconds[True] / seconds[False]))
    error = 2 * stdev(ratios) / math.sqrt(_PAIRS)
    print(f"The server is {math.exp(fmean(ratios)) - 1:+.1%} slower, give or take {error:.1%}.")
    print(f"The sampler uses {own / sampled:.2%} of one core.")


if __name__ == "__main__":
    main()
