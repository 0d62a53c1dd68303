from dataclasses import replace

import pytest

from tests.rigs.exported import export
from tests.rigs.results import full_profile
from tuner.core.measurement import Outcome
from tuner.core.profile import Finding, Skipped
from tuner.export.sharing import without_quotes
from tuner.report.markdown import markdown_report
from tuner.report.page import html_report


def failing(outcome, reason):
    profile = full_profile()
    *others, alike, last = profile.trials
    return replace(
        profile,
        trials=[
            *others,
            replace(alike, excluded=reason),
            replace(last, outcome=outcome, reason=reason),
        ],
        reason=f"The baseline will not do ({reason}); this config does.",
        notes=[f"The baseline will not do ({reason}). Looking for a config that does."],
        findings=[Finding("ngram-mod", False, f"it failed: {reason}")],
    )


def json_export(profile):
    return export(profile, "json").text


@pytest.mark.parametrize("report", [html_report, markdown_report, json_export])
@pytest.mark.parametrize(
    ("outcome", "reason"),
    [
        (Outcome.BAD_OUTPUT, "line 7: HTTP 500: Failed to parse input at pos 0: (a)\nPRIVATE"),
        (Outcome.CRASHED, "HTTP 500: last read: 'PRIVATE'"),
        (Outcome.CRASHED, "past 512 tokens of context: what(): Invalid diff: 'PRIVATE' not found"),
        (Outcome.CRASHED, "PRIVATE log line: HTTP 404 error"),
        (Outcome.OUT_OF_MEMORY, 'request: {"prompt": "why is PRIVATE out of memory"}'),
    ],
)
def test_an_error_that_quotes_a_prompt_reaches_no_report_or_export(report, outcome, reason):
    text = report(failing(outcome, reason))
    assert "PRIVATE" not in text
    assert "message is left out); this config does." in text


def test_a_refusal_keeps_its_request_and_status_but_not_its_message():
    profile = replace(
        failing(Outcome.BAD_OUTPUT, "line 7: HTTP 400: PRIVATE"),
        notes=["Skipping workload line 2: the server refused it (HTTP 500: a) PRIVATE (b)."],
        skipped=[Skipped("workload line 2", "HTTP 500: PRIVATE")],
    )
    clean, left_out = without_quotes(profile), "the server's message is left out"
    assert clean.trials[-1].reason == f"line 7: HTTP 400; {left_out}"
    assert clean.notes == [
        f"Skipping workload line 2: the server refused it (HTTP 500; {left_out})."
    ]
    assert "PRIVATE" not in html_report(profile)


@pytest.mark.parametrize(
    ("outcome", "reason"),
    [
        (Outcome.OUT_OF_MEMORY, "ggml_backend_cuda_buffer_type_alloc_buffer: cudaMalloc failed"),
        (Outcome.OUT_OF_MEMORY, "past 512 tokens of context: CUDA error: out of memory"),
        (Outcome.CRASHED, "llama_model_load: error loading model: missing tensor"),
        (Outcome.CRASHED, "the server was ended by signal 9 (Killed)"),
        (Outcome.BAD_OUTPUT, "it breaks requests with an image"),
        (Outcome.SPILLED, "4.0 times as slow as at ngl 9"),
        (Outcome.BAD_OUTPUT, "no tool call parsed, where the baseline's did"),
    ],
)
def test_reasons_that_cannot_hold_a_prompt_are_kept_whole(outcome, reason):
    clean = without_quotes(failing(outcome, reason))
    assert clean.trials[-1].reason == reason
    assert reason in clean.reason
