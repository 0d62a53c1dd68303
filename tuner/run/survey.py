"""The second stage of a tune, called the survey: checks the plan on the real server, untimed.

A launch gives the context and slots that the user's command really gets, each request's length in
tokens, and the PCI ids that tell identical cards apart. It also reads the model into the disk
cache, so that the baseline does not pay for a cold read.
"""

import math
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from tuner.bench.servers import Servers
from tuner.bench.untimed import Inspection, inspect_server
from tuner.core.config import Config, Placement, Scenario
from tuner.core.errors import InputError, MeasurementError
from tuner.core.events import Say
from tuner.core.machine import Gpu, Machine
from tuner.core.measurement import Outcome
from tuner.core.profile import Skipped
from tuner.core.provenance import Fingerprint
from tuner.core.request import Request
from tuner.core.units import count
from tuner.hardware.load import Reading, other_servers, read_load
from tuner.hardware.matching import bind_sensors, driver_bytes, notes_on_company, refuse_if_held
from tuner.hardware.sensor import Sensor
from tuner.llama.devices import gpus_in_use, list_gpus
from tuner.llama.drafters import can_load
from tuner.llama.options import Option, last_value, make_option
from tuner.llama.template import Template
from tuner.models.model import read_model
from tuner.run.fingerprint import take_fingerprint
from tuner.run.machine import after_the_survey, refuse_to_swap
from tuner.run.plan import Plan
from tuner.run.room import check_depth, least_context, usual_context
from tuner.store.home import state_folder
from tuner.workload.loading import THINKING_PARTS

# A server that `--before` has just told to stop gets this long to go.
_STOPPING_SECONDS = 10
_NAMED = 3
_FRAMING_TOKENS = 32  # that a chat template adds around the filler text of `--depth`
# Errors that start like this mean that the server lacks the endpoints for counting tokens. The
# request is kept, and the baseline's launch will find any real fault.
_CANNOT_COUNT = ("HTTP 401", "HTTP 403", "HTTP 404", "the server's")

Inspect = Callable[[Template, Config, Scenario], Inspection]
Opening = Callable[[Plan, Sequence[Gpu]], Iterable[str]]


@dataclass(frozen=True)
class Survey:
    # Taken before the run, so that an upgrade during the run leaves the profile stale.
    fingerprint: Fingerprint
    scenario: Scenario
    requests: tuple[Request, ...]  # those of the plan that the server can take
    machine: Machine
    sensors: Mapping[str, Sensor] = field(default_factory=dict)  # by GPU
    skipped: Sequence[Skipped] = ()
    notes: Sequence[str] = ()
    company: Sequence[str] = ()  # notes on the other programs that use the machine
    load_seconds: float | None = None  # of the slowest launch
    usual_load_since: Reading | None = None  # the time since then shows the machine's usual load


def take_survey(plan: Plan, deadline: float, say: Say, opening: Opening = lambda *_: ()) -> Survey:
    """Checks the plan on the server. Raises DeviceBusy if another llama-server holds a GPU.

    The messages that `opening` returns are passed to `say` before any launch.
    """
    listed = plan.gpus
    if plan.wishes.before:  # that command may have freed the devices
        other_servers(_STOPPING_SECONDS)
        listed = list_gpus(plan.template, plan.reserve_bytes)
    fingerprint = take_fingerprint(plan, listed)
    gpus, sensors = bind_sensors(listed, {})
    refuse_to_swap(plan, gpus if any(gpu.is_unified for gpu in gpus) else listed)
    refuse_if_held(gpus, sensors)
    for text in opening(plan, listed):
        say(text)
    drivers = driver_bytes(listed)
    started, loads = read_load(), []

    def inspect(template: Template, config: Config, scenario: Scenario) -> Inspection:
        nonlocal gpus, sensors
        servers = Servers(template, scenario, state_folder() / "logs", gpus, sensors)
        found = inspect_server(servers, config, plan.workload.requests, deadline)
        loads.append(servers.slowest_load_seconds or 0)
        used = gpus_in_use(listed, found.memory, template, plan.reserve_bytes)
        watched = set(sensors)
        if found.memory.devices:
            gpus, sensors = bind_sensors(used, found.memory.pci_ids)
        if set(sensors) - watched:
            refuse_if_held(gpus, sensors)
        return found

    scenario, notes = plan.scenario, list[str]()
    found = _ask_what_fits(plan, gpus, inspect) or _launch(plan, gpus, scenario, inspect, notes)
    unservable = _why_unservable(plan, found, notes) if found else {}
    requests = tuple(request for request in plan.workload.requests if request.id not in unservable)
    if found:
        scenario = _settle_scenario(plan, requests, found, notes)
        if gpus and found.context_tokens not in (None, scenario.context_tokens):
            # Launch again, to see the memory that the settled context takes.
            found = _launch(plan, gpus, scenario, inspect, []) or found
    else:
        _refuse_a_stripped_head(plan)
    found = found or Inspection()
    # The room for thinking is a share of the context, which `--fit` may have shortened.
    room = (scenario.context_tokens or sys.maxsize) // THINKING_PARTS
    thinking = plan.workload.thinking_tokens
    requests = tuple(r.cut_to(room) if r.max_tokens == thinking else r for r in requests)
    if scenario.depth_tokens:
        scenario = _settle_depth(scenario, requests, found, notes)
    company = notes_on_company(gpus)
    for text in (*notes, *company):
        say(text)
    return Survey(
        fingerprint=fingerprint,
        scenario=scenario,
        requests=requests,
        machine=after_the_survey(plan, gpus, scenario, found, drivers),
        sensors=sensors,
        skipped=[Skipped(f"workload {request}", why) for request, why in unservable.items()],
        notes=notes,
        company=company,
        load_seconds=max(loads) or None,
        usual_load_since=started,
    )


