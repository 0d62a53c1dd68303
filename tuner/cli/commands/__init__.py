"""One subcommand a file, each with a `command` function. Heavy imports go inside it."""

import pkgutil


def command_names() -> list[str]:
    return sorted(module.name for module in pkgutil.iter_modules(__path__))
