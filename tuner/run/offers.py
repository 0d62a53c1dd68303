"""Cuts a search space to what the build, the model files and the user's pinned flags allow.

What remains is called the offer. Pinned flags are those after `--`, which no trial may change.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from tuner.core.config import Drafter, DrafterOffer
from tuner.core.errors import InputError
from tuner.core.goal import Goal
from tuner.core.machine import Gpu
from tuner.core.profile import FoundDrafter, Quant, Skipped
from tuner.core.settings import DRAFT_MODEL, DRAFTERS, MTP, RUNTIME, SETTINGS, Cost
from tuner.core.wishes import StrPath, Wishes, path_text
from tuner.hardware.host import usable_cores
from tuner.llama import drafters
from tuner.llama.drafters import can_load, can_stack
from tuner.llama.flags import flags_of
from tuner.llama.locating import find_helper
from tuner.llama.options import having
from tuner.llama.settings import other_values, own_values, penalty_at_work
from tuner.llama.template import Template
from tuner.models.discovery import Neighbours
from tuner.search.space.choices import Space, make_space
from tuner.search.space.file import SpaceFile, load_space
from tuner.workload.loading import Workload

_UNLOADABLE = "this llama-server cannot load a file with such an MTP head; a newer one can"
_FADES = "the gain fades after a server's first few requests, which are all that a trial times"


@dataclass(frozen=True)
class Offer:
    space: Space
    drafters: tuple[DrafterOffer, ...]
    skipped: tuple[Skipped, ...]
    notes: tuple[str, ...]


def read_space(source: StrPath | None) -> SpaceFile:
    file = load_space(path_text(source))
    for kind, written in file.drafters.items():
        if kind not in DRAFTERS:
            raise InputError(
                f"The search space {source} names the drafter {kind!r}, which spectune cannot "
                f"search. Choose from {', '.join(DRAFTERS)}."
            )
        if foreign := written.values.keys() - DRAFTERS[kind].keys():
            raise InputError(
                f"The search space {source} sets `{min(foreign)}` for {kind}, which has no such "
                "setting. Remove it."
            )
    return file


def make_offer(
    wishes: Wishes,
    file: SpaceFile,
    template: Template,
    near: Neighbours,
    workload: Workload,
    gpus: Sequence[Gpu],
) -> Offer:
    skipped: list[Skipped] = []
    quants = _quants(wishes, file, template, near, skipped)
    found = _drafters(template, near, quants, skipped)
    offers = []
    if Goal(wishes.goal).counts_generation:
        offers = find_offers(template, list(file.drafters), found, skipped, file.named)
    else:
        skipped.append(Skipped("drafters", "a drafter cannot bring the first token sooner"))
    is_free = drafters.knows_dialect(template.build) and not having(
        template.pinned, drafters.CHOOSING
    )
    cores = usable_cores()
    wanted = {
        name: _around(cores) if values == "cores" else values for name, values in file.runtime
    }
    if wishes.keep_quant and "kv_type" not in file.named:
        wanted["kv_type"] = []
    # Whoever leaves `-t` as it is means `-tb` too, since that follows it.
    for setting in (each for each in RUNTIME if each.follows and each.name not in file.named):
        leader = SETTINGS[setting.follows or ""]
        if not wanted[leader.name] or having(template.pinned, flags_of(leader)):
            wanted[setting.name] = []
    runtime, unsearched = other_values(
        template,
        wanted,
        gpus=gpus,
        cores=cores,
        longest_tokens=workload.estimated_context_tokens,
    )
    space = replace(
        make_space(file, offers, allows_no_drafter=is_free),
        allows_stacks=file.stacks and is_free and can_stack(template.build),
        quants=tuple(quants),
        own_quant=near.quants[0],
        headless=frozenset(quant.path for quant in near.quants) - near.with_head,
        runtime=runtime,
        named=file.named,
        own_runtime=own_values(template, len(gpus), cores),
    )
    notes = []
    if (quants or any(SETTINGS[name].cost is Cost.QUALITY for name in runtime)) and not find_helper(
        template.build, "perplexity"
    ):
        notes.append(
            "llama-perplexity is neither beside llama-server nor on PATH, so other quants and "
            "cache types can be timed but not scored, and none will be recommended."
        )
    has_ngrams = any(k.is_ngram for k in space.kinds) or any(
        d.is_ngram for d in template.baseline.drafters
    )
    penalty = penalty_at_work(template, [request.body for request in workload.requests])
    if penalty and has_ngrams:
        notes.append(
            f"A repeat penalty ({penalty}) works against n-gram drafters, which guess that text "
            "repeats. They are measured with it; without it they may gain more."
        )
    # A setting that cannot be searched here is reported only if the user's own space file names it.
    unsearched = [each for each in unsearched if each.what.replace(" ", "_") in file.named]
    return Offer(space, tuple(offers), (*skipped, *unsearched), tuple(notes))


def _quants(
    wishes: Wishes, file: SpaceFile, template: Template, near: Neighbours, skipped: list[Skipped]
) -> list[Quant]:
    quants = []
    for quant in near.quants[1:]:
        has_head, is_stripped = quant.path in near.with_head, quant.path in near.stripped
        if wishes.keep_quant or not file.quants:
            why = "--keep-quant is given" if wishes.keep_quant else "this space searches no quants"
            skipped.append(Skipped(quant.path, why))
        elif not can_load(template.build, has_head=has_head, is_stripped=is_stripped):
            skipped.append(Skipped(quant.path, _UNLOADABLE))
        else:
            quants.append(quant)
    return quants


def _drafters(
    template: Template, near: Neighbours, quants: list[Quant], skipped: list[Skipped]
) -> list[FoundDrafter]:
    found = list(near.drafters)
    if FoundDrafter(MTP, None) not in found and any(q.path in near.with_head for q in quants):
        found.append(FoundDrafter(MTP, None))
    if can_load(template.build, has_head=True, is_stripped=False):
        return found
    skipped += [Skipped(path, _UNLOADABLE) for path in sorted(near.drafts_with_head)]
    return [drafter for drafter in found if drafter.path not in near.drafts_with_head]


def _around(cores: int) -> list[int]:
    return sorted(
        {cores // 2, cores * 5 // 8, cores * 3 // 4, cores, usable_cores(logical=True)} - {0}
    )


def find_offers(
    template: Template,
    kinds: Sequence[str],
    found: Sequence[FoundDrafter],
    skipped: list[Skipped],
    named: Collection[str] = (),
) -> list[DrafterOffer]:
    """The drafters that can be tried, of the types that the search space asks for.

    A type whose gain fades is tried only if it is pinned, or `named` in the user's own space file.
    """
    build, pinned, offers = template.build, template.pinned, []
    if not drafters.knows_dialect(build):
        why = "this llama-server spells them in an unknown way, so yours is kept as typed"
        skipped.append(Skipped("drafters", why))
        return []
    if having(pinned, drafters.CHOOSING):
        # The pinned drafter stays. Its settings are still searched, unless several are pinned.
        chosen = template.baseline.drafters
        if not having(pinned, ["--spec-type"]):  # `-md` alone may name a head
            types = {each.path: each.type for each in found if each.path}
            chosen = tuple(replace(d, type=types.get(d.model or "", d.type)) for d in chosen)
        kinds = named = [chosen[0].type] if len(chosen) == 1 and chosen[0].type in kinds else []
        if having(pinned, ["-md"]):
            found = [FoundDrafter(drafter.type, drafter.model) for drafter in chosen]
        skipped.append(Skipped("other drafters", "a flag after `--` chooses the drafter"))
    for kind in kinds:
        paths = [None] if Drafter(kind).is_ngram else [f.path for f in found if f.type == kind]
        if not drafters.supports(build, kind):
            skipped.append(Skipped(kind, "this llama-server's --help does not list it"))
        elif fault := drafters.known_fault(build, kind):
            skipped.append(Skipped(kind, fault))
        elif drafters.fades(kind) and kind not in named:
            skipped.append(Skipped(kind, _FADES))
        elif kind == DRAFT_MODEL and not paths:
            none = "no smaller model with a compatible vocabulary was found; see --models-dir"
            skipped.append(Skipped(kind, none))
        else:
            flags = drafters.settings_of(build, kind)
            fixed = {n: v for n, v in drafters.read_settings(pinned, kind).items() if n in flags}
            offers += [DrafterOffer(kind, path, frozenset(flags), fixed) for path in paths]
    return offers
