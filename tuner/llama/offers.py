"""Works out which drafters can be tried, given the build, the files and the pinned flags."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from tuner.core.config import DRAFT_MODEL, Drafter, DrafterOffer
from tuner.core.profile import FoundDrafter, Skipped
from tuner.llama import drafters
from tuner.llama.options import having
from tuner.llama.template import Template


@dataclass
class Offers:
    allows_none: bool
    drafters: list[DrafterOffer] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)


def find_offers(template: Template, kinds: Sequence[str], found: Sequence[FoundDrafter]) -> Offers:
    """`kinds` are the types that the search space asks for."""
    build, pinned = template.build, template.pinned
    if not drafters.knows_dialect(build):
        why = "this llama-server spells them in an unknown way, so yours is kept as typed"
        return Offers(allows_none=False, skipped=[Skipped("drafters", why)])
    offers = Offers(allows_none=not having(pinned, drafters.CHOOSING))
    if not offers.allows_none:
        # The pinned drafter stays. Its lengths are still searched, unless it is a stack.
        chosen = template.baseline.drafters
        if not having(pinned, ["--spec-type"]):  # `-md` alone may name a head
            types = {each.path: each.type for each in found if each.path}
            chosen = tuple(replace(d, type=types.get(d.model or "", d.type)) for d in chosen)
        kinds = [chosen[0].type] if len(chosen) == 1 and chosen[0].type in kinds else []
        if having(pinned, ["-md"]):
            found = [FoundDrafter(drafter.type, drafter.model) for drafter in chosen]
        offers.skipped.append(Skipped("other drafters", "a flag after `--` pins the drafter"))
    for kind in kinds:
        paths = [None] if Drafter(kind).is_ngram else [f.path for f in found if f.type == kind]
        if not drafters.supports(build, kind):
            offers.skipped.append(Skipped(kind, "this llama-server's --help does not list it"))
        elif fault := drafters.known_fault(build, kind):
            offers.skipped.append(Skipped(kind, fault))
        elif kind == DRAFT_MODEL and not paths:
            none = "no smaller model with a compatible vocabulary was found; see --models-dir"
            offers.skipped.append(Skipped(kind, none))
        else:
            flags = drafters.settings_of(build, kind)
            fixed = {n: v for n, v in drafters.read_settings(pinned, kind).items() if n in flags}
            offers.drafters += [DrafterOffer(kind, path, frozenset(flags), fixed) for path in paths]
    return offers
