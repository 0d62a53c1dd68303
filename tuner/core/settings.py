"""The llama-server settings that spectune tunes, and the drafters, with one row for each.

Commands, search spaces, labels, exports and the manual's tables are all made from these rows. To
add a setting, add its row here and a field of the same name in config.py.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

DRAFT_MODEL, MTP, EAGLE3, DFLASH = "draft-simple", "draft-mtp", "draft-eagle3", "draft-dflash"
_KV_TYPES = ("f16", "bf16", "q8_0", "q5_1", "q5_0", "q4_1", "q4_0", "iq4_nl")

# How some builds write a setting: its flags, each followed by the value, with `|` between the names
# of one flag. A switch gives the whole words for on and for off.
Spelling = str | Mapping[bool, str]


class Cost(Enum):
    """What a change of the setting may cost, besides time."""

    QUALITY = auto()  # so it is scored, and held to --max-kld
    SCRATCH = auto()  # the compute buffers' size, so their memory is learned again
    RAM = auto()  # which the baseline may only map from the disk


class Part(Enum):
    """The part of a request's time that a setting bears on."""

    ALL = auto()
    PREFILL = auto()
    ATTENTION = auto()
    RAM_READS = auto()  # of weights, by the CPU
    BORROWING = auto()  # of weights from RAM, by a GPU, for a long batch
    DRAFTING = auto()  # by a head or a draft model
    SHARING = auto()  # all that GPUs do, where several hold the model


@dataclass(frozen=True)
class Effect:
    """How a setting's other values are expected to change the time, before any launch shows it.

    `cost` is the expected change, and `doubt` its standard deviation, both as logarithms of the
    time of `part`. For a whole-number setting, they are for one doubling.
    """

    part: Part = Part.ALL
    doubt: float = 0.1
    cost: float = 0  # for a whole number, it applies both above and below the default


@dataclass(frozen=True)
class Setting:
    name: str  # its field in a config, and its key in a search space
    meaning: str
    spellings: tuple[Spelling, ...] = ()  # newest first; a drafter's are in DRAFTERS
    kind: type = int
    bounds: tuple[float, float] = (1, 1 << 20)  # of a number
    choices: tuple[str, ...] = ()  # of a word
    default: Any = None  # llama.cpp's; None for the number of cores
    cost: Cost | None = None
    effect: Effect | None = Effect()  # None if the machine model has a rule of its own for it
    # llama.cpp gives this setting the named one's value, unless it has its own.
    follows: str | None = None
    # This setting would cap the named one, and so is raised to match it.
    at_least: str | None = None
    # A switch that must be on before this setting's last flag can leave its default.
    needs: str | None = None
    # By value, a switch that must be on for this setting to have that value.
    value_needs: Mapping[str, str] = field(default_factory=dict)
    least_gpus: int = 0
    # By value, the only back end that supports it.
    only_on: Mapping[str, str] = field(default_factory=dict)
    is_batch: bool = False  # a batch size: all values that hold the longest request act alike
    exports: Mapping[str, str] = field(default_factory=dict)  # its key in other programs

    @property
    def flag(self) -> str:
        return self.as_flags(self.default).split()[0]

    def as_flags(self, value: Any) -> str:
        """Returns the flags as people usually write them, such as `-ub 2048`.

        A given build may spell them otherwise.
        """
        spelling = self.spellings[-1]
        if not isinstance(spelling, str):
            return " ".join(word.partition("|")[0] for word in spelling[value].split())
        return " ".join(f"{each.partition('|')[0]} {self.show(value)}" for each in spelling.split())

    def show(self, value: Any) -> str:
        if isinstance(value, tuple):
            return ",".join(map(self.show, value))
        if isinstance(value, bool):
            return "on" if value else "off"
        return f"{value:g}" if isinstance(value, float) else str(value)


