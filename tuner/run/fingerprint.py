"""Records what a tune's result depends on, and describes how two such fingerprints differ.

A fingerprint covers the build, the hardware, the model files, the workload and the search space.
"""

import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from tuner.core.cache import remembered
from tuner.core.machine import Gpu
from tuner.core.provenance import BuildPrint, Fingerprint, ModelPrint, digest_of
from tuner.core.units import MIB
from tuner.core.wishes import path_text
from tuner.hardware.identity import describe_driver, describe_host
from tuner.hardware.load import other_servers
from tuner.llama.binaries import trace_build
from tuner.models.layouts import shard_names
from tuner.run.plan import Plan
from tuner.search.space.file import load_space

# Only a model file's two ends are hashed. The start holds the header, even with the largest
# vocabulary, and the end tells fine-tunes apart.
_START_BYTES, _END_BYTES = 32 * MIB, MIB


def take_fingerprint(plan: Plan, gpus: Sequence[Gpu] | None = None) -> Fingerprint:
    """This is quick, and loads no model. `gpus` replaces the plan's list with a newer one."""
    build, gpus = plan.template.build, plan.gpus if gpus is None else gpus
    trace = trace_build(build, plan.template.environment.for_trials(), has_gpu=bool(gpus))
    flags = sorted([name, flag.values, flag.is_removed] for name, flag in build.flags.items())
    script = next(iter(_contents(filter(None, [trace.script])).values()), None)
    driver_files = sorted(_contents(trace.driver_files).values())
    # Defaults are left out, so that a release which adds a setting does not change the digest.
    space = load_space(path_text(plan.wishes.space)).model_dump(mode="json", exclude_defaults=True)
    libraries = f" #{digest_of(driver_files)[:8]}" if driver_files else ""
    files = {"image": build.container.digest} if build.container else _contents(trace.files)
    return Fingerprint(
        build=BuildPrint(trace.version, digest_of(flags), files, script, trace.package_number),
        host=describe_host(),
        gpus=[f"{gpu.description}, {gpu.total_bytes / (1 << 30):.0f} GiB" for gpu in gpus],
        driver=describe_driver() + libraries if gpus else None,
        models=list(_models(plan)),
        drafter_types=sorted({offer.type for offer in plan.offers}),
        workload=plan.workload.digest,
        space=digest_of(space),
    )


def differences(old: Fingerprint, new: Fingerprint) -> list[str]:
    """A sentence for each change that could move the answer."""
    changes = []
    if old.build.digest != new.build.digest and old.build.label == new.build.label:
        changes.append(f"llama.cpp changed: it is still {new.build.label}, with other files.")
    elif old.build.digest != new.build.digest:
        changes.append(f"llama.cpp changed from {old.build.label} to {new.build.label}.")
    elif old.build.script != new.build.script:
        changes.append("The script that starts llama-server changed.")
    if added := [kind for kind in new.drafter_types if kind not in old.drafter_types]:
        changes.append(f"New kinds of drafter can be tried: {', '.join(added)}.")
    if old.host != new.host:
        changes.append(f"The machine changed from ({old.host}) to ({new.host}).")
    # A card that the user's own server fills may leave a second process no room to list it.
    if old.gpus != new.gpus and not (len(new.gpus) < len(old.gpus) and other_servers()):
        were, are = (" + ".join(each.gpus) or "none" for each in (old, new))
        changes.append(f"The GPUs changed from ({were}) to ({are}).")
    if old.driver and new.driver and old.driver != new.driver:
        changes.append(f"The GPU driver changed from {old.driver} to {new.driver}.")
    changes += _model_differences(old, new)
    if old.workload != new.workload:
        changes.append("The workload's requests changed.")
    if old.space != new.space:
        changes.append("The search space changed.")
    return changes


def _model_differences(old: Fingerprint, new: Fingerprint) -> Iterator[str]:
    before = {model.path: model for model in old.models}
    for model in new.models:
        if (was := before.pop(model.path, None)) is None:
            yield f"The model file {model.path} is new."
        elif (was.size_bytes, was.header) != (model.size_bytes, model.header):
            yield f"The model file {model.path} changed."
        elif was.modified_ns != model.modified_ns:
            yield f"The model file {model.path} was written again."
    yield from (f"The model file {path} is gone." for path in before if not os.path.exists(path))


def _contents(paths: Iterable[str]) -> dict[str, str]:
    contents = {}
    for path in sorted(paths):
        with suppress(OSError):  # a program may be allowed to run, and not to be read
            contents[os.path.basename(path)] = remembered(_digest, Path(path))
    return contents


def _models(plan: Plan) -> Iterator[ModelPrint]:
    """Fingerprints the command's GGUF files, projectors and adapters too, and those to be tried."""
    baseline = plan.template.baseline
    values = [value for option in plan.template.given for value in option.values]
    paths = [
        baseline.model,
        *(drafter.model for drafter in baseline.drafters),
        *(value for value in values if os.path.isabs(value) and value.lower().endswith(".gguf")),
        *(offer.path for offer in plan.offers),
        *(quant.path for quant in plan.quants if not plan.wishes.keep_quant),
    ]
    for path in dict.fromkeys(shard for first in paths if first for shard in _shards(first)):
        with suppress(OSError):
            stat = os.stat(path)
            yield ModelPrint(
                path, stat.st_size, stat.st_mtime_ns, remembered(_digest_of_ends, Path(path))
            )


def _shards(path: str) -> list[str]:
    folder, name = os.path.split(path)
    return [os.path.join(folder, shard) for shard in shard_names(name)]


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _digest_of_ends(path: Path) -> str:
    with path.open("rb") as file:
        start = file.read(_START_BYTES)
        file.seek(max(path.stat().st_size - _END_BYTES, file.tell()))
        return hashlib.sha256(start + file.read(_END_BYTES)).hexdigest()
