"""`spectune record`."""


def command(
    output: str = "recorded.jsonl", *, upstream: str = "http://127.0.0.1:8080", port: int = 8081
) -> int:
    """Save your editor's or agent's real requests as a workload, through a local proxy.

    Parameters
    ----------
    output
        The file to save them in. An earlier recording is added to.
    upstream
        The address of your llama-server.
    port
        The port to listen on, on loopback only; 0 picks a free one.
    """
    from pathlib import Path

    from tuner.cli.console import open_console, say
    from tuner.core.units import count
    from tuner.export.shell import own_words
    from tuner.recorder.proxy import record

    progress, path = open_console(stderr=True), Path(output).expanduser()
    saved = record(path, upstream, port, lambda text: say(progress, text))
    advice = f" Tune with: spectune MODEL --workload {own_words(str(path))}" if saved else ""
    say(open_console(), f"Saved {count(saved, 'request')}.{advice}")
    return 0