# fmt: off
RUNTIME = (
    Setting("threads", "Threads for generation", ("-t|--threads",),
            effect=None, exports={"ollama": "num_thread"}),
    Setting("batch_threads", "Threads for batches", ("-tb|--threads-batch",),
            effect=None, follows="threads"),
    Setting("flash_attention", "Whether to use flash attention",
            ({True: "-fa|--flash-attn on", False: "-fa off"},),
            bool, default=True, cost=Cost.SCRATCH, effect=Effect(Part.ATTENTION, 0.5, 0.4),
            exports={"lmstudio": "llama.flashAttention"}),
    Setting("micro_batch_tokens", "Prompt tokens computed at once", ("-ub|--ubatch-size",),
            default=512, is_batch=True, cost=Cost.SCRATCH, effect=Effect(Part.PREFILL, 0.03, 0.005),
            exports={"ollama": "num_batch", "lmstudio": "llama.physicalBatchSize"}),
    Setting("batch_tokens", "Prompt tokens taken in at once", ("-b|--batch-size",),
            default=2048, is_batch=True, effect=Effect(Part.PREFILL, 0.005),
            at_least="micro_batch_tokens", exports={"lmstudio": "llama.evalBatchSize"}),
    Setting("split_mode", "How the GPUs share the model", ("-sm|--split-mode",),
            str, choices=("none", "layer", "row", "tensor"), default="layer", least_gpus=2,
            only_on={"row": "SYCL"}, value_needs={"tensor": "flash_attention"},
            effect=Effect(Part.SHARING, 0.3)),
    Setting("kv_type", "The KV cache's type", ("-ctk|--cache-type-k -ctv|--cache-type-v",),
            str, choices=_KV_TYPES, default="f16", cost=Cost.QUALITY, needs="flash_attention",
            effect=Effect(Part.ATTENTION, 0.35, 0.1)),
    Setting("mmap", "Whether the weights are mapped from their file, or read into RAM",
            ({True: "--load-mode|-lm mmap", False: "--load-mode none"},
             {True: "--mmap", False: "--no-mmap"}),
            bool, default=True, cost=Cost.RAM, effect=Effect(Part.BORROWING, 0.3, -0.3),
            exports={"ollama": "use_mmap", "lmstudio": "llama.tryMmap"}),
    Setting("moe_cache_mib", "MiB of VRAM that cache the experts left in RAM",
            ("--moe-cache-mib",), bounds=(0, 1 << 20), default=0, least_gpus=1,
            effect=Effect(Part.RAM_READS, 0.3)),
    Setting("moe_cache_cpu_share", "The share of that cache's misses left to the CPU",
            ("--moe-cache-cpu-share",), float, bounds=(0, 1), default=0.0, least_gpus=1,
            effect=Effect(Part.RAM_READS)),
    Setting("draft_micro_batch_tokens", "A model drafter's own -ub; 0 for the target's",
            ("--spec-draft-n-ubatch",), bounds=(0, 1 << 20), default=0, cost=Cost.SCRATCH,
            effect=Effect(Part.DRAFTING, 0.03)),
    Setting("draft_kv_type", "The type of a model drafter's own KV cache",
            ("-ctkd|--cache-type-k-draft|--spec-draft-type-k "
             "-ctvd|--cache-type-v-draft|--spec-draft-type-v",),
            str, choices=_KV_TYPES, default="f16", needs="flash_attention",
            effect=Effect(Part.DRAFTING, 0.02, 0.02)),
    Setting("draft_sampling", "How a model drafter picks its tokens",
            ("--spec-draft-sampling",), str, choices=("greedy", "probabilistic"), default="greedy",
            effect=Effect(Part.DRAFTING, 0.3)),
)
# fmt: on
# These settings are worked out from the free memory, so a search space does not list them.
PLACEMENT = (
    Setting("gpu_layers", "Layers on the GPU", ("-ngl|--n-gpu-layers|--gpu-layers",)),
    Setting("cpu_moe_layers", "Layers with experts in RAM", ("-ncmoe|--n-cpu-moe",)),
    Setting("tensor_split", "Each GPU's share of them", ("-ts|--tensor-split",), tuple),
    Setting("devices", "The GPUs that are used", ("-dev|--device",), tuple),
)
DRAFTING = (
    Setting("lookup", "Tokens that must match", bounds=(1, 1024)),
    Setting("n_max", "The longest draft", bounds=(1, 1024)),
    Setting("n_min", "The shortest draft", bounds=(0, 1024)),
    Setting("p_min", "The confidence below which it stops", kind=float, bounds=(0.0, 1.0)),
)
SETTINGS = {setting.name: setting for setting in (*RUNTIME, *PLACEMENT, *DRAFTING)}


def _lookup_table(kind: str) -> dict[str, tuple[str, ...]]:
    return {
        "lookup": (f"--spec-{kind}-size-n", "--spec-ngram-size-n"),
        "n_max": (f"--spec-{kind}-size-m", "--spec-ngram-size-m --draft-max"),
    }


_WITH_A_MODEL = {
    "n_max": ("--spec-draft-n-max", "--draft-max"),
    "n_min": ("--spec-draft-n-min", "--draft-min"),
    "p_min": ("--spec-draft-p-min", "--draft-p-min"),
}
# Each type of drafter, with the spellings of the settings that it has.
DRAFTERS: Mapping[str, Mapping[str, tuple[str, ...]]] = {
    **dict.fromkeys((DRAFT_MODEL, MTP, EAGLE3, DFLASH), _WITH_A_MODEL),
    **{kind: _lookup_table(kind) for kind in ("ngram-simple", "ngram-map-k", "ngram-map-k4v")},
    "ngram-mod": {
        "lookup": ("--spec-ngram-mod-n-match", "--spec-ngram-size-n"),
        "n_max": ("--spec-ngram-mod-n-max", "--draft-max"),
        "n_min": ("--spec-ngram-mod-n-min", "--draft-min"),
    },
    "ngram-cache": {},
}


def values_set(settings: tuple[Setting, ...], part: object) -> list[tuple[Setting, Any]]:
    """Returns each of `settings` that is set in `part` of a config, with its value."""
    return [(each, value) for each in settings if (value := getattr(part, each.name)) is not None]
