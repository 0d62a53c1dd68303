"""Runs a profile's server, passing on its log and counting the drafts that it keeps."""

import os
from collections.abc import Sequence

from rich.console import Console

from tuner.cli.console import say
from tuner.cli.outlet import FAILED, INTERRUPTED
from tuner.core.command import Command
from tuner.core.errors import InputError
from tuner.core.profile import Profile
from tuner.core.units import count
from tuner.export.picks import recommended_speed
from tuner.llama.container import in_the_foreground
from tuner.llama.engine import with_own_name
from tuner.llama.logs import Acceptance
from tuner.llama.process import run_child

# Fewer drafted tokens than this say little about how well the drafter suits the requests.
_ENOUGH_TOKENS = 2000
_POOR_FRACTION = 0.5


def environment_of(command: Command) -> dict[str, str]:
    if missing := [name for name in command.requires if not os.environ.get(name)]:
        raise InputError(
            f"The tuned command had a key, and {missing[0]} is not set. Set it, and run again."
        )
    return {k: v for k, v in os.environ.items() if k not in command.unset} | command.env


def serve(out: Console, err: Console, profile: Profile, extra: Sequence[str]) -> int:
    """Run the profile's server until it ends or spectune is interrupted; return an exit status.

    The server's log goes to `err`.
    """
    argv = [*in_the_foreground(profile.recommended.argv), *extra]
    argv, undo = with_own_name(argv)
    watch, env = _Watch(out, err, profile), environment_of(profile.recommended)
    try:
        with run_child(argv, env, on_line=watch.read, undo=undo) as child:
            child.process.wait()
    except OSError as error:
        raise InputError(
            f"Cannot run {argv[0]}: {error.strerror}. If llama-server has moved, run "
            f"`spectune retune {profile.name} --server PATH`."
        ) from error
    except KeyboardInterrupt:
        watch.sum_up()
        return INTERRUPTED
    watch.sum_up()
    if child.process.returncode:
        say(err, f"spectune: The server {child.describe_exit()}; its log is above.", "red")
    return FAILED if child.process.returncode else 0


class _Watch:
    def __init__(self, out: Console, err: Console, profile: Profile) -> None:
        self._out, self._err = out, err
        self._is_drafting = bool(profile.recommended.config.drafters)
        speed = recommended_speed(profile)
        self._tuned_share = speed.acceptance if speed else None
        self._seen = Acceptance()
        self._has_warned = False

    def read(self, line: str) -> None:
        say(self._err, line.expandtabs())
        if self._seen.read(line):
            say(self._err, f"Drafts kept so far: {self._figures()}.", "cyan")
            self._warn_if_poor()

    def sum_up(self) -> None:
        if self._seen.requests:
            say(self._out, f"Drafts kept in all: {self._figures()}.", "bold")
        elif self._is_drafting:
            say(self._out, "The server's log reported no drafts.")

    def _figures(self) -> str:
        seen = self._seen
        tuned = "" if self._tuned_share is None else f"; {self._tuned_share:.0%} when tuned"
        tokens = f"{seen.kept_tokens} of {count(seen.drafted_tokens, 'token')}"
        return f"{seen.share:.0%} ({tokens} in {count(seen.requests, 'request')}){tuned}"

    def _warn_if_poor(self) -> None:
        is_poor = (self._seen.share or 0) < _POOR_FRACTION * (self._tuned_share or 0)
        if is_poor and self._seen.drafted_tokens >= _ENOUGH_TOKENS and not self._has_warned:
            self._has_warned = True
            advice = "Capture these requests with `spectune record`, and tune on them."
            say(self._err, f"Far fewer drafts are kept than when tuned. {advice}", "yellow")
