"""Reads a pasted command or a launch script. Nothing here runs anything.

`posix`, `cmd` and `powershell` each turn their shell's text into the same plain statements, which
`script` follows as far as the one that starts the server.
"""
