from dataclasses import replace
from pathlib import Path

import optuna
import pytest

from tests.rigs.runs import EVERY_SETTING, PLAIN
from tuner import InputError
from tuner.core.config import Drafter, DrafterOffer
from tuner.core.profile import Quant
from tuner.search.space.choices import Space, make_space
from tuner.search.space.file import load_space
from tuner.search.space.levers import Levers
from tuner.search.space.params import Parameters

TEXT = """[drafters.draft-simple]
n_max = [2, 16, 4]
n_min = 1
p_min = { low = 0.5, high = 0.7, step = 0.1 }
start = [{ n_max = 4, p_min = 0.7 }, { n_max = 2 }]
"""


def load(text, encoding="utf-8"):
    Path("space.toml").write_bytes(text.encode(encoding))
    return load_space("space.toml")


def parameters_of(space):
    return Parameters(Levers(space, PLAIN, ["even", "GPU0"], lambda drafter: [None], True), 9)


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
    suggested = (parameters_of(space).suggest(study.ask()) for _ in range(200))
    assert {choice.config.drafters for choice, _ in suggested} == {()} | {
        (Drafter("draft-simple", "d.gguf", n_max=n_max, n_min=1, p_min=p_min),)
        for n_max in (2, 4, 16)
        for p_min in (0.5, 0.6, 0.7)
    }


def test_pinned_and_unsupported_settings_leave_the_space():
    offer = DrafterOffer("draft-simple", "d.gguf", frozenset({"n_max", "p_min"}), {"n_max": 7})
    (kind,) = make_space(load(TEXT), [offer], allows_no_drafter=True).kinds
    assert kind.values == {"n_max": [7], "p_min": [0.5, 0.6, 0.7]}
    assert kind.starts == ({"p_min": 0.7}, {})


def test_any_config_of_the_space_can_be_enqueued():
    offers = [
        DrafterOffer("draft-simple", path, EVERY_SETTING) for path in ("a/d.gguf", "b/d.gguf")
    ]
    offers.append(DrafterOffer("ngram-mod", None, EVERY_SETTING))
    space = replace(
        make_space(load_space(None), offers, allows_no_drafter=True),
        allows_stacks=True,
        quants=(Quant("q4.gguf", 1, "Q4_0"),),
        runtime={"threads": [2, 4], "flash_attention": [False]},
    )
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    parameters = parameters_of(space)
    points = [parameters.suggest(study.ask()) for _ in range(60)]
    assert {len(choice.config.drafters) for choice, _ in points} == {0, 1, 2}
    for point in points:
        study.enqueue_trial(parameters.params_of(*point))
        assert parameters.suggest(study.ask()) == point
    assert parameters.point_of(parameters.params_of(*points[0]) | {"threads": 99}) is None


@pytest.mark.parametrize(
    ("chosen", "own_threads", "label"),
    [
        ({"threads": 4}, None, "-t 4 -tb 8"),
        ({"threads": 4}, 12, "-t 4"),
        ({"micro_batch_tokens": 4096}, None, "-ub 4096 -b 4096"),
        ({"micro_batch_tokens": 1024}, None, "-ub 1024"),
    ],
)
def test_a_setting_brings_along_what_it_needs_to_act_alone(chosen, own_threads, label):
    own = {"threads": 8, "batch_threads": own_threads, "batch_tokens": 2048}
    assert Space((), True, own_runtime=own).completed(chosen).label == label


def test_a_space_that_extends_another_changes_only_what_it_names():
    space, default = load(f"extends = 'quick'\nstacks = true\n{TEXT}"), load_space(None)
    assert (space.budget, space.stacks, space.quants) == ("2m", True, False)
    assert space.drafters.keys() == default.drafters.keys()
    assert space.drafters["draft-simple"].values["n_max"] == [2, 4, 16]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("n_max = ", "not TOML"),
        ("nmax = 3", "nmax"),
        ("n_max = 3\nN_MAX = 4", "`n_max` twice"),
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


def test_keys_may_be_in_any_case():
    assert load(TEXT.upper()) == load(TEXT)
