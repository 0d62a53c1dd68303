"""Runs `spectune compare`, which times several llama-server commands against each other.

Each command is planned and checked on its server as for a tune. They are then launched in turn on
the same requests, which is called the contest.
"""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import PurePath

from tuner.bench.hooks import hooks
from tuner.bench.live import LiveBench
from tuner.bench.steady import SteadyBench
from tuner.core.command import Command
from tuner.core.config import Config
from tuner.core.errors import DeviceBusy, InputError, MeasurementError, SpectuneError
from tuner.core.events import Noted, OnEvent, Say
from tuner.core.measurement import Measurement
from tuner.core.units import parse_budget
from tuner.core.wishes import StrPath, Wishes
from tuner.core.wording import listed
from tuner.export.harmless import harmless_command, harmless_flags
from tuner.export.sharing import safe_reason
from tuner.hardware.lock import claim_devices
from tuner.llama.flags import split_argv
from tuner.llama.options import SERVING
from tuner.run.plan import Plan, make_plan
from tuner.run.session import open_servers
from tuner.run.survey import Survey, take_survey
from tuner.search.budget import MIN_PAIRS, Budget
from tuner.search.contest import Benches, Contest
from tuner.search.decide.comparison import Comparison, Entrant
from tuner.search.decide.standings import Standings
from tuner.search.history import Brief
from tuner.search.runner import Runner
from tuner.search.space.choices import Space

MOST_COMMANDS = 16


@dataclass(frozen=True)
class _Side:
    number: int  # from 1
    plan: Plan
    survey: Survey

    @property
    def config(self) -> Config:
        """A placeholder config that identifies this command in the contest and in the events."""
        name = f"command {self.number}"
        return Config(name, self.plan.template.baseline.drafters, quant=name)

    @property
    def command(self) -> Command:
        return self.plan.template.command(self.plan.template.baseline, self.survey.scenario)


def compare_all(
    shared: Wishes,
    commands: Sequence[str],
    servers: Sequence[StrPath],
    on_event: OnEvent,
    started: float,
) -> Comparison:
    """Times the commands, leaving out any that cannot be read or started, unless all fail."""
    said: set[str] = set()

    def note(text: str) -> None:
        if text not in said:
            said.add(text)
            on_event(Noted(text))

    wishes, budget = _each(shared, commands, servers), Budget(parse_budget(shared.budget), started)
    errors: dict[int, SpectuneError] = {}
    plans = _plans(wishes, errors, note)
    gpus = list({gpu.name: gpu for plan in plans.values() for gpu in plan.gpus}.values())
    with claim_devices("compare", gpus, note), hooks(shared.before, shared.after, note):
        sides = _surveys(plans, budget, errors, note)
        contest = _hold(sides, budget, on_event)
    raced = [side for side in sides if side.config in contest.launches]
    if not raced:
        launch = next(iter(contest.failures.values()))
        raise MeasurementError(f"No command works. The first error was: {launch.reason}")
    if contest.rounds < MIN_PAIRS:
        raise MeasurementError(
            "The budget ran out before each command had run twice. Give a longer --budget, "
            "or leave it out."
        )
    standings = contest.standings
    entrants = {number: _unread(plans.get(number), e) for number, e in errors.items()}
    entrants |= {side.number: _entrant(side, sides, contest, standings) for side in sides}
    first, fastest = raced[0], [s.number - 1 for s in raced if s.config == standings.fastest]
    timed = {sample.request for each in contest.launches[first.config] for sample in each.samples}
    fingerprint = first.survey.fingerprint
    return Comparison(
        commands=[entrants[number] for number in sorted(entrants)],
        fastest=fastest[0] if fastest else None,
        verdict=_verdict(raced, standings),
        warnings=list(_warnings(raced)),
        goal=first.plan.goal,
        model=PurePath(first.plan.template.baseline.model).name,
        machine="; ".join([*fingerprint.gpus, fingerprint.host]),
        workload=PurePath(first.plan.workload.source).name,
        depth_tokens=min(side.survey.scenario.depth_tokens for side in raced),
        rounds=contest.rounds,
        requests=len(timed),
        elapsed_seconds=time.monotonic() - started,
    )


