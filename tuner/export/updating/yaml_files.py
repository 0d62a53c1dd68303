"""Changes the command of one llama-swap model or Compose service.

A library that loads a file and dumps it again respells its quotes, indents and long lines. So the
parser only says where the command is written, and the file is read back to check the edit.
"""

import json
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from tuner.command.compose import Project
from tuner.command.llama_swap import read_models
from tuner.command.yaml_values import load, mapping
from tuner.core.errors import InputError
from tuner.export.llama_swap import quoter_for
from tuner.export.updating.changes import Update
from tuner.export.updating.words import Dialect, edit_text, groups_in, plan_edits, without_span
from tuner.llama.flags import Group, words_of


@dataclass(frozen=True)
class YamlEntry:
    text: str
    keys: tuple[str, str, str]  # the path to the command, such as ("models", NAME, "cmd")
    dialect: Dialect
    update: Update

    @property
    def settings(self) -> dict[str, Any]:
        return mapping(mapping(mapping(load(self.text)).get(self.keys[0])).get(self.keys[1]))

    @property
    def flags(self) -> list[Group]:
        return groups_in(
            self._words(self.settings.get(self.keys[2])), self.dialect, self.update.after
        )[1]

    def edited(self) -> str:
        settings, name = self.settings, self.keys[1]
        if re.search("LLAMA_ARG_|env.file", str(settings)):
            self.update.refuse_variables(self.flags)
        if self.keys[2] == "entrypoint" and settings.get("command"):
            raise InputError(
                f"The service {name} has flags in both `entrypoint` and `command`. Move them all "
                "to `command`, and add --force."
            )
        command = settings.get(self.keys[2]) or ""
        new = (
            self._edit_list(command)
            if isinstance(command, list)
            else edit_text(command, self.dialect, self.update)
        )
        if new == command:
            return self.text
        for text in self._attempts(command, new):
            with suppress(InputError):
                written = YamlEntry(text, self.keys, self.dialect, self.update).settings
                is_right = self._words(written.get(self.keys[2])) == self._words(new)
                if is_right and _rest(text, self.keys) == _rest(self.text, self.keys):
                    return text
        raise InputError(
            f"The command of {name} cannot be changed alone: an anchor shares it with another "
            "entry. Give each entry its own, and add --force."
        )

    def _words(self, command: Any) -> list[str]:
        if isinstance(command, list):
            return [self.dialect.expand(str(each)) for each in command]
        return self.dialect.split(command or "")

    def _list_edits(self, items: list[str]) -> tuple[dict[int, str | None], list[str]]:
        edits = plan_edits([[word] for word in self._words(items)], self.dialect, self.update)
        assert not isinstance(edits, int)
        replaced = {n: word and word.replace("$", "$$") for n, word in edits.replaced.items()}
        return replaced, [word.replace("$", "$$") for word in words_of(edits.added)]

    def _edit_list(self, items: list[str]) -> list[str]:
        replaced, added = self._list_edits(items)
        return [
            word for n, old in enumerate(items) if (word := replaced.get(n, old)) is not None
        ] + added

    def _attempts(self, old: Any, new: Any) -> Iterator[str]:
        """Yield versions of the file with the new command, for the caller to check.

        The first keeps the command's layout, where that is possible, and the next quotes it as one
        value.
        """
        text, quoted = self.text, _quoted(new)
        newline = "\r\n" if "\r\n" in text else "\n"
        entry = _child(_child(yaml.compose(text, yaml.BaseLoader), self.keys[0]), self.keys[1])
        if not isinstance(entry, yaml.MappingNode):
            return
        # The entry has no command, or one that `<<` merges in.
        if (node := _child(entry, self.keys[2])) is None:
            first = entry.value[0][0].start_mark
            gap = ", " if entry.flow_style else newline + " " * first.column
            yield f"{text[: first.index]}{self.keys[2]}: {quoted}{gap}{text[first.index :]}"
            return
        start, end = node.start_mark.index, node.end_mark.index
        if isinstance(node, yaml.SequenceNode) and node.value:
            yield self._in_the_list(node, old, newline)
            return
        if isinstance(node, yaml.ScalarNode) and node.style in (None, "", "|", ">"):
            body = text.find("\n", start) + 1 if node.style else start
            yield text[:body] + edit_text(text[body:end], self.dialect, self.update) + text[end:]
        yield text[:start] + quoted + text[start + len(text[start:end].rstrip()) :]

    def _in_the_list(self, node: yaml.SequenceNode, items: list[str], newline: str) -> str:
        (replaced, added), last, text = self._list_edits(items), node.value[-1], self.text
        end, gap = last.end_mark.index, ", "
        if not node.flow_style:
            end += len(re.split(r"\r?\n", text[end:], maxsplit=1)[0])
            mark = last.start_mark
            gap = newline + text[mark.index - mark.column : mark.index]
        text = text[:end] + "".join(gap + _quoted(word) for word in added) + text[end:]
        for index, word in sorted(replaced.items(), reverse=True):
            start, end = node.value[index].start_mark.index, node.value[index].end_mark.index
            if word is not None:
                text = text[:start] + _quoted(word) + text[end:]
            else:
                comma = re.match(r"[ \t]*,", text[end:]) if node.flow_style else None
                text = without_span(text, start, end + (comma.end() if comma else 0))
        return text


def _quoted(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def llama_swap_entries(text: str, path: Path, update: Update) -> dict[str, YamlEntry]:
    quote = quoter_for(update.after)
    return {
        name: YamlEntry(
            text, ("models", name, "cmd"), Dialect(m.expand, m.expand_once, quote), update
        )
        for name, m in read_models(text).items()
    }


def compose_entries(text: str, path: Path, update: Update) -> dict[str, YamlEntry]:
    project = Project.read(text, path)
    expand = project.interpolate
    dialect = Dialect(expand, expand, lambda w: shlex.join(w).replace("$", "$$"), has_program=False)
    return {
        name: YamlEntry(text, ("services", name, _key_of_the_flags(service)), dialect, update)
        for name, service in project.services.items()
    }


def _key_of_the_flags(service: dict[str, Any]) -> str:
    entry = service.get("entrypoint") or ""
    words = entry if isinstance(entry, list) else str(entry).split()
    return "entrypoint" if any(str(word).startswith("-") for word in words) else "command"


def _child(node: yaml.Node | None, key: str) -> yaml.Node | None:
    pairs = node.value if isinstance(node, yaml.MappingNode) else ()
    return next((value for name, value in pairs if name.value == key), None)


def _rest(text: str, keys: tuple[str, str, str]) -> object:
    """Everything that the file holds except the command at `keys`."""
    top = mapping(load(text))
    entries = {name: mapping(each) for name, each in mapping(top.pop(keys[0], None)).items()}
    entries.get(keys[1], {}).pop(keys[2], None)
    return top, entries
