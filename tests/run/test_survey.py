from dataclasses import replace
from pathlib import Path

import pytest

from tests.rigs.files import write_workload
from tuner import InputError
from tuner.bench.untimed import Inspection
from tuner.core.measurement import Outcome
from tuner.core.wishes import Wishes
from tuner.run.machine import describe_machine
from tuner.run.plan import make_plan
from tuner.run.survey import take_survey

NO_INFILL = "HTTP 501: Infill is not supported by this model"


@pytest.fixture
def surveyed(fake, monkeypatch):
    """The survey of two requests, after a server has said this about them."""
    workload = write_workload(Path("w.jsonl"), [{"prompt": "a"}, {"prompt": "b"}])
    plan = make_plan(Wishes(fake.model, workload))

    def run(context_tokens=4096, slots=1, **said):
        found = Inspection(context_tokens, slots, outcome=Outcome.OK, **said)
        monkeypatch.setattr("tuner.run.survey.inspect_server", lambda *_: found)
        scenario = replace(plan.scenario, context_tokens=context_tokens)
        return take_survey(replace(plan, scenario=scenario), 0, lambda text: None)

    return run


def test_a_request_that_no_context_can_hold_is_named_and_does_not_size_the_context(surveyed):
    survey = surveyed(65536, prompt_tokens={"line 1": 70000, "line 2": 9})
    assert [request.id for request in survey.requests] == ["line 2"]
    assert survey.scenario.context_tokens == 32768
    assert any("1 request" in note and "line 1: its 70000 tokens" in note for note in survey.notes)


def test_a_build_that_runs_more_slots_than_the_one_asked_for_is_pointed_out(surveyed):
    assert "runs 4 slots" in surveyed(slots=4).notes[-1]
    assert not any("slots" in note for note in surveyed().notes)


def test_a_workload_that_the_server_wholly_refuses_is_bad_input(surveyed):
    with pytest.raises(InputError, match=r"can take no request .*Infill is not supported"):
        surveyed(refusals={"line 1": NO_INFILL, "line 2": NO_INFILL})


def test_a_server_that_cannot_count_tokens_loses_no_request(surveyed):
    survey = surveyed(refusals=dict.fromkeys(["line 1", "line 2"], "HTTP 404: File Not Found"))
    assert len(survey.requests) == 2


def test_a_context_for_each_slot_keeps_its_pool(fake):
    plan = make_plan(
        Wishes(from_command=f"llama-server -m {fake.model} --kv-unified-per-slot 2048")
    )
    scenario = replace(plan.scenario, slots=4)
    assert "-c" not in plan.template.command(plan.template.baseline, scenario).argv
    assert scenario.context_tokens == 2048
    assert describe_machine(plan, (), scenario).setup.context_tokens == 8192


def test_a_config_file_that_the_server_reads_is_named(fake):
    script = fake.server.read_text().replace("\n", "\necho I using config file: /a b.ini >&2\n", 1)
    fake.server.write_text(script)
    assert any("from /a b.ini too" in note for note in make_plan(Wishes(fake.model)).notes)
