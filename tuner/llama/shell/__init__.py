"""Reads a pasted command or a launch script. Nothing here runs anything.

`posix`, `cmd` and `powershell` each turn their shell's text into the same plain statements, which
`script` follows as far as the one that starts the server.
"""

from tuner.llama.shell.pasted import read_command_file, split_command
from tuner.llama.typed import TypedCommand

__all__ = ["TypedCommand", "read_command_file", "split_command"]
