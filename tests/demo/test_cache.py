import pytest

from tuner.core.errors import FetchError
from tuner.demo.downloads import cached


def test_an_entry_is_filled_until_it_succeeds_and_then_never_again(tmp_path, monkeypatch):
    monkeypatch.setattr("platformdirs.user_cache_path", lambda *args, **options: tmp_path / "cache")
    attempts = []

    def fill(folder):
        attempts.append(folder)
        if len(attempts) == 1:
            raise ConnectionError("no route")

    with pytest.raises(FetchError, match=r"(?s)no route.*Check the network"):
        cached("thing", fill)
    assert [cached("thing", fill), cached("thing", fill)] == attempts
