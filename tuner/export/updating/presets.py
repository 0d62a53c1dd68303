"""Changes one section of a router's preset, line by line, as llama-server reads it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tuner.command.router import OFF, SECTION, SETTING, SHARED, read_sections
from tuner.core.errors import InputError
from tuner.export.preset import OF_THE_ROUTER, setting_of
from tuner.export.updating.changes import Update
from tuner.llama.flags import Group

# What a section must say to undo a setting of `[*]`.
_UNDOING = {"--spec-type": "none", "--n-cpu-moe": "0"}
# These variables are not named after their flags.
_VARIABLES = {
    **{"n-parallel": "parallel", "batch": "batch-size", "ubatch": "ubatch-size"},
    **{f"endpoint-{name}": name for name in ("metrics", "props", "slots")},
    **{"think": "reasoning-format", "think-budget": "reasoning-budget"},
}


@dataclass(frozen=True)
class Section:
    text: str
    name: str
    update: Update

    @property
    def settings(self) -> object:
        sections = read_sections(self.text, "the preset")
        return [sections.get(title) for title in (SHARED, self.name)]

    @property
    def flags(self) -> list[Group]:
        groups = {g.name: g for title in (SHARED, self.name) for _, g in self._lines_of(title)}
        undone = {name for name, g in groups.items() if g.values == (_UNDOING.get(name),)}
        return [g for name, g in groups.items() if name not in undone - self.update.new.keys()]

    def edited(self) -> str:
        lines, origin = self.text.splitlines(keepends=True), self.update.after.route.origin
        own = {group.name: number for number, group in self._lines_of(self.name)}
        shared = {group.name: number for number, group in self._lines_of(SHARED)}
        added = []
        for name, wanted in self.update.changes(self.flags).items():
            if name in OF_THE_ROUTER or (origin and name in origin.router_flags):
                continue
            # Remove earlier lines that set the same flag.
            for number, group in self._lines_of(self.name):
                if group.name == name and number != own[name]:
                    lines[number] = ""
            setting = setting_of(wanted) if wanted else None
            if not wanted and name in shared:
                setting = self._undoing(name, lines[shared[name]])
            if name in own and setting and (wanted and wanted[0].values):
                value = re.compile(r"(=[ \t]*)[^#;\r\n]*?(?=[ \t]*(?:[#;\r\n]|\Z))")
                match = value.search(line := lines[own[name]])
                lines[own[name]] = (
                    line[: match.end(1)] + setting[1] + line[match.end() :] if match else line
                )
                continue
            if name in own:
                lines[own[name]] = ""
            added += [" = ".join(setting)] if setting else []
        self._refuse_the_routers_flags()
        return self._with_lines(lines, added)

    def _undoing(self, name: str, line: str) -> tuple[str, str] | None:
        key, _, value = map(str.strip, re.split("[#;]", line)[0].partition("="))
        if name in _UNDOING:
            return key, _UNDOING[name]
        if name.startswith("--spec-"):  # a setting of a drafter that is no longer used
            return None
        if not any(group.values for group in self.update.old.get(name, [])):
            return key, "true" if value.lower() in OFF else "false"
        raise InputError(
            f"The answer drops `{key}`, which [*] sets for every model. Move it into the "
            "sections that need it, and add --force."
        )

    def _refuse_the_routers_flags(self) -> None:
        origin, old, new = self.update.after.route.origin, self.update.old, self.update.new
        for name in origin.router_flags if origin else ():
            if [g.values for g in old.get(name, [])] != [g.values for g in new.get(name, [])]:
                raise InputError(
                    f"The answer changes {name}, which the router's own command sets for every "
                    "model. Move that flag into the preset, and tune again."
                )

    def _with_lines(self, lines: list[str], added: list[str]) -> str:
        """Join the file's lines, with `added` after the section's last setting.

        That puts them before any comment that belongs to the next section.
        """
        if not added:
            return "".join(lines)
        newline = "\r\n" if "\r\n" in self.text else "\n"
        numbers = [n for n, title, _ in self._parsed() if title == self.name]
        if not numbers:  # a model from `--models-dir` may have no section yet
            numbers, added = [len(lines) - 1], ["", f"[{self.name}]", *added]
        head, tail = "".join(lines[: numbers[-1] + 1]), "".join(lines[numbers[-1] + 1 :])
        if not head.endswith("\n"):
            return newline.join([head, *added])
        return head + "".join(line + newline for line in added) + tail

    def _parsed(self) -> Iterator[tuple[int, str, re.Match[str] | None]]:
        title = "default"
        for number, line in enumerate(self.text.splitlines()):
            section, setting = (
                each.fullmatch(line.lstrip("\ufeff").strip()) for each in (SECTION, SETTING)
            )
            title = section[1].strip() if section else title
            if section or setting:
                yield number, title, setting

    def _lines_of(self, name: str) -> Iterator[tuple[int, Group]]:
        """Yield the line number and the flag for each setting of the section `name`.

        A setting that is in neither the old nor the new command is taken for the router's, and
        skipped.
        """
        known = self.update.old | self.update.new
        for number, title, setting in self._parsed():
            if title != name or not setting:
                continue
            key, value = setting[1], setting[2].strip()
            if key.isupper():
                key = key.removeprefix("LLAMA_ARG_").lower().replace("_", "-")
            key = _VARIABLES.get(key, key)
            opposite = key.removeprefix("no-") if key.startswith("no-") else f"no-{key}"
            for group in (Group((f"--{key}", value)), Group((f"-{key}", value))):
                if any(each.values for each in known.get(group.name, [])):
                    yield number, group
            switch = opposite if value.lower() in OFF else key
            for group in (Group((f"--{switch}",)), Group((f"-{switch}",))):
                if any(not each.values for each in known.get(group.name, [])):
                    yield number, group


def preset_entries(text: str, path: Path, update: Update) -> dict[str, Section]:
    origin = update.after.route.origin
    titles = [
        *read_sections(text, str(path)),
        *([origin.name] if origin and origin.path == str(path) else []),
    ]
    return {title: Section(text, title, update) for title in titles if title != SHARED}
