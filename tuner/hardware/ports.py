"""Finds a free port, and who listens on one."""

import socket
from collections.abc import Iterable
from contextlib import suppress

import psutil

LOOPBACK = "127.0.0.1"


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        return int(probe.getsockname()[1])


def listens(processes: Iterable[psutil.Process], port: int) -> bool:
    """Whether one of them is seen to listen. Another user's sockets cannot be seen."""
    for process in processes:
        with suppress(psutil.Error, OSError):
            sockets = process.net_connections("tcp4")
            if any(s.status == psutil.CONN_LISTEN and s.laddr.port == port for s in sockets):
                return True
    return False


def is_shared(port: int) -> bool:
    """Whether several sockets listen on the port.

    Older builds allow that, and the system then spreads the requests between the servers.
    """
    with suppress(psutil.Error, OSError):  # macOS tells only root
        sockets = psutil.net_connections("tcp4")
        listening = [s for s in sockets if s.status == psutil.CONN_LISTEN]
        return sum(tuple(s.laddr) == (LOOPBACK, port) for s in listening) > 1
    return False
