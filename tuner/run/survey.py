"""Checks a plan against the real server before anything is timed.

One untimed launch gives the context and slots that the user's command really gets, and each
request's length in tokens. It also takes the cold read of the model out of the baseline.
"""

from dataclasses import replace
from pathlib import Path

from tuner.bench.live import LiveBench, Survey
from tuner.core.config import Config, Placement
from tuner.core.errors import InputError
from tuner.core.profile import Skipped
from tuner.core.protocols import Limits
from tuner.core.units import count
from tuner.llama.options import Option, last_value, make_option
from tuner.models.model import read_model
from tuner.run.plan import Plan
from tuner.run.room import least_context

_ANSWER_SECONDS = 30
_NAMED = 3
# A server that answers so lacks the endpoints for counting; the baseline will find any faults.
_CANNOT_COUNT = ("HTTP 401", "HTTP 403", "HTTP 404", "the server's")


def survey(plan: Plan, bench: LiveBench, deadline: float) -> tuple[Plan, Survey]:
    """The plan with its scenario settled, and without requests that cannot be served."""
    limits = Limits(deadline, _ANSWER_SECONDS)
    found = _ask_what_fits(plan, bench, limits) or _launch(plan, bench, limits)
    if not found:
        return plan, Survey()
    plan = _settle_scenario(_drop_unservable(plan, found), found)
    bench.servers.scenario = plan.scenario
    if plan.gpus and found.context_tokens not in (None, plan.scenario.context_tokens):
        found = _launch(plan, bench, limits) or found  # for the memory that this context takes
    return plan, found


def _launch(plan: Plan, bench: LiveBench, limits: Limits) -> Survey | None:
    configs = dict.fromkeys([plan.template.baseline, _plainest(plan)])
    surveys = (bench.survey(config, plan.workload.requests, limits) for config in configs)
    return next(filter(None, surveys), None)


def _ask_what_fits(plan: Plan, bench: LiveBench, limits: Limits) -> Survey | None:
    """A launch with no `-c`, in which `--fit` shortens the context until the model fits the GPUs.

    It starts from the training context, whose cache may be far too large for RAM. So at first the
    model is made to say that it was trained on just the context that is wanted.
    """
    template, wanted = plan.template, plan.scenario.context_tokens or 0
    can_fit = template.build.accepts("--fit") and last_value(template.given, ["--fit"]) != "off"
    if not (plan.context_is_ours and plan.gpus and can_fit):
        return None

    def ask(*flags: Option) -> Survey | None:
        servers = bench.servers
        servers.template = replace(template, pinned=(*template.pinned, *flags))
        servers.scenario = replace(plan.scenario, context_tokens=None)
        try:
            return bench.survey(template.baseline, plan.workload.requests, limits)
        finally:
            servers.template, servers.scenario = template, plan.scenario

    key = f"{read_model(Path(template.baseline.model)).architecture}.context_length"
    total = wanted * plan.scenario.contexts
    if template.build.accepts("--override-kv") and total < (plan.training_context_tokens or 0):
        found = ask(make_option(template.build, "--override-kv", f"{key}=int:{total}"))
        if not found or found.context_tokens == wanted:
            return found
    return ask()


def _plainest(plan: Plan) -> Config:
    """What is likeliest to load where the baseline does not."""
    config = plan.template.baseline
    if plan.gpus and not plan.template.why_placement_is_fixed:
        config = replace(config, placement=Placement(gpu_layers=0))
    if plan.space.allows_no_drafter:
        return replace(config, drafters=())
    in_ram = [replace(d, gpu_layers=0) if d.model and plan.gpus else d for d in config.drafters]
    return replace(config, drafters=tuple(in_ram))


def _settle_scenario(plan: Plan, found: Survey) -> Plan:
    scenario, notes = plan.scenario, list(plan.notes)
    context = found.context_tokens or scenario.context_tokens
    if plan.context_is_ours:
        needed = max(
            found.prompt_tokens.get(r.id, 0) + r.max_tokens for r in plan.workload.requests
        )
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
    scenario = replace(scenario, context_tokens=context, slots=scenario.slots or found.slots)
    if scenario.slots and not plan.scenario.slots:
        notes.append(
            f"The command gets {count(scenario.slots, 'slot')} sharing one context. "
            "That is written out, so that no other flag can change it."
        )
    elif found.slots and scenario.slots == 1 < found.slots:
        notes.append(
            f"This llama-server takes `-np 1` for automatic, and runs {found.slots} slots that "
            "share the context. For a single slot, add `-- -kvu`."
        )
    return replace(plan, scenario=scenario, notes=tuple(notes))


def _drop_unservable(plan: Plan, found: Survey) -> Plan:
    context = found.context_tokens or plan.scenario.context_tokens
    if plan.context_is_ours:  # it will grow to fit, as far as the model allows
        context = plan.training_context_tokens
    reasons = {}
    for request in plan.workload.requests:
        refusal = found.refusals.get(request.id, "")
        tokens = found.prompt_tokens.get(request.id, 0)
        if refusal and not refusal.startswith(_CANNOT_COUNT):
            reasons[request.id] = refusal.strip().removesuffix(".")
        elif context and tokens >= context and not request.is_infill:  # which the server trims
            reasons[request.id] = f"its {tokens} tokens do not fit the context of {context}"
    if not reasons:
        return plan
    left = tuple(request for request in plan.workload.requests if request.id not in reasons)
    named = [f"{request}: {why}" for request, why in reasons.items()]
    some = "; ".join(named[:_NAMED] + ["and others"] * (len(named) > _NAMED))
    if len(left) < plan.scenario.concurrency:
        taken = f"only {count(len(left), 'request')}" if left else "no request"
        raise InputError(
            f"The server can take {taken} of {plan.workload.source} ({some}). "
            "Shorten or correct the prompts, or raise --ctx."
        )
    note = f"Leaving out {count(len(reasons), 'request')} that the server cannot take ({some})."
    return replace(
        plan,
        workload=replace(plan.workload, requests=left),
        skipped=(*plan.skipped, *(Skipped(f"workload {r}", why) for r, why in reasons.items())),
        notes=(*plan.notes, note),
    )
