"""Chooses one command to start with, from predictions of memory alone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tuner.core.config import Config, Drafter, Drafters, Runtime, Scenario
from tuner.core.errors import InputError
from tuner.core.machine import Gpu
from tuner.core.settings import DRAFT_MODEL, SETTINGS
from tuner.core.units import MIB, size
from tuner.export.shell import shell_command
from tuner.hardware.host import ram_room
from tuner.hardware.matching import bind_sensors
from tuner.llama.settings import can_set
from tuner.models.model import read_model
from tuner.predict.fitting import Fitting
from tuner.predict.ladder import Ladder
from tuner.predict.memory import Prediction
from tuner.run.machine import before_any_launch
from tuner.run.plan import Plan
from tuner.run.room import usual_context

_KV_TYPES = ("f16", "q8_0", "q4_0")
_SAFE_KV_TYPE = "q8_0"  # its loss of quality is small enough to use without measuring it
_DRAFT_TOKENS = 3
_MOST_DRAFTERS = 3
_SHORTEST_CONTEXT = 8192  # the least that a default context is cut to, to offload every layer
_WORTH_SAYING_BYTES = 128 * MIB


def first_words(plan: Plan, gpus: Sequence[Gpu]) -> list[str]:
    """Messages to show before any launch: a command that is predicted to fit, or why none does."""
    estimator = Estimator.of(plan, gpus)
    try:
        config, tokens = estimator.start()
    except InputError as error:
        return [str(error)]
    command = plan.template.command(config, estimator.scenario_at(tokens))
    start = f"A first guess, which should fit but has not been timed: {shell_command(command)}"
    return [start, *estimator.on_slots(config, tokens)]


@dataclass(frozen=True)
class Estimator:
    plan: Plan
    scenario: Scenario
    fitting: Fitting

    @classmethod
    def of(cls, plan: Plan, listed: Sequence[Gpu]) -> "Estimator":
        scenario, baseline = plan.scenario, plan.template.baseline
        if not scenario.context_tokens:
            model = read_model(Path(baseline.model))
            tokens = usual_context(model, scenario.contexts, has_gpu=bool(listed))
            if plan.template.sets_context:  # `-c 0` asks for all that the model was trained on
                tokens = (model.training_context_tokens or 0) // scenario.contexts or tokens
            scenario = replace(scenario, context_tokens=tokens)
        sensed, _ = bind_sensors(listed, {})  # the sensors reveal GPUs that share the RAM
        gpus = [b if b.is_unified else a for a, b in zip(listed, sensed, strict=True)]
        ladder = Ladder(before_any_launch(plan, gpus, scenario), plan.quant_paths)
        return cls(plan, scenario, Fitting(ladder, ram_room().free_bytes))

    @property
    def tokens(self) -> int:
        return self.scenario.context_tokens or 0

    @property
    def may_shorten(self) -> bool:
        return not (self.plan.wishes.ctx or self.plan.template.sets_context)

    def scenario_at(self, tokens: int) -> Scenario:
        return replace(self.scenario, context_tokens=tokens)

    def start(self) -> tuple[Config, int]:
        """Returns a config that is predicted to fit, with its GPU placement, and its context.

        The quant stays the user's, since only a tune measures another's quality. A draft head is
        added if everything still fits on the GPU. To offload every layer, the KV cache is first
        quantized, and then a context that the user did not ask for is shortened.
        """
        own = self.plan.template.baseline
        is_free = self.fitting.limits and self.plan.wishes.from_command is None
        heads = [each for each in self.drafters() if each and each[0].type != DRAFT_MODEL]
        configs = [
            replace(own, drafters=head) for head in heads[:1] if is_free and not own.drafters
        ]
        configs = [each for each in configs if self.has_its_head(each)] + [own]
        own_type = self.fitting.ladder.machine.setup.kv_types
        may_quantize = own_type == ("f16", "f16") and not self.plan.wishes.keep_quant
        if may_quantize and self.fitting.limits and _SAFE_KV_TYPE in self.kv_types():
            configs.append(replace(own, runtime=Runtime(kv_type=_SAFE_KV_TYPE)))
        fitting = (each for each in configs if self.fitting.fits(self.fitting.whole(each)))
        config, tokens = next(fitting, None), self.tokens
        if config is None and self.may_shorten and not self.fitting.ladder.has_experts:
            longest = self.fitting.longest_context(configs[-1], tokens)
            if longest >= _SHORTEST_CONTEXT:
                config, tokens = configs[-1], longest
        config = config or own
        if not self.at(tokens).fits(self.at(tokens).best(config)):
            most = min(tokens, self.plan.training_context_tokens or tokens)
            longest = self.fitting.longest_context(config, most, whole=False)
            if not (longest and self.may_shorten):
                raise self._too_large(config, longest)
            tokens = longest
        return self.placed(config, self.at(tokens).best(config)), tokens

    def on_slots(self, config: Config, tokens: int) -> list[str]:
        """Advises `-np 1` if the command has no `-np` and that would free much VRAM.

        Each slot that llama-server opens by default has its own recurrent state and sliding window.
        """
        ladder = self.at(tokens).ladder
        if self.scenario.slots or not config.placement:
            return []
        one = replace(ladder.machine, setup=replace(ladder.machine.setup, slots=1))
        now, then = (
            sum(each.predict_at(config, config.placement).vram_bytes)
            for each in (ladder, replace(ladder, machine=one))
        )
        text = (
            f"With no -np the server opens 4 slots. For one user, `-np 1` frees {size(now - then)}."
        )
        return [text] * (now - then >= _WORTH_SAYING_BYTES)

    def at(self, tokens: int) -> Fitting:
        return self.fitting if tokens == self.tokens else self.fitting.at_context(tokens)

    def placed(self, config: Config, predicted: Prediction) -> Config:
        machine = self.fitting.ladder.machine
        is_ours = machine.gpus and machine.may_place
        return replace(config, placement=predicted.placement) if is_ours else config

    def kv_types(self) -> list[str | None]:
        """The KV cache types to predict for. None stands for the command's own."""
        template, setting = self.plan.template, SETTINGS["kv_type"]
        others = _KV_TYPES if can_set(template, setting, len(self.fitting.limits)) else ()
        return [None, *(each for each in others if each != template.value_of(setting))]

    def drafters(self) -> list[Drafters]:
        """The drafters to predict for: no drafter, the user's, then a few heads and draft models.

        Other n-gram drafters are left out, since they take no memory.
        """
        own = self.plan.template.baseline
        if not self.plan.space.allows_no_drafter:
            return [own.drafters]
        offered = (Drafter(o.type, o.path, n_max=_DRAFT_TOKENS) for o in self.plan.offers)
        others = [d for d in offered if not d.is_ngram and d.source not in own.sources]
        others.sort(key=lambda drafter: drafter.type == DRAFT_MODEL)
        return list(dict.fromkeys([(), own.drafters, *((d,) for d in others[:_MOST_DRAFTERS])]))

    def has_its_head(self, config: Config) -> bool:
        needs_one = any(not (each.is_ngram or each.model) for each in config.drafters)
        is_the_users = config.model == self.plan.template.baseline.model
        lacks_one = needs_one and config.model in self.plan.space.headless
        return not lacks_one or (
            is_the_users and config.drafters == self.plan.template.baseline.drafters
        )

    def _too_large(self, config: Config, longest_tokens: int) -> InputError:
        fitting, predicted = self.fitting, self.fitting.best(config)
        name, missing = Path(config.model).name, fitting.missing_ram_bytes(predicted)
        room = f"{size(fitting.ram_bytes)} of RAM"
        if fitting.limits:
            room = f"{size(fitting.vram_bytes)} of VRAM" + f" and {room}" * bool(missing)
            over = [
                used - limit
                for used, limit in zip(predicted.vram_bytes, fitting.limits, strict=True)
            ]
            missing += max(*over, sum(predicted.vram_bytes) - fitting.vram_bytes, 0)
        others = (replace(config, model=path) for path in self.plan.quant_paths)
        ways = [Path(each.model).name for each in others if fitting.fits(fitting.best(each))]
        ways += [f"this file with --ctx {longest_tokens}"] * bool(longest_tokens)
        largest = fitting.ladder.machine.shapes[config.model].weight_bytes - missing
        if fitting.limits and not fitting.ladder.machine.may_place:
            ways.append("fewer layers on the GPU than your flags after `--` put there")
        elif not fitting.missing_ram_bytes(predicted):
            ways.append("a command with `--device none`, which uses no GPU")
        elif not ways:
            ways = [f"a file of up to {size(largest)}" if largest > 0 else "a smaller model"]
        return InputError(
            f"{name} is not predicted to fit with {self.tokens} tokens of context. It needs "
            f"{size(missing)} more than the {room} that may be used. "
            f"What would fit: {', or '.join(ways)}."
        )
