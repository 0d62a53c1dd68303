"""One subcommand a file, each with a `command` function. Heavy imports go inside it."""