def _each(shared: Wishes, commands: Sequence[str], servers: Sequence[StrPath]) -> list[Wishes]:
    """Pairs the commands with the builds, and returns one `Wishes` for each pair.

    A single command or build is paired with all of the others; otherwise they pair by position.
    """
    if isinstance(commands, str) or isinstance(servers, str):
        raise InputError("`from_commands` or `servers` is a string. Give a list.")
    if shared.wants_the_longest_context:
        raise InputError("`compare` times commands as they are. Give --ctx a number, or none.")
    number = max(len(commands), len(servers), 1)
    if {len(commands), len(servers)} - {0, 1, number}:
        raise InputError(
            f"There are {len(commands)} commands and {len(servers)} builds. Give one --server for "
            "all commands, one for each, or one --from for all builds."
        )
    if number > MOST_COMMANDS:
        raise InputError(f"`compare` races {MOST_COMMANDS} commands at most. Give fewer.")
    return [
        replace(
            shared,
            from_command=commands[place % len(commands)] if commands else None,
            server=servers[place % len(servers)] if servers else None,
            name="compare",
            keep_quant=True,
        )
        for place in range(number)
    ]


def _plans(wishes: Sequence[Wishes], errors: dict[int, SpectuneError], say: Say) -> dict[int, Plan]:
    """Plans each command, and adds to `errors` those that cannot be read.

    All plans get the same requests. Built-in ones are sized for the shortest context.
    """
    plans: dict[int, Plan] = {}
    for number, each in enumerate(wishes, 1):
        try:
            read = (p.workload for p in plans.values() if not p.workload.is_built_in)
            plans[number] = make_plan(each, next(read, None), say)
        except InputError as error:
            errors[number] = error
    if not plans:
        raise errors[1]
    for text in (text for plan in plans.values() for text in plan.notes):
        say(text)
    shortest = min((p.workload for p in plans.values()), key=lambda w: w.estimated_context_tokens)
    return {number: replace(plan, workload=shortest) for number, plan in plans.items()}


def _surveys(
    plans: Mapping[int, Plan], budget: Budget, errors: dict[int, SpectuneError], say: Say
) -> list[_Side]:
    sides = []
    for number, plan in plans.items():
        try:
            sides.append(_Side(number, plan, take_survey(plan, budget.deadline, say)))
        except DeviceBusy:
            raise
        except (InputError, MeasurementError) as error:
            errors[number] = error
    if not sides:
        raise errors[min(plans)]
    for number, failure in sorted(errors.items()):
        say(f"Command {number} is left out: {failure}")
    return sides


def _hold(sides: Sequence[_Side], budget: Budget, on_event: OnEvent) -> Contest:
    """Runs the contest, on the requests and at the depth that every command has room for."""
    first, filler = sides[0], min(side.survey.scenario.filler_tokens for side in sides)
    requests = [r for r in first.survey.requests if all(r in s.survey.requests for s in sides)]
    width = first.survey.scenario.concurrency
    if len(requests) < width:
        raise InputError("No request fits the context of every command. Give --ctx for them all.")
    with ExitStack() as stack:
        benches = {}
        for side in sides:
            scenario = replace(side.survey.scenario, filler_tokens=filler)
            own = stack.enter_context(
                open_servers(side.plan, replace(side.survey, scenario=scenario))
            )
            benches[side.config] = LiveBench(own), side.plan.template.baseline
        brief = Brief(first.config, requests, budget, Space((), False), width, goal=first.plan.goal)
        since = first.survey.usual_load_since
        bench = SteadyBench(Benches(benches), lambda text: on_event(Noted(text)), since=since)
        return Contest.hold(Runner(brief, bench, on_event=on_event), list(benches))


def _unread(plan: Plan | None, error: SpectuneError) -> Entrant:
    """The entry for a command that failed before the contest.

    The error's own text can quote a key or a prompt, so it follows a neutral first sentence, which
    is all that a table shows.
    """
    what = "It did not start, or cannot take the workload" if plan else "It could not be read"
    return Entrant(plan.overview.baseline.argv if plan else [], {}, error=f"{what}. {error}")


