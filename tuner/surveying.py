"""Checks a plan against the real server before anything is timed.

One untimed launch gives the context and slots that the user's command really gets, and each
request's length in tokens. It also takes the cold read of the model out of the baseline.
"""

from dataclasses import replace

from tuner.bench.live import LiveBench, Survey
from tuner.core.config import Config, Placement
from tuner.core.errors import InputError
from tuner.core.measurement import Limits
from tuner.core.profile import Skipped
from tuner.core.units import count
from tuner.planning import Plan, fitting_context

_ANSWER_SECONDS = 30
_NAMED = 3
# A server that answers so lacks the endpoints for counting; the baseline will find any faults.
_CANNOT_COUNT = ("HTTP 401", "HTTP 403", "HTTP 404", "the server's")


def survey(plan: Plan, bench: LiveBench, deadline: float) -> tuple[Plan, Survey]:
    """The plan with its scenario settled, and without requests that cannot be served."""
    limits = Limits(deadline, _ANSWER_SECONDS)
    for config in dict.fromkeys([plan.template.baseline, _plainest(plan)]):
        if found := bench.survey(config, plan.workload.requests, limits):
            plan = _settle_scenario(_drop_unservable(plan, found), found)
            bench.servers.scenario = plan.scenario
            return plan, found
    return plan, Survey()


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
        fitting = fitting_context(needed, plan.training_context_tokens)
        was_sized_for_one_left_out = len(plan.workload.requests) < len(found.prompt_tokens)
        if fitting > (context or 0) or (was_sized_for_one_left_out and fitting != context):
            context = fitting
            notes.append(f"The longest request needs {needed} tokens; the context is {context}.")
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
