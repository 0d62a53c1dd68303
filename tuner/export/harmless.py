"""Lists the flags and variables that are known to hold nothing private, and strips the rest.

Those on the lists are called *harmless*: they may appear in a shared profile or a report.
"""

import json
import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from tuner.core.command import Command, Route
from tuner.core.settings import SETTINGS
from tuner.llama.container import Container, RunOption, name_of
from tuner.llama.environment import is_carried
from tuner.llama.flags import Group, flags_of, split_argv, with_argv, words_of

# Like the tuned settings, these flags take only numbers or llama-server's own keywords.
_UNTUNED = """
    -tb --threads-batch --threads-http -C --cpu-mask -Cr --cpu-range --cpu-strict --prio --poll
    --numa --ctx-size --kv-unified-per-slot --n-predict --keep --parallel --kv-unified -no-kvu -cb
    -nocb --cont-batching --context-shift --swa-full -ctxcp --ctx-checkpoints --swa-checkpoints -cms
    --checkpoint-min-step -cram --cache-ram --cache-reuse --cache-prompt --cache-idle-slots -sps
    --slot-prompt-similarity -kvo --kv-offload --repack -nr --no-host --op-offload --mlock -lzm
    --lazy-mode -dio --direct-io --warmup --perf --device --cpu-moe --n-cpu-ffn --moe-cache-mib
    --moe-cache-cpu-share --main-gpu --fit -fitt --fit-target -fitc --fit-ctx --mmproj-offload
    --no-mmproj --image-min-tokens --image-max-tokens --rope-scaling --rope-scale --rope-freq-base
    --rope-freq-scale --yarn-orig-ctx --yarn-ext-factor --yarn-attn-factor --yarn-beta-slow
    --yarn-beta-fast --control-vector-layer-range --spm-infill --samplers --sampling-seq --seed
    --temp --top-k --top-p --min-p --top-nsigma --top-n-sigma --typical --xtc-probability
    --xtc-threshold --repeat-last-n --repeat-penalty --presence-penalty --frequency-penalty
    --dry-multiplier --dry-base --dry-allowed-length --dry-penalty-last-n --dynatemp-range
    --dynatemp-exp --mirostat --mirostat-lr --mirostat-ent --ignore-eos -bs --backend-sampling
    --jinja --reasoning-format -rea --reasoning --reasoning-effort --reasoning-budget
    --reasoning-preserve --prefill-assistant --port --reuse-port -to --timeout --sleep-idle-seconds
    --metrics --props --slots --webui --offline -v --verbose -lv --verbosity --log-verbosity
    --log-disable --log-colors --log-prefix --log-timestamps --n-gpu-layers-draft --device-draft
    --threads-draft --threads-batch-draft -cd --ctx-size-draft --cache-type-k-draft
    --cache-type-v-draft --cpu-moe-draft --n-cpu-moe-draft -mla --mla-use -amb -fmoe -rtr
"""
_DRAFTING = r"--spec-(type|default|(draft|ngram)-[a-z0-9-]+)"
_FILES = """
    --model --model-draft --mmproj --lora --lora-scaled --control-vector --control-vector-scaled
    --chat-template-file --grammar-file -lcs --lookup-cache-static -lcd --lookup-cache-dynamic
    --api-key-file --ssl-key-file --ssl-cert-file
"""
_RUN_OPTIONS = """
    --volume --gpus --device --ipc --shm-size --ulimit --cap-add --group-add --runtime --entrypoint
    --memory --cpus --cpuset-cpus --restart --workdir
"""
_PUBLIC_IMAGE = re.compile(r"(?:(?:ghcr|docker)\.io/)?(?:[\w-]+/)*[\w.-]+(?::[\w.-]+)?")
_TENSOR_RULES = ("--override-tensor", "--override-tensor-draft")
_PLAIN = re.compile(r"[\w.,:;=+-]*", re.ASCII)
_EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
# One item of a variable's value: a number, a path, or a word that drivers and runtimes define.
_ITEM = re.compile(
    r"|[\d.*{}-]+|[/~\\][^@]*|[A-Z]|on|off|true|false|all|none|void|active|passive|cores|threads"
    r"|close|spread|lazy|eager|pci_bus_id|fastest_first|level_zero|opencl|cpu|gpu|radv|amdvlk",
    re.IGNORECASE,
)