def _entrant(
    side: _Side, sides: Sequence[_Side], contest: Contest, standings: Standings
) -> Entrant:
    scenario, traits = side.survey.scenario, [_traits(each, sides) for each in sides]
    entrant = Entrant(
        argv=side.command.argv,
        env=side.command.env,
        build=_build_name(side, sides),
        differences=tuple(
            shown
            for own, shown in _traits(side, sides).items()
            if not all(own in each for each in traits)
        ),
        context_tokens=scenario.context_tokens,
        slots=scenario.slots,
    )
    if failure := contest.failures.get(side.config):
        what = "It failed" if failure.samples or failure.gpus else "It did not start"
        return replace(entrant, error=f"{what}: {safe_reason(failure.outcome, failure.reason)}")
    launches, speed = contest.launches[side.config], standings.speed(side.config)
    return replace(
        entrant,
        speedup=standings.speedup(side.config),
        speed=speed,
        first_token_seconds=speed.first_token_seconds,
        vram_bytes=max(map(_vram_bytes, launches)) or None,
        ram_bytes=max(launch.peak_ram_bytes or 0 for launch in launches) or None,
    )


def _vram_bytes(launch: Measurement) -> int:
    return sum(use.peak_bytes for use in launch.gpus)


def _build_name(side: _Side, sides: Sequence[_Side]) -> str:
    """The build's label, with a variant number if different builds share that label.

    One version may have been built twice, as for CUDA and for Vulkan.
    """
    own, builds = side.survey.fingerprint.build, [each.survey.fingerprint.build for each in sides]
    alike = list(dict.fromkeys(each.digest for each in builds if each.label == own.label))
    return f"{own.label} (variant {alike.index(own.digest) + 1})" if alike[1:] else own.label


def _traits(side: _Side, sides: Sequence[_Side]) -> dict[object, str]:
    """Maps the command's build, variables and flags to descriptions that are safe to share."""
    command, build = side.command, side.survey.fingerprint.build
    traits: dict[object, str] = {build.digest: f"build {_build_name(side, sides)}"}
    shown = harmless_command(command).env
    for name, value in command.env.items():
        traits[name, value] = f"{name}={_short(value)}" if name in shown else "a private variable"
    groups, public = split_argv(command)[1], harmless_command(command)
    if wrapper := " ".join(map(_short, public.argv[: public.server_index])):
        traits[wrapper] = wrapper
    for group in (each for each in groups if each.name not in SERVING):
        is_harmless = harmless_flags([list(group.words)]) or not group.values
        values = map(_short, group.values) if is_harmless else ["(left out)"]
        traits[group.name, group.values] = " ".join([group.name, *values])
    return traits


def _short(word: str) -> str:
    return PurePath(word).name if PurePath(word).is_absolute() else word


def _verdict(raced: Sequence[_Side], standings: Standings) -> str:
    qualifier = raced[0].plan.goal.qualifier
    leaders = [str(side.number) for side in raced if side.config in standings.leaders]
    if len(raced) == 1:
        return "One command was timed, so this is a benchmark."
    if standings.fastest:
        return f"Command {leaders[0]} is the fastest{qualifier}."
    if len(leaders) < 2:
        return f"Command {leaders[0]} leads{qualifier}, but is not shown to beat every other."
    return f"A tie: none of commands {listed(leaders)} is shown to be faster{qualifier}."


def _warnings(raced: Sequence[_Side]) -> Iterator[str]:
    """Warns of differences that may make a command faster only because it does less."""
    setups = [side.survey.machine.setup for side in raced]
    scenarios = [side.survey.scenario for side in raced]
    files = [side.survey.fingerprint.models[0] for side in raced]
    quality = "so their quality may differ, which is not scored here"
    for what, values, meaning in (
        ("contexts", [s.context_tokens for s in scenarios], "and a shorter one frees memory"),
        ("numbers of slots", [s.slots for s in scenarios], "and fewer can free memory"),
        ("KV cache types", ["/".join(dict.fromkeys(s.kv_types)) for s in setups], quality),
    ):
        if len(set(values)) > 1:
            yield f"Their {what} differ ({listed(list(map(str, values)))}), {meaning}."
    if len({(file.size_bytes, file.header) for file in files}) > 1:
        names = listed([PurePath(file.path).name for file in files])
        yield f"Their model files differ ({names}), {quality}."
