from pathlib import Path

import optuna
import pytest

from tests.rigs.runs import EVERY_SETTING
from tuner import InputError
from tuner.core.config import Drafter, DrafterOffer
from tuner.search.space import make_space
from tuner.search.space_file import load_space

TEXT = """[drafters.draft-simple]
n_max = [2, 16, 4]
n_min = 1
p_min = { low = 0.5, high = 0.7, step = 0.1 }
start = [{ n_max = 4, p_min = 0.7 }, { n_max = 2 }]
"""


def load(text, encoding="utf-8"):
    Path("space.toml").write_bytes(text.encode(encoding))
    return load_space("space.toml")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_setting_is_a_list_a_value_or_a_range(encoding):
    assert load(TEXT.replace("\n", "\r\n"), encoding).drafters["draft-simple"].values == {
        "n_max": [2, 4, 16],
        "n_min": [1],
        "p_min": [0.5, 0.6, 0.7],
    }


def test_suggestions_cover_the_space_and_stay_inside_it():
    offer = DrafterOffer("draft-simple", "d.gguf", EVERY_SETTING)
    space = make_space(load(TEXT), [offer], allows_no_drafter=True)
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    assert {space.suggest(study.ask()) for _ in range(150)} == {()} | {
        (Drafter("draft-simple", "d.gguf", n_max=n_max, n_min=1, p_min=p_min),)
        for n_max in (2, 4, 16)
        for p_min in (0.5, 0.6, 0.7)
    }


def test_pinned_and_unsupported_settings_leave_the_space():
    offer = DrafterOffer("draft-simple", "d.gguf", frozenset({"n_max", "p_min"}), {"n_max": 7})
    (kind,) = make_space(load(TEXT), [offer], allows_no_drafter=True).kinds
    assert kind.values == {"n_max": [7], "p_min": [0.5, 0.6, 0.7]}
    assert kind.starts == ({"p_min": 0.7}, {})


def test_every_draft_model_is_started_before_other_lengths():
    offers = [DrafterOffer("draft-simple", path, EVERY_SETTING) for path in "ab"]
    starts = make_space(load(TEXT), offers, allows_no_drafter=False).starting_params()
    points = [(p["draft-simple.model"], p["draft-simple.n_max"]) for p in starts["draft-simple"]]
    assert points == [("a", 4), ("b", 4), ("a", 2)]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("n_max = ", "not TOML"),
        ("nmax = 3", "nmax"),
        ("n_max = []", "at least 1 item"),
        ("n_max = 2.5", "whole numbers"),
        ("n_max = 0", "between 1 and 1024"),
        ("p_min = 75", "between 0.0 and 1.0"),
        ("n_max = { low = 9, high = 3 }", "low above its high"),
        ("n_max = { low = 1, high = 3, step = 0 }", "step"),
        ("n_max = [1, 2]\nstart = [{ n_max = 3 }]", "`start` has n_max = 3"),
    ],
)
def test_a_wrong_space_is_refused_with_its_cause(body, message):
    with pytest.raises(InputError, match=message):
        load(f"[drafters.ngram-simple]\n{body}\n")
