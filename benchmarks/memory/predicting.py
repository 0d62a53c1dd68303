"""Prints spectune's predictions for some draws, as JSON. It runs on a twin machine.

predicting.py SERVER SEED...
"""

import json
import math
import shlex
import sys

from benchmarks.memory.drawing import Draw, draw
from tuner import estimate
from tuner.bench.servers import Servers
from tuner.bench.untimed import inspect_server
from tuner.core.wishes import Wishes
from tuner.hardware.matching import bind_sensors
from tuner.llama.setup import read_setup
from tuner.predict.ladder import Ladder
from tuner.run.machine import after_the_survey
from tuner.run.plan import make_plan


def before(server: str, drawn: Draw) -> float:
    found = estimate(from_command=shlex.join([server, *drawn.flags, *drawn.placement]))
    assert found.given
    return found.given.vram_bytes


def after_one(server: str, drawn: Draw) -> float:
    """That launch has the other placement, and its context stays empty."""
    wanted, plan = (
        make_plan(Wishes(from_command=shlex.join([server, *drawn.flags, *placement])))
        for placement in (drawn.placement, drawn.other_placement)
    )
    # The cards are alike, and only a launch tells which is which. The twin has them in this order.
    pci_ids = {gpu.name: f"0000:{index + 1:02x}:00.0" for index, gpu in enumerate(plan.gpus)}
    gpus, sensors = bind_sensors(plan.gpus, pci_ids)
    config, servers = (
        plan.template.baseline,
        Servers(plan.template, plan.scenario, None, gpus, sensors),
    )
    found = inspect_server(servers, config, [], math.inf)
    machine = after_the_survey(plan, gpus, plan.scenario, found, {})
    placement = read_setup(wanted.template, wanted.scenario, 0).placement
    assert placement
    assert machine.setup.placement
    ladder = Ladder(machine, [config.model])
    ladder = ladder.corrected(config, machine.setup.placement, found.gpus, filled_tokens=0)
    return sum(ladder.predict_at(config, placement).vram_bytes)


if __name__ == "__main__":
    server, draws = sys.argv[1], [draw(int(seed)) for seed in sys.argv[2:]]
    print(json.dumps([[before(server, each), after_one(server, each)] for each in draws]))