def _launch(
    plan: Plan, gpus: Sequence[Gpu], scenario: Scenario, inspect: Inspect, notes: list[str]
) -> Inspection | None:
    """Inspects the baseline or, if that fails, the config that is likeliest to load.

    Returns None if neither loads.
    """
    template, plainest = plan.template, plan.template.baseline
    found = inspect(template, template.baseline, scenario)
    if found.outcome is Outcome.OK:
        return found
    if found.outcome is Outcome.OUT_OF_MEMORY and not (
        scenario.context_tokens or template.sets_context
    ):
        scenario = replace(scenario, context_tokens=_context_after(plan, gpus, found, notes))
    if gpus and not template.why_placement_is_fixed:
        plainest = replace(plainest, placement=Placement(gpu_layers=0))
    in_ram = tuple(replace(d, gpu_layers=0) if d.model and gpus else d for d in plainest.drafters)
    plainest = replace(plainest, drafters=() if plan.space.allows_no_drafter else in_ram)
    if plainest != template.baseline or scenario != plan.scenario:
        found = inspect(template, plainest, scenario)
    if found.outcome is Outcome.CRASHED and found.unloadable and not plainest.drafters:
        _refuse_a_stripped_head(plan)
        raise MeasurementError(
            f"This llama-server cannot load {Path(plainest.model).name}. It says: "
            f"{found.unloadable}\nThe model is probably newer than the build. Upgrade llama.cpp, "
            "or give --server a build that loads it."
        )
    return found if found.outcome is Outcome.OK else None


def _context_after(plan: Plan, gpus: Sequence[Gpu], failed: Inspection, notes: list[str]) -> int:
    """Chooses a context for a command that has no `-c` and ran out of memory.

    It is the one that `--fit` chose, if it shortened the context, and otherwise spectune's default.
    """
    contexts, trained = plan.scenario.contexts, plan.training_context_tokens
    logged = (failed.memory.context_tokens or 0) // contexts
    if failed.memory.context_tokens and failed.memory.context_tokens < (trained or 0):
        tokens, why = logged, "which llama.cpp chose for it"
    else:
        model = read_model(Path(plan.template.baseline.model))
        tokens, why = (
            usual_context(model, contexts, has_gpu=bool(gpus)),
            "and not the model's longest",
        )
    notes.append(
        f"Your command sets no context, and runs out of memory. Every launch gets {tokens} tokens, "
        f"{why}. Give --ctx for another."
    )
    return tokens


def _ask_what_fits(plan: Plan, gpus: Sequence[Gpu], inspect: Inspect) -> Inspection | None:
    """Launches with no `-c`, so that `--fit` shortens the context until the model fits the GPUs.

    `--fit` starts from the training context, whose cache may be far too large for RAM. So the first
    try overrides the training context with the one that is wanted. Returns None if the launch
    fails, and makes none unless there is a GPU, `--fit` is on, and spectune chooses the context.
    """
    template, wanted = plan.template, plan.scenario.context_tokens or 0
    fits_unasked = template.build.accepts("--fit") and not template.build.has_stages
    can_fit = fits_unasked and last_value(template.given, ["--fit"]) != "off"
    if not (plan.context_is_ours and gpus and can_fit):
        return None

    def ask(*flags: Option) -> Inspection | None:
        asked = replace(template, pinned=(*template.pinned, *flags))
        found = inspect(asked, template.baseline, replace(plan.scenario, context_tokens=None))
        return found if found.outcome is Outcome.OK else None

    key = f"{read_model(Path(template.baseline.model)).architecture}.context_length"
    total = wanted * plan.scenario.contexts
    if template.build.accepts("--override-kv") and total < (plan.training_context_tokens or 0):
        found = ask(make_option(template.build, "--override-kv", f"{key}=int:{total}"))
        if not found or found.context_tokens == wanted:
            return found
    return ask()


