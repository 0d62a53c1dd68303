"""The first stage of a tune: reads the input, probes the build, and finds what can be tried."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from tuner.command.baseline import read_command
from tuner.command.reading import stated_scenario
from tuner.core.config import DrafterOffer, Learned, Scenario
from tuner.core.errors import InputError
from tuner.core.goal import Goal
from tuner.core.machine import Gpu
from tuner.core.profile import FoundDrafter, Overview, Quant, Skipped
from tuner.core.units import count, parse_budget, parse_size
from tuner.core.wishes import Wishes, path_text
from tuner.llama.devices import list_gpus
from tuner.llama.options import having, last_value
from tuner.llama.settings import slow_kv_cache
from tuner.llama.template import Template
from tuner.models.discovery import find_neighbours
from tuner.models.model import Model, open_model
from tuner.run.naming import default_name
from tuner.run.offers import make_offer, read_space
from tuner.run.room import check_depth, least_context, usual_context
from tuner.search.entries import Sequel
from tuner.search.space.choices import Space
from tuner.store.profiles import check_name
from tuner.workload.loading import Workload, load_workload
from tuner.workload.reader import Abilities, has_infill_tokens

# A wave is `--concurrency` requests sent at once. This many are enough for all that a search looks
# at (24 waves), and for the longest final race against the baseline.
_MOST_WAVES = 72
_MAX_SEED = 2**31 - 1
_STRETCHING = ("--rope-scaling", "--rope-scale", "--rope-freq-scale", "--override-kv")


@dataclass(frozen=True)
class Plan:
    wishes: Wishes
    name: str
    budget_seconds: float | None
    template: Template
    scenario: Scenario
    usual_context_tokens: int  # the default context to aim for; 0 unless spectune chooses it
    training_context_tokens: int | None
    gpus: tuple[Gpu, ...]
    reserve_bytes: int | None  # None where the user stated none
    max_vram_bytes: int | None
    workload: Workload
    space: Space
    search_launches: int  # the most that the search may make under an automatic budget
    offers: tuple[DrafterOffer, ...]
    quants: tuple[Quant, ...]
    skipped: tuple[Skipped, ...]
    notes: tuple[str, ...]
    # In a retune, the speed estimates that the previous run fitted.
    learned: Learned | None = None
    # Results taken over from a run that ended unconfirmed, or that chose the context.
    sequel: Sequel | None = None

    @property
    def goal(self) -> Goal:
        return Goal(self.wishes.goal)

    @property
    def context_is_ours(self) -> bool:
        return bool(self.usual_context_tokens)

    @property
    def quant_paths(self) -> list[str]:
        """The paths of the quants that may be tried, with the user's own first."""
        return [self.template.baseline.model, *(quant.path for quant in self.space.quants)]

    @property
    def overview(self) -> Overview:
        return Overview(
            name=self.name,
            workload=self.workload.summary,
            scenario=self.scenario,
            gpus=list(self.gpus),
            baseline=self.template.command(self.template.baseline, self.scenario),
            quants=list(self.quants),
            drafters=[FoundDrafter(offer.type, offer.path) for offer in self.offers],
            skipped=list(self.skipped),
            notes=list(self.notes),
        )


def make_plan(
    wishes: Wishes, workload: Workload | None = None, say: Callable[[str], None] | None = None
) -> Plan:
    """Plans a run without loading a model. Raises InputError for anything that would spoil it.

    `workload` is used in place of the one that `wishes` names. A model that is not on disk is
    downloaded only if `say` is given.
    """
    _check_arguments(wishes)
    if Goal.named(wishes.goal) is Goal.GENERATION and wishes.reply_tokens == 1:
        raise InputError("A reply of one token has no generation to time. Raise --reply-tokens.")
    reserve_bytes = parse_size("--vram-reserve", wishes.vram_reserve)
    max_vram_bytes = parse_size("--max-vram", wishes.max_vram)
    space_file = read_space(wishes.space)
    budget_seconds = parse_budget(wishes.budget) or parse_budget(space_file.budget)
    template, notes = read_command(wishes, say)
    model = _open_target(template, notes)
    _check_lengths(wishes, template, model)
    stated_tokens = wishes.context_tokens or stated_scenario(template, None).context_tokens
    workload = workload or load_workload(
        path_text(wishes.workload),
        seed=wishes.seed,
        limit=_MOST_WAVES * wishes.concurrency,
        has_chat_template=model.has_chat_template or template.sets_chat_template,
        abilities=Abilities(
            template.has_projector,
            has_infill_tokens(model.header.metadata, model.header.tokens),
            stated_tokens or model.training_context_tokens,
            has_stated_context=bool(stated_tokens or template.sets_context),
        ),
        route=replace(template.route, names=_own_names(template, wishes)),
        may_mix_models=wishes.saved is not None,  # a retune accepts what its tune did
        reply_tokens=wishes.reply_tokens,
        thinks=model.thinks and not template.forbids_thinking,
    )
    names = list(dict.fromkeys([*template.route.names, *workload.models]))
    template = replace(template, route=replace(template.route, names=names))
    if template.route.filters:
        notes.append(
            "llama-swap's filters are applied to the requests, as they are when it serves."
        )

    named = [Path(drafter.model) for drafter in template.baseline.drafters if drafter.model]
    for path in named:
        open_model(path, "draft model")
    neighbours = find_neighbours(
        model,
        named[0] if named else None,
        wishes.models_dirs,
        has_own_template=template.sets_chat_template,
    )
    gpus = list_gpus(template, reserve_bytes, budget_seconds)
    offer = make_offer(wishes, space_file, template, neighbours, workload, gpus)
    skipped = [*workload.skipped, *neighbours.skipped, *offer.skipped]
    if gpus and template.why_placement_is_fixed:
        skipped.append(Skipped("GPU placement", template.why_placement_is_fixed))
    if not gpus and max_vram_bytes is not None:
        notes.append("This llama-server uses no GPU, so --max-vram has no effect.")
    if wishes.wants_the_longest_context:
        notes.append("--ctx max starts with this short context, and then looks for the longest.")
    notes += filter(None, [slow_kv_cache(template, gpus)])

    scenario, usual_tokens = _scenario(wishes, template, model, workload, has_gpu=bool(gpus))
    _check_concurrency(scenario, workload, notes)
    if template.has_projector and not any(request.media for request in workload.requests):
        notes.append(
            "The projector's memory counts, but the workload has no image, so none is timed. "
            "One small image checks that the answer can still read them."
        )
    name = wishes.name
    if name is None:
        name = default_name(
            wishes, template, scenario, workload, notes, context_is_ours=bool(usual_tokens)
        )
    return Plan(
        wishes=wishes,
        name=check_name(name),
        budget_seconds=budget_seconds,
        template=template,
        scenario=scenario,
        usual_context_tokens=usual_tokens,
        training_context_tokens=model.training_context_tokens,
        gpus=gpus,
        reserve_bytes=reserve_bytes,
        max_vram_bytes=max_vram_bytes,
        workload=workload,
        space=offer.space,
        search_launches=space_file.launches,
        offers=offer.drafters,
        quants=tuple(neighbours.quants),
        skipped=tuple(skipped),
        notes=(*notes, *workload.notes, *offer.notes),
    )


