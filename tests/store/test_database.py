import sys
import traceback
from pathlib import Path
from types import SimpleNamespace

import optuna
import pytest

from tests.rigs.postgres import free_port
from tuner import InputError
from tuner.store.database import open_database
from tuner.store.studies import dashboard_url, default_file


def refusal(url):
    with pytest.raises(InputError) as caught, open_database(url, pytest.fail):
        pass
    return "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:sesame@127.0.0.1:{port}/db",
        "postgres://me:sesame%40sesame@127.0.0.1:{port}/db",
        "postgresql://me@127.0.0.1:{port}/db?password=sesame",
        "postgresql://127.0.0.1:{port}/db?password=open@sesame",
        "postgresql://me:open@sesame@127.0.0.1:{port}/db",
        "postgresql://me:open@sesame/sesame@127.0.0.1:{port}/db",
        "postgresql://me:sesame/db",
        "postgresql:/me:sesame@127.0.0.1:{port}/db",
        "postgresqll://me:sesame@127.0.0.1:{port}/db",
        "postgresql+nothing://me:sesame@127.0.0.1:{port}/db",
        "host=127.0.0.1 password=sesame",
        "sqlite://",
        "sqlite:///no/such/folder.db",
        "",
    ],
)
def test_a_url_that_cannot_be_opened_is_refused_without_its_password(url):
    text = refusal(url.format(port=free_port()))
    assert "--storage cannot be opened" in text
    assert "sesame" not in text


def test_a_missing_driver_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    assert "psycopg[binary]" in refusal(f"postgresql://127.0.0.1:{free_port()}/db")


def test_a_damaged_default_database_costs_a_note_and_is_left_alone():
    default_file().parent.mkdir()
    default_file().write_text("not a database, but long enough to be taken for one")
    with open_database(None, (notes := []).append) as database:
        assert database is None
    assert str(default_file()) in notes[0]
    assert default_file().read_text().startswith("not a database")


def test_the_dashboard_url_opens_a_study_in_any_folder(monkeypatch):
    monkeypatch.setenv("SPECTUNE_HOME", str(Path("it's 100%41 {a}?#").absolute()))
    assert dashboard_url(SimpleNamespace(study="kept")) is None
    with open_database(None, pytest.fail) as database:
        optuna.create_study(storage=database.storage, study_name="kept")
    assert optuna.get_all_study_names(dashboard_url(SimpleNamespace(study="kept"))) == ["kept"]
    assert dashboard_url(SimpleNamespace(study="imported")) is None
