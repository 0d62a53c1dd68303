"""Opens the database that keeps the studies, and keeps its password out of every message."""

import os
import random
import re
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import optuna
from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError, SQLAlchemyError

from tuner.core.errors import InputError
from tuner.store.home import private_folder
from tuner.store.studies import default_file, default_url

# In a shared study, a machine's claim on a trial lapses once it has been silent for the grace
# period.
HEARTBEAT_SECONDS, GRACE_SECONDS = 10, 60
_ATTEMPTS = 5
_POSTGRESQL_DEFAULTS = {"connect_timeout": "5", "tcp_user_timeout": "10000"}
_SECRET_KEY = re.compile("password|passwd|pwd|secret", re.IGNORECASE)
_EXAMPLES = "postgresql://user@host/database or sqlite:///study.db"
_FAULTS = (OSError, ImportError, RuntimeError, TypeError, ValueError, SQLAlchemyError)


@dataclass(frozen=True)
class Database:
    storage: optuna.storages.RDBStorage = field(repr=False)
    url: URL = field(repr=False)
    is_shared: bool

    @property
    def address(self) -> str:
        return _address(self.url)

    def cause(self, error: BaseException) -> str:
        return _cause(error, self.url)


@contextmanager
def open_database(given: str | None, note: Callable[[str], None]) -> Iterator[Database | None]:
    """Opens the database of `--storage`, or else the state folder's. Optuna is quiet meanwhile.

    If the state folder's cannot be opened, this yields None. If that of `--storage` cannot, it
    raises InputError.
    """
    url = make_url(default_url()) if given is None else _parse(given)
    with ExitStack() as stack:
        stack.callback(optuna.logging.set_verbosity, optuna.logging.get_verbosity())
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        database, cause = None, None
        try:
            if given is None:
                private_folder()
            database = Database(_connect(url), url, is_shared=given is not None)
            stack.callback(database.storage.engine.dispose)
        except (*_FAULTS, optuna.exceptions.OptunaError) as error:
            cause = f"({_cause(error, url)}). {_advice(error, url)}"
            if given is None:
                note(f"The study cannot be kept in {default_file()} ({_cause(error, url)}).")
        # Raised out here, so that no traceback holds the driver's own words.
        if given is not None and cause:
            raise InputError(f"--storage cannot be opened at {_address(url)} {cause}")
        yield database


def _parse(text: str) -> URL:
    """A URL that cannot be parsed is never quoted: there is no telling where its password is."""
    try:
        url = make_url(re.sub("^postgres://", "postgresql://", text.strip()))
    except (ArgumentError, ValueError):
        url = None
    if url is None:
        raise InputError(f"--storage cannot be opened: it is not a URL such as {_EXAMPLES}.")
    if url.get_backend_name() != "sqlite":
        if text.count("@") > (url.username is not None) or re.search(r"\?.*=.*@", text):
            raise InputError(
                "--storage cannot be opened: its URL has a stray @. In a password, write it as %40."
            )
        return url
    if url.database in (None, "", ":memory:"):
        raise InputError(f"--storage cannot be opened: it names no file. Give {_EXAMPLES}.")
    return url.set(database=os.path.abspath(os.path.expanduser(url.database or "")))


def _connect(url: URL) -> optuna.storages.RDBStorage:
    """Machines that start together race to create the tables, and the losers try again."""
    if url.drivername in ("postgresql", "postgresql+psycopg"):
        url = url.update_query_dict(_POSTGRESQL_DEFAULTS | dict(url.query))
    options: dict[str, Any] = {"heartbeat_interval": HEARTBEAT_SECONDS}
    options |= {"grace_period": GRACE_SECONDS, "engine_kwargs": {"pool_pre_ping": True}}
    experimental = optuna.exceptions.ExperimentalWarning
    attempt = 1
    while True:
        try:
            with warnings.catch_warnings(action="ignore", category=experimental):
                return optuna.storages.RDBStorage(url.render_as_string(False), **options)
        except DBAPIError as error:
            if attempt == _ATTEMPTS or not re.search("already exists|deadlock", str(error.orig)):
                raise
        time.sleep(random.uniform(0, 0.2 * attempt))
        attempt += 1


def _address(url: URL) -> str:
    query = {key: value for key, value in url.query.items() if not _SECRET_KEY.search(key)}
    public = URL.create(url.drivername, url.username, None, url.host, url.port, url.database, query)
    return public.render_as_string()


def _cause(error: BaseException, url: URL) -> str:
    """The first line of the deepest error, which is the driver's."""
    while error.__cause__:
        error = error.__cause__
    text = str(error) or type(error).__name__
    secrets = [v for k, vs in url.normalized_query.items() if _SECRET_KEY.search(k) for v in vs]
    for secret in filter(None, [url.password, *secrets]):
        text = text.replace(secret, "***")
    return " ".join(text.partition("\n")[0].split()).rstrip(".")


def _advice(error: BaseException, url: URL) -> str:
    if isinstance(error, ImportError) and url.get_driver_name() == "psycopg":
        return "Install the driver: pip install 'psycopg[binary]'."
    if isinstance(error, ImportError):
        return "Install that driver."
    return "Correct the URL, or leave --storage out to tune alone."
