"""Reads from a command and its build what bears on the memory of a launch."""

import re
from contextlib import suppress
from typing import Any

from tuner.core.config import Placement, Runtime, Scenario
from tuner.core.machine import Setup
from tuner.core.settings import DFLASH, RUNTIME
from tuner.llama.options import having, is_on, last_value
from tuner.llama.template import PER_SLOT, Template

_AUTOMATIC_SLOTS = 4  # ik_llama.cpp opens one
_MOST_LAYERS = 999
_DEFAULT = re.compile(r"default: (\d+(\.\d+)?)")
_SHARE = re.compile(r"\d+(\.\d*)?", re.ASCII)


def read_setup(template: Template, scenario: Scenario, context_tokens: int) -> Setup:
    """`context_tokens` is what one request may use."""
    build, given = template.build, template.given
    slots = scenario.slots or (1 if build.has_stages else _AUTOMATIC_SLOTS)
    if having(given, [PER_SLOT]):  # the slots share a pool that is larger than any one's part
        pool = _whole(last_value(given, ["-c"])) or context_tokens * slots
        context_tokens = pool // scenario.contexts
    valid: dict[str, Any] = {
        each.name: value
        for each in RUNTIME
        if isinstance(value := template.value_of(each), each.kind)
    }
    load_mode = last_value(given, ["--load-mode"]) or ""
    is_recent = DFLASH in build.drafter_types and build.accepts("--load-mode")

    def default(*names: str) -> float | None:
        texts = (build.flags[name].description for name in names if name in build.flags)
        return next((float(said[1]) for text in texts if (said := _DEFAULT.search(text))), None)

    depth = default("--spec-draft-n-max", "--draft-max") or Setup.default_draft_tokens

    def types(*flags: str) -> tuple[str, str]:
        keys, values = (last_value(given, [flag]) or "f16" for flag in flags)
        return keys, values

    return Setup(
        context_tokens=context_tokens,
        caches=scenario.contexts,
        slots=slots,
        runtime=Runtime(**valid),
        kv_types=types("-ctk", "-ctv"),
        draft_kv_types=types("-ctkd", "-ctvd"),
        placement=_stated_placement(template),
        offloads_draft=last_value(given, ["-devd"]) != "none",
        offloads_cache=not _is_off(template, "-nkvo", "--no-kv-offload"),
        keeps_whole_windows=is_on(given, ["--swa-full"]),
        locks_weights=bool(having(given, ["--mlock"]))
        or "mlock" in load_mode
        or load_mode == "dio",
        projector_is_offloaded=not _is_off(template, "--no-mmproj-offload"),
        default_draft_tokens=int(depth),
        default_p_min=default("--spec-draft-p-min", "--draft-p-min") or 0,
        limits_logits=is_recent,
        skips_unused_head=is_recent,
        copies_state_in_stacks=is_recent,
    )


def _is_off(template: Template, *negations: str) -> bool:
    last = having(template.given, negations)[-1:]
    return any(option.spelling.replace("_", "-") in negations for option in last)


def _whole(text: str | None) -> int | None:
    return int(text) if text and re.fullmatch(r"\d{1,10}", text, re.ASCII) else None


def tensors_kept_in_ram(template: Template) -> list[re.Pattern[str]]:
    """Patterns for the tensors that `-ot` and `-ncffn` keep in RAM.

    The list is empty unless the placement is fixed, since a trial otherwise replaces those flags.
    """
    if not template.why_placement_is_fixed:
        return []
    rules = ",".join(option.values[0] for option in having(template.given, ["-ot"])).split(",")
    texts = [text for text, _, place in (r.rpartition("=") for r in rules) if place == "CPU"]
    layers = min(_whole(last_value(template.given, ["-ncffn"])) or 0, _MOST_LAYERS)
    texts += [rf"blk\.{index}\.ffn_(up|down|gate)\." for index in range(layers)]
    patterns = []
    for text in texts:
        with suppress(re.error):  # the server will say what is wrong with it
            patterns.append(re.compile(text))
    return patterns


def _stated_placement(template: Template) -> Placement | None:
    """The placement that the command's own flags state, or None if llama.cpp fits the model itself.

    It is also None with an `-ot` or `-ncffn` that `tensors_kept_in_ram` does not account for.
    """
    given = template.given
    text = last_value(given, ["-ngl"])
    layers = _MOST_LAYERS if text == "all" else _whole(text)
    in_ram = _MOST_LAYERS if having(given, ["-cmoe"]) else _whole(last_value(given, ["-ncmoe"]))
    shares = tuple(float(each[0]) for each in _SHARE.finditer(last_value(given, ["-ts"]) or ""))
    moves_tensors = having(given, ["-ot", "-ncffn"])
    if layers is None and (in_ram or any(shares) or moves_tensors):  # each turns off `--fit`
        layers = _MOST_LAYERS
    if layers is None or (moves_tensors and not template.why_placement_is_fixed):
        return None
    return Placement(layers, in_ram, shares if any(shares) else None)