def _own_names(template: Template, wishes: Wishes) -> list[str]:
    """Every name by which a client may ask for the model."""
    aliases = ",".join(option.values[0] for option in having(template.given, ["-a"]))
    path = Path(template.baseline.model)
    given = path_text(wishes.model), last_value(template.typed, ["-hf"])
    names = [*template.route.names, *aliases.split(","), str(path), path.name, path.stem, *given]
    return [name.strip() for name in names if name]


def _check_arguments(wishes: Wishes) -> None:
    numbers = {"--concurrency": wishes.concurrency, "--reply-tokens": wishes.reply_tokens}
    for flag, value in numbers.items():
        if value is not None and value < 1:
            raise InputError(f"{flag} is {value}. Give a whole number of 1 or more.")
    if not 0 <= wishes.max_kld < math.inf:
        raise InputError(
            f"--max-kld is {wishes.max_kld}. Give a number of 0 or more, such as 0.08."
        )
    if isinstance(wishes.models_dirs, str):
        raise InputError('`models_dirs` is a string. Give a list of folders, such as ["models"].')
    if isinstance(wishes.pinned, str):
        raise InputError('`pinned` is a string. Give a list of words, such as ["-t", "2"].')
    if not 0 <= wishes.seed <= _MAX_SEED:
        raise InputError(f"--seed is {wishes.seed}. Give a whole number from 0 to {_MAX_SEED}.")


def _check_lengths(wishes: Wishes, template: Template, model: Model) -> None:
    trained, context = model.training_context_tokens, wishes.context_tokens
    if wishes.wants_the_longest_context and not trained:
        raise InputError(
            "This model does not say how long its context may be. Give --ctx a number."
        )
    if trained and not having(template.given, _STRETCHING):
        for flag, tokens in {"--ctx": context, "--depth": wishes.depth_tokens}.items():
            if tokens and tokens > trained:
                raise InputError(
                    f"{flag} is {tokens} tokens, but this model's context holds {trained} at most. "
                    "Give a smaller one."
                )
    check_depth(wishes.depth_tokens, context or stated_scenario(template, None).context_tokens)


def _check_concurrency(scenario: Scenario, workload: Workload, notes: list[str]) -> None:
    at_once = scenario.concurrency
    if len(workload.requests) < at_once:
        raise InputError(
            f"--concurrency is {at_once}, but the workload has only "
            f"{count(len(workload.requests), 'distinct request')}. Add more, or lower it."
        )
    if scenario.slots and scenario.slots < at_once:
        notes.append(
            f"{at_once} requests are sent at once to {count(scenario.slots, 'slot')}, "
            "so their times include waiting in the queue."
        )


def _open_target(template: Template, notes: list[str]) -> Model:
    model = open_model(Path(template.baseline.model))
    if model.other_kind:
        raise InputError(
            f"{model.path} is {model.other_kind}, which cannot be tuned by itself. "
            "Give the main file of a model that writes text."
        )
    notes += (
        f"{cut} is shorter than its header says, and may not load." for cut in model.cut_files
    )
    return model


def _scenario(
    wishes: Wishes, template: Template, model: Model, workload: Workload, *, has_gpu: bool
) -> tuple[Scenario, int]:
    """Returns the settings that every launch shares, and the default context to aim for.

    The default is 0 unless spectune chooses the context. With `--from`, a context or a number of
    slots that the user did not state is left to the server.
    """
    is_default = wishes.from_command is None
    scenario = stated_scenario(template, default_slots=wishes.concurrency if is_default else None)
    scenario = replace(scenario, concurrency=wishes.concurrency, seed=wishes.seed)
    trained, depth = model.training_context_tokens, wishes.depth_tokens
    scenario = replace(scenario, depth_tokens=depth)
    needed = workload.estimated_context_tokens + depth
    if wishes.wants_the_longest_context:  # the search for the longest context starts here
        return replace(scenario, context_tokens=least_context(needed, trained)), 0
    if wishes.context_tokens:
        return replace(scenario, context_tokens=wishes.context_tokens), 0
    if not is_default or template.sets_context:
        return scenario, 0
    usual = usual_context(model, scenario.contexts, has_gpu=has_gpu)
    return replace(scenario, context_tokens=max(usual, least_context(needed, trained))), usual
