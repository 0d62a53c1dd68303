"""Works out which drafters can be tried, given the build, the files and the pinned flags."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from tuner.core.config import DRAFT_MODEL, DrafterOffer
from tuner.core.profile import Skipped
from tuner.llama.drafters import CHOOSING, read_drafters, read_settings, settings_of, supports
from tuner.llama.options import having
from tuner.llama.template import Template


@dataclass
class Offers:
    allows_none: bool
    drafters: list[DrafterOffer] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)


def find_offers(template: Template, kinds: Sequence[str], draft_models: Sequence[str]) -> Offers:
    """`kinds` are the types that the search space asks for."""
    build, pinned = template.build, template.pinned
    offers = Offers(allows_none=not having(pinned, CHOOSING))
    if not offers.allows_none:
        # The pinned drafter stays. Its lengths are still searched, unless it is a stack.
        chosen = template.baseline.drafters
        kinds = [chosen[0].type] if len(chosen) == 1 and chosen[0].type in kinds else []
        if models := [drafter.model for drafter in read_drafters(pinned) if drafter.model]:
            draft_models = models
        offers.skipped.append(Skipped("other drafters", "a flag after `--` pins the drafter"))
    for kind in kinds:
        paths = draft_models if kind == DRAFT_MODEL else [None]
        if not supports(build, kind):
            offers.skipped.append(Skipped(kind, "this llama-server's --help does not list it"))
        elif not paths:
            why = "no smaller model with a compatible vocabulary lies beside the target"
            offers.skipped.append(Skipped(kind, why))
        else:
            flags = settings_of(build, kind)
            fixed = {
                setting: value
                for setting, value in read_settings(pinned, kind).items()
                if setting in flags
            }
            offers.drafters += [DrafterOffer(kind, path, frozenset(flags), fixed) for path in paths]
    return offers
