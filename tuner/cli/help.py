"""The help pages.

The front page is read from the commands' source, since importing cyclopts and rich to print it
would take several times as long as all the rest. A subcommand's page comes from cyclopts.
"""

import ast
import importlib
import os
import re
import shutil
import textwrap
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from tuner.cli.catalog import FOLDER, command_names

if TYPE_CHECKING:
    from cyclopts.help import HelpEntry, HelpPanel
    from rich.console import Console

Row = tuple[str, str]
_WIDEST, _NARROWEST, _INDENT = 100, 40, 18
_PARAMETER = re.compile(r"^(\w+)\n((?: +.*\n?)+)", re.MULTILINE)
_USAGE = """\
Usage: spectune [MODEL] [OPTIONS] [-- LLAMA-SERVER FLAGS]
       spectune COMMAND [--help]
"""
_EXAMPLES = """\
Examples:
  spectune demo
  spectune model.gguf --workload code
  spectune --from 'llama-server -m model.gguf -c 8192' --workload my.jsonl
"""
_OWN_FLAGS = (("--version", "Print spectune's version."), ("--help, -h", "Print this page."))


def front_page() -> str:
    tune = _read("tune")
    commands = [(name, _summary(_read("commands", name))) for name in command_names()]
    return "\n".join(
        [
            _USAGE,
            textwrap.fill(_summary(tune), _width()) + "\n",
            _EXAMPLES,
            _section("Options", [*_options(tune), *_OWN_FLAGS]),
            _section("Commands", commands),
        ]
    )


class PlainPage:
    """A cyclopts help formatter, which lays out a subcommand's page like the front one."""

    def render_usage(self, console: "Console", options: Any, usage: object) -> None:
        console.out(f"Usage: {usage}")

    def render_description(self, console: "Console", options: Any, description: Any) -> None:
        console.print(description, width=_width())

    def __call__(self, console: "Console", options: Any, panel: "HelpPanel") -> None:
        if rows := [_row(entry) for entry in panel.entries]:
            console.out(_section(str(panel.title).replace("Parameters", "Options"), rows))


def _row(entry: "HelpEntry") -> Row:
    words = [entry.description.primary_renderable.plain if entry.description else ""]
    if entry.choices:
        words.append(f"One of: {', '.join(entry.choices)}.")
    if entry.default is not None:
        words.append(f"Default: {entry.default}.")
    return ", ".join(entry.display_labels), " ".join(words)


def _section(title: str, rows: Iterable[Row]) -> str:
    lines = [f"{title}:"]
    for name, text in rows:
        lines += textwrap.wrap(
            " ".join(text.split()),
            _width(),
            initial_indent=f"  {name}  ".ljust(_INDENT),
            subsequent_indent=" " * _INDENT,
            break_on_hyphens=False,
        ) or [f"  {name}"]
    return "\n".join(lines) + "\n"


def _width() -> int:
    return max(min(shutil.get_terminal_size().columns, _WIDEST), _NARROWEST)


def _read(*path: str) -> ast.Module:
    with open(os.path.join(FOLDER, *path) + ".py", "rb") as file:
        return ast.parse(file.read())


def _command(module: ast.Module) -> ast.FunctionDef:
    return next(n for n in module.body if isinstance(n, ast.FunctionDef) and n.name == "command")


def _summary(module: ast.Module) -> str:
    return (ast.get_docstring(_command(module)) or "").partition("\n\n")[0]


def _options(module: ast.Module) -> Iterator[Row]:
    command = _command(module)
    described = dict(_PARAMETER.findall(ast.get_docstring(command) or ""))
    aliases = {
        ast.unparse(node.targets[0]): ast.unparse(node.value)
        for node in _read("parameters").body
        if isinstance(node, ast.Assign)
    }
    for argument in command.args.posonlyargs:
        yield argument.arg.upper(), described[argument.arg]
    for argument, default in zip(command.args.kwonlyargs, command.args.kw_defaults, strict=True):
        if argument.arg in described and argument.annotation:
            hint = ast.unparse(argument.annotation)
            named = re.search(r"name='(--[\w-]+)'", aliases.get(hint, hint))
            text, value = described[argument.arg], _value(default, module)
            if value is not None and value is not False:
                text += f" Default: {value}."
            yield named[1] if named else f"--{argument.arg.replace('_', '-')}", text


def _value(default: ast.expr | None, module: ast.Module) -> object:
    """A literal, or a constant that the module imports."""
    if not isinstance(default, ast.Name):
        return default and ast.literal_eval(default)
    home = next(
        node.module or ""
        for node in module.body
        if isinstance(node, ast.ImportFrom) and any(a.name == default.id for a in node.names)
    )
    return getattr(importlib.import_module(home), default.id)
