"""Tracks which flags are left over in an export to a program with fewer settings, like Ollama.

The exporter *takes* each flag that it can express out of a `Remainder`, or *peeks* at one without
removing it. What remains is dropped with a note, or stops the export.
"""

import re
from collections.abc import Collection

from tuner.core.config import Drafter
from tuner.core.errors import InputError
from tuner.core.profile import Profile
from tuner.core.settings import SETTINGS, Cost
from tuner.export.shell import shell_words
from tuner.llama.flags import Group, flags_of, long_name, split_argv, value_in, words_of
from tuner.llama.options import SERVING

ALL_LAYERS = 999
# These say where weights go. Without one of them, a count of GPU layers may no longer fit.
_PLACING = """
    --cpu-moe --n-cpu-moe --override-tensor --n-cpu-ffn --tensor-split --device --split-mode
    --main-gpu --no-mmproj-offload --n-gpu-layers-draft --device-draft --cpu-moe-draft
    --n-cpu-moe-draft --override-tensor-draft
"""
# What a target may go without: how the server is reached, and what changes only its speed. Any
# other flag may change the replies or the memory that is needed.
_SPEED_AND_SERVING = """
    --alias --tags --parallel --kv-unified -no-kvu --jinja -tb --threads-batch --threads-http -C
    --cpu-mask -Cr --cpu-range --cpu-strict --prio --poll --numa --mlock -dio --direct-io --repack
    -nr --op-offload --warmup --fit -fitt --fit-target -fitc --fit-ctx -cb -nocb --cont-batching -bs
    --backend-sampling --cache-prompt -cram --cache-ram --cache-reuse --cache-idle-slots -ctxcp
    --ctx-checkpoints --swa-checkpoints -cms --checkpoint-min-step -sps --slot-prompt-similarity
    --no-context-shift --no-mmproj --perf --metrics --slots --webui --offline -to --timeout
    --sleep-idle-seconds --verbose --verbosity --log-verbosity -lcs --lookup-cache-static -lcd
    --lookup-cache-dynamic --model-draft -cd --ctx-size-draft --threads-draft --threads-batch-draft
    --cache-type-k-draft --cache-type-v-draft
"""
_DISPENSABLE = {
    *map(long_name, [*SERVING, *_PLACING.split(), *_SPEED_AND_SERVING.split()]),
    *flags_of(*(each for each in SETTINGS.values() if each.cost is not Cost.QUALITY)),
}
# With these values, these flags only repeat llama.cpp's defaults.
_DEFAULTS = {
    "--cache-type-k": ("f16",),
    "--cache-type-v": ("f16",),
    "--n-gpu-layers-draft": ("all", "99", "999"),
    "--reasoning-format": ("auto", "deepseek"),
    "--reasoning": ("auto",),
    "--reasoning-budget": ("-1",),
}
_WHOLE = re.compile(r"-?\d{1,10}", re.ASCII)
_DECIMAL = re.compile(r"-?(\d{1,10}\.?\d*|\.\d+)", re.ASCII)


class Remainder:
    """The flags of the recommended command that the exporter has not yet turned into settings."""

    def __init__(self, profile: Profile) -> None:
        self._command, self._has_gpus = profile.recommended, bool(profile.gpus)
        self._groups = split_argv(self._command)[1]
        self.take(*(name for name, values in _DEFAULTS.items() if self.peek(name) in values))
        if self.peek("--split-mode") in (None, "layer"):  # a layer split has no main GPU
            self.take("--split-mode", "--main-gpu")

    def has(self, *names: str) -> bool:
        return any(group.name in names for group in self._groups)

    def values(self, name: str) -> list[str]:
        return [value for group in self._groups if group.name == name for value in group.values]

    def peek(self, name: str) -> str | None:
        """Return a flag's value without taking it. If it is repeated, the last one counts."""
        return next(reversed(self.values(name)), None)

    def take(self, *names: str) -> None:
        self._groups = [group for group in self._groups if group.name not in names]

    def take_whole(self, name: str) -> int | None:
        text = self._take_matching(name, _WHOLE)
        return None if text is None else int(text)

    def take_decimal(self, name: str) -> float | None:
        text = self._take_matching(name, _DECIMAL)
        return None if text is None else float(text)

    def take_settings(self, program: str) -> dict[str, object]:
        """Take the tuned settings that `program` also has, and return them under its own keys."""
        taken = {}
        for setting in (each for each in SETTINGS.values() if program in each.exports):
            value = value_in(setting, (group.words for group in self._groups))
            if isinstance(value, setting.kind):
                self.take(*flags_of(setting))
                taken[setting.exports[program]] = value
        return taken

    def peek_layers(self) -> int | None:
        """The number of GPU layers that the command asks for, or None to leave it to the program.

        It is None too while an untaken flag or a `*_VISIBLE_DEVICES` variable says where weights
        go, since the count may not fit without that.
        """
        if self.peek("--n-gpu-layers") == "0" or self.peek("--device") == "none":
            return 0
        has_devices = any(name.endswith("_VISIBLE_DEVICES") for name in self._command.env)
        if self.has(*_PLACING.split()) or (has_devices and self._has_gpus):
            return None
        text = self.peek("--n-gpu-layers") or ""
        return ALL_LAYERS if text == "all" else int(text) if text.isdecimal() else None

    def take_drafter(self, kinds: Collection[str]) -> Drafter | None:
        """Take and return the first drafter of one of these types.

        Any others stay in the remainder.
        """
        drafters = self._command.config.drafters
        drafter = next((drafter for drafter in drafters if drafter.type in kinds), None)
        if drafter:
            self.take("--spec-type", "--model-draft", "--spec-draft-n-max")
            if others := [other.type for other in drafters if other is not drafter]:
                self._groups.append(Group(("--spec-type", ",".join(others))))
        return drafter

    def notes(self, program: str) -> list[str]:
        """Return notes that list what the export drops.

        Raises InputError if dropping a flag could change the replies or the memory needed.
        """
        command = self._command
        if needed := [group for group in self._groups if not _is_dispensable(group.name)]:
            raise InputError(
                f"{program}'s settings for a model have no place for "
                f"`{shell_words(words_of(needed))}`. Without that, it would need other memory or "
                "give other replies than were measured. Export to sh, systemd or llama-swap, or "
                "tune a command that does without it."
            )
        dropped = [shell_words(group.words) for group in self._groups]
        dropped += [shell_words([f"{name}={value}"]) for name, value in command.env.items()]
        dropped += command.requires
        if wrapper := command.argv[: command.server_index]:
            dropped.append(shell_words(wrapper))

        return [
            *(f"Dropped: {words}" for words in dropped),
            f"The measured speed does not carry over: {program} runs its own build, "
            "with its own defaults.",
        ]

    def _take_matching(self, name: str, pattern: re.Pattern[str]) -> str | None:
        text = self.peek(name)
        if text is None or not pattern.fullmatch(text):
            return None
        self.take(name)
        return text


def _is_dispensable(name: str) -> bool:
    return name.startswith("--spec-") or bool({name, name.replace("--no-", "--")} & _DISPENSABLE)