def _settle_scenario(
    plan: Plan, requests: Sequence[Request], found: Inspection, notes: list[str]
) -> Scenario:
    """The plan's scenario, with any context and slot count that it left open filled in."""
    scenario = plan.scenario
    context = found.context_tokens or scenario.context_tokens
    if plan.context_is_ours:
        needed = max(found.prompt_tokens.get(r.id, 0) + r.max_tokens for r in requests)
        needed += scenario.depth_tokens + _FRAMING_TOKENS if scenario.depth_tokens else 0
        least = least_context(needed, plan.training_context_tokens)
        fits = min(context or plan.usual_context_tokens, plan.usual_context_tokens)
        context, why = max(fits, least), ""
        if least > fits:
            why = f", since the longest request needs {needed}"
        elif fits < plan.usual_context_tokens:
            why = ", which is what llama.cpp itself chooses for this GPU"
        notes.append(f"The context is {context} tokens{why}. Give --ctx for another.")
    elif scenario.context_tokens and context and context < scenario.context_tokens:
        notes.append(
            f"The server gives a request {context} tokens of context, not the "
            f"{scenario.context_tokens} asked for; the model was trained on "
            f"{plan.training_context_tokens}."
        )
    if found.slots and not scenario.slots:
        notes.append(
            f"With no -np, llama-server opens {count(found.slots, 'slot')} on one context. The "
            "answer names that number, so that it stays the same."
        )
    elif found.slots and scenario.slots == 1 < found.slots:
        notes.append(
            f"This llama-server takes `-np 1` for automatic, and runs {found.slots} slots that "
            "share the context. For a single slot, add `-- -kvu`."
        )
    return replace(scenario, context_tokens=context, slots=scenario.slots or found.slots)


def _settle_depth(
    scenario: Scenario, requests: Sequence[Request], found: Inspection, notes: list[str]
) -> Scenario:
    """Works out how much filler text must go before each request to reach `--depth`.

    Tokens that are already cached for every request count towards the depth. The depth is lowered
    if the longest request and its reply would not fit otherwise.
    """
    wanted, context, prompts = scenario.depth_tokens, scenario.context_tokens, found.prompt_tokens
    check_depth(wanted, context)
    held = min(found.cached_tokens.get(request.id, 0) for request in requests)
    if held >= wanted:
        notes.append(f"Every request has {held} tokens cached or more, so --depth adds nothing.")
        return scenario
    longest = max(prompts.get(r.id, 0) + r.max_tokens for r in requests) + _FRAMING_TOKENS
    share = (context or math.inf) / (scenario.concurrency if scenario.shared_context else 1)
    filler = int(min(wanted - held, share - longest))
    if filler < 1:
        raise InputError(
            f"The context of {context} tokens has no room for --depth beside a request and reply "
            f"of {longest}. Give a larger --ctx, or fewer --reply-tokens."
        )
    if held + filler < wanted:
        notes.append(
            f"The depth is {held + filler} tokens and not {wanted}, so that the longest request "
            f"and its reply still fit the context of {context}."
        )
    return replace(scenario, depth_tokens=held + filler, filler_tokens=filler)


def _why_unservable(plan: Plan, found: Inspection, notes: list[str]) -> dict[str, str]:
    """Maps each request that the server cannot take to why. Raises InputError if too few remain."""
    context = found.context_tokens or plan.scenario.context_tokens
    if plan.context_is_ours:  # spectune will raise the context as far as the model allows
        context = plan.training_context_tokens
    reasons = {}
    for request in plan.workload.requests:
        refusal = found.refusals.get(request.id, "")
        tokens = found.prompt_tokens.get(request.id, 0)
        if refusal and not refusal.startswith(_CANNOT_COUNT):
            reasons[request.id] = refusal.strip().removesuffix(".")
        # The server trims an infill request to fit, so that is never too long.
        elif context and tokens >= context and not request.is_infill:
            reasons[request.id] = f"its {tokens} tokens do not fit the context of {context}"
    named = [f"{request}: {why}" for request, why in reasons.items()]
    some = "; ".join(named[:_NAMED] + ["and others"] * (len(named) > _NAMED))
    if (left := len(plan.workload.requests) - len(reasons)) < plan.scenario.concurrency:
        taken = f"only {count(left, 'request')}" if left else "no request"
        raise InputError(
            f"The server can take {taken} of {plan.workload.source} ({some}). "
            "Shorten or correct the prompts, or raise --ctx."
        )
    if reasons:
        notes.append(
            f"Leaving out {count(len(reasons), 'request')} that the server cannot take ({some})."
        )
    return reasons


def _refuse_a_stripped_head(plan: Plan) -> None:
    model = read_model(Path(plan.template.baseline.model))
    if model.is_stripped and not can_load(plan.template.build, has_head=False, is_stripped=True):
        raise InputError(
            f"{model.path} announces an MTP head whose tensors were stripped, and this "
            "llama-server cannot load such a file. Use a newer llama.cpp, or a whole file."
        )