def _matches(pattern: str) -> Callable[[str], bool]:
    return lambda value: bool(re.fullmatch(pattern, value, re.ASCII))


def _is_json_of_switches(text: str) -> bool:
    with suppress(ValueError, RecursionError):
        return _has_no_text(json.loads(text))
    return False


_RULES: dict[str, Callable[[str], object]] = {
    **dict.fromkeys([*flags_of(*SETTINGS.values()), *_UNTUNED.split()], _PLAIN.fullmatch),
    # An alias is made to be shown: the server tells it to every client.
    **dict.fromkeys([*_FILES.split(), *_TENSOR_RULES, "--alias"], lambda value: True),
    "--host": _matches(r"localhost|127\.0\.0\.1|0\.0\.0\.0|::1?"),
    "--chat-template": _matches(r"[\w.-]+"),  # only the name of a built-in template
    "--chat-template-kwargs": _is_json_of_switches,
    "--override-kv": _matches(r"([\w.]+=(int|float|bool):[\w.+-]+,?)+"),
}


def harmless_command(command: Command) -> Command:
    """Return the command with only what may be shared, counting the rest in its `left_out`."""
    argv, env = harmless_argv(command, command.argv), _harmless_env(command)
    filters = command.route.filters
    shown = {key: filters[key] for key in filters if _is_harmless_filter(key, filters[key])}
    left_out = (
        sum(not _is_harmless(group) for group in split_argv(command)[1])
        + (len(command.env) - len(env))
        + (len(filters) - len(shown))
    )
    container = Container.in_argv(command.argv)
    left_out += sum(not _is_harmless_option(each) for each in container.options) if container else 0
    return replace(
        with_argv(command, argv),
        env=env,
        unset=[name for name in command.unset if is_carried(name) or name.startswith("LLAMA_")],
        route=Route(filters=shown),
        left_out=command.left_out + left_out,
    )


def harmless_argv(like: Command, argv: list[str]) -> list[str]:
    """Return `argv` without the flags and container options that may be private.

    `like` is a command with the server at the same index; any wrapper before it is kept, since only
    a few known ones, such as numactl, are accepted.
    """
    program, groups = split_argv(replace(like, argv=argv))
    if container := Container.in_argv(program):
        options = tuple(filter(_is_harmless_option, container.options))
        image = container.image if _PUBLIC_IMAGE.fullmatch(container.image) else "IMAGE"
        engine = (os.path.basename(container.engine[0]),)
        program = replace(container, engine=engine, options=options, image=image).words
    return [*program, *words_of(list(filter(_is_harmless, groups)))]


def harmless_flags(flags: list[list[str]]) -> list[list[str]]:
    return [words for words in flags if words and _is_harmless(Group(tuple(words)))]


def holds_private_text(command: Command) -> bool:
    return harmless_command(command).left_out > command.left_out


def _is_harmless(group: Group) -> bool:
    rule = _RULES.get(group.name) or _RULES.get(group.name.replace("--no-", "--", 1))
    rule = rule or (_PLAIN.fullmatch if re.fullmatch(_DRAFTING, group.name) else None)
    return rule is not None and all(map(rule, group.values))


def _is_harmless_option(option: RunOption) -> bool:
    name, (variable, is_set, value) = name_of(option), option[-1].partition("=")
    if name == "--env":
        return not is_set or _is_harmless_variable(variable, value)
    is_local = name == "--publish" and re.fullmatch(r"(127\.0\.0\.1:)?[\d:]+", option[-1])
    return bool(not option[1:] or name in _RUN_OPTIONS.split() or is_local)


def _is_harmless_variable(name: str, value: str) -> bool:
    return is_carried(name) and all(map(_ITEM.fullmatch, re.split("[,:;]", value)))


def _harmless_env(command: Command) -> dict[str, str]:
    return {n: value for n, value in command.env.items() if _is_harmless_variable(n, value)}


def _is_harmless_filter(key: str, value: Any) -> bool:
    if key == "stripParams":
        return bool(_PLAIN.fullmatch(str(value).replace(" ", "")))
    return key == "setParams" and _has_no_text(value)


def _has_no_text(value: Any) -> bool:
    if isinstance(value, dict):
        return all(key.isidentifier() and _has_no_text(each) for key, each in value.items())
    return value is None or isinstance(value, int | float) or value in _EFFORTS
