"""Opens the Optuna study of a run."""

import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import optuna
from sqlalchemy import URL
from sqlalchemy.exc import SQLAlchemyError

from tuner.core.errors import InputError
from tuner.store.home import state_folder

_STORAGE_ERRORS = (
    OSError,
    ImportError,
    RuntimeError,
    SQLAlchemyError,
    optuna.exceptions.OptunaError,
)


@contextmanager
def open_study(name: str, url: str | None, note: Callable[[str], None]) -> Iterator[optuna.Study]:
    """A new study at `url`, or in the state folder. Optuna is kept quiet while it is open."""
    study_name = f"{name}-{uuid.uuid4().hex[:8]}"
    with ExitStack() as stack:
        stack.callback(optuna.logging.set_verbosity, optuna.logging.get_verbosity())
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        try:
            storage = optuna.storages.RDBStorage(url or _default_url())
            stack.callback(storage.engine.dispose)
            stack.callback(storage.remove_session)
            study = optuna.create_study(storage=storage, study_name=study_name)
        except _STORAGE_ERRORS as error:
            cause = str(error).partition("\n")[0]
            if url:
                raise InputError(
                    f"--storage cannot be opened: {cause}. Give a URL such as sqlite:///study.db."
                ) from error
            note(f"The study cannot be kept in {state_folder()} ({cause}), so it is not saved.")
            study = optuna.create_study(study_name=study_name)
        yield study


def _default_url() -> str:
    folder = state_folder()
    folder.mkdir(parents=True, exist_ok=True)
    return URL.create("sqlite", database=str(folder / "studies.db")).render_as_string()
