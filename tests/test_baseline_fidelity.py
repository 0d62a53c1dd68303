"""The baseline is what the user runs, trials are safe, and the answer is what was measured."""

import json
import shlex
from pathlib import Path

import pytest

import tuner
from tests.rigs.files import echo_records, write_model, write_workload
from tests.rigs.profiles import saved_profile
from tuner.core.wishes import Wishes
from tuner.run.plan import make_plan
from tuner.run.retuning.replanning import replan

CUDA = "  CUDA0: Card (8192 MiB, 8000 MiB free)"


def plan_of(command=None, model=None, **wishes):
    return make_plan(Wishes(model, from_command=command, **{"workload": "work.jsonl"} | wishes))


def flags(argv):
    return shlex.join(argv[1:]).replace(f"{Path.cwd()}/", "")


@pytest.mark.parametrize("given", [{"command": "llama-server -m big.gguf"}, {"model": "big.gguf"}])
def test_an_inherited_key_is_required_like_a_typed_one(fake, monkeypatch, given):
    monkeypatch.setenv("LLAMA_API_KEY", "hunter2")
    plan = plan_of(**given)
    assert plan.overview.baseline.requires == ["LLAMA_API_KEY"]
    assert "LLAMA_API_KEY" not in plan.template.environment.for_trials()
    assert "hunter2" not in str(plan.overview)
    assert not plan_of("env -u LLAMA_API_KEY llama-server -m big.gguf").overview.baseline.requires


def test_inherited_settings_become_flags_which_the_commands_own_outrank(fake, monkeypatch):
    for name, value in {
        "CTX_SIZE": 2048,
        "N_GPU_LAYERS": 7,
        "ENDPOINT_SLOTS": 0,
        "PORT": 81,
    }.items():
        monkeypatch.setenv(f"LLAMA_ARG_{name}", str(value))
    command = plan_of("llama-server -m big.gguf -ngl 9 -np 1").overview.baseline
    assert flags(command.argv) == "-c 2048 --no-slots -ngl 7 --port 81 -m big.gguf -ngl 9 -np 1"
    assert len(command.unset) == 4
    assert plan_of(model="big.gguf").scenario.context_tokens == 2048


def test_a_retune_takes_no_setting_or_key_from_the_shell_that_it_runs_in(fake, monkeypatch):
    profile = saved_profile(fake.model, workload=fake.workload)
    monkeypatch.setenv("LLAMA_ARG_N_GPU_LAYERS", "7")
    monkeypatch.setenv("LLAMA_API_KEY", "hunter2")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    plan = replan(profile, profile.recommended, Wishes())
    command, trials = plan.overview.baseline, plan.template.environment.for_trials()
    assert (command.argv, command.requires, command.env) == (profile.recommended.argv, [], {})
    assert not {"LLAMA_ARG_N_GPU_LAYERS", "OMP_NUM_THREADS"} & trials.keys()


def test_the_answer_has_the_variables_that_chose_the_libraries_and_devices(fake, monkeypatch):
    needed = {"ONEAPI_DEVICE_SELECTOR": "level_zero:1", "VK_ICD_FILENAMES": "/a.json"}
    for name, value in (needed | {"LD_LIBRARY_PATH": "/cuda:lib", "EDITOR": "ed"}).items():
        monkeypatch.setenv(name, value)
    env = plan_of(model="big.gguf").overview.baseline.env
    assert env == needed | {"LD_LIBRARY_PATH": f"/cuda:{Path.cwd()}/lib"}


def test_a_profile_that_moves_to_another_build_loads_that_builds_libraries(fake, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", f"/cuda:{fake.server.parent}")
    profile = saved_profile(fake.model, workload=fake.workload)
    new = Path("new/llama-server").absolute()
    new.parent.mkdir()
    new.symlink_to(fake.server)
    env = replan(profile, profile.recommended, Wishes(server=new)).overview.baseline.env
    assert env["LD_LIBRARY_PATH"] == f"/cuda:{new.parent}:{fake.server.parent}"


def test_what_runs_commands_is_in_the_answer_and_in_no_trial(fake, one_trial_space, monkeypatch):
    monkeypatch.setenv("LLAMA_ARG_TOOLS", "all")
    tools = "--agent --mcp-servers-json {} --webui-config {}"
    profile = tuner.tune(
        from_command=f"llama-server -m big.gguf -c 512 --api-key example {tools}",
        workload=write_workload(fake.workload, echo_records(2)),
        space=one_trial_space,
    )
    dangerous = {"--tools", "--agent", "--mcp-servers-json", "--webui-config"}
    assert dangerous <= set(profile.recommended.argv)
    launches = fake.journal("argv")
    assert len(launches) > 2
    assert all(dangerous.isdisjoint(each["argv"]) and not each["env"] for each in launches)


@pytest.mark.parametrize("fault", ["loops", "bad-arguments"])
def test_a_drafter_whose_replies_are_useless_does_not_win(fake, one_trial_space, fault):
    fake.set(seconds=0.02, gains={"ngram-simple": 10}, faults={"ngram-simple": fault})
    tools = [{"name": "open"}] if fault == "bad-arguments" else []
    write_workload(fake.workload, [{"prompt": f"Open {n}.", "tools": tools} for n in range(8)])
    profile = tuner.tune(fake.model, workload=fake.workload, space=one_trial_space, ctx=512)
    assert (profile.verdict, profile.recommended.config.drafters) == ("keep", ())
    assert [trial.outcome for trial in profile.trials[:2]] == ["ok", "bad_output"]


@pytest.mark.parametrize(
    ("types", "devices", "is_slow"),
    [
        ("-ctk q8_0 -ctv q5_1", CUDA, True),
        ("-ctk q8_0", CUDA, True),
        ("-ctk q5_0 -ctv q5_0", CUDA, True),
        ("-ctk q8_0 -ctv q8_0", CUDA, False),
        ("-ctk q8_0 -ctv q5_1", CUDA.replace("CUDA", "Vulkan"), False),
    ],
)
def test_kv_types_with_no_fast_cuda_kernel_are_named(fake, types, devices, is_slow):
    fake.set(devices=devices)
    notes = plan_of(f"llama-server -m big.gguf -fa on {types}").notes
    assert any("no fast flash-attention kernel" in note for note in notes) == is_slow


def test_a_quant_with_another_chat_template_is_tried_only_under_the_users_own(fake):
    write_model(Path("big-small.gguf"), half=True, keys={"tokenizer.chat_template": "{{ other }}"})
    plan = plan_of(model="big.gguf")
    assert not plan.space.quants
    assert any("has another chat template" in each.why for each in plan.skipped)
    assert plan_of(model="big.gguf", pinned=["--chat-template-file", "t.jinja"]).space.quants


SWAP = """\
macros: {heat: 0.25}
base: &base
  env: ["CUDA_VISIBLE_DEVICES=1"]
  cmd: llama-server -m other.gguf
  filters: &filters
    stripParams: "top_k, chat_template_kwargs.gone"
models:
  desk:
    <<: [*base]
    cmd: llama-server --port ${PORT} -m big.gguf -c 4096
    aliases: [coder]
    filters:
      <<: *filters
      setParams: {temperature: "${heat}", stop: ["1", no], chat_template_kwargs.think: false}
      setParamsByID:
        "${MODEL_ID}:hot": {temperature: 1}
"""


def test_llama_swaps_merged_keys_and_filters_apply_in_a_tune_and_in_its_retune(fake):
    asked = {"top_k": 3, "temperature": 0.9, "chat_template_kwargs": {"gone": 1, "kept": 2}}
    names = ["coder", "desk:hot", "other"]
    write_workload(fake.workload, [{"prompt": name, "model": name} | asked for name in names])
    profile = saved_profile(None, from_command=SWAP, workload=fake.workload)
    assert profile.recommended.env == {"CUDA_VISIBLE_DEVICES": "1"}
    for plan in (plan_of(SWAP), replan(profile, profile.recommended, Wishes())):
        bodies = {request.text: dict(request.body) for request in plan.workload.requests}
        assert {name: body.pop("temperature") for name, body in bodies.items()} == {
            "coder": 0.25,
            "desk:hot": 1,
        }
        assert "top_k" not in bodies["coder"]
        assert bodies["coder"]["stop"] == ["1", "no"]
        assert bodies["coder"]["chat_template_kwargs"] == {"kept": 2, "think": False}


def test_filters_that_anchors_blow_up_are_refused(fake):
    levels = "".join(f"l{n + 1}: &l{n + 1} [*l{n}, *l{n}]\n" for n in range(60))
    text = f"l0: &l0 1\n{levels}cmd: llama-server -m big.gguf\nfilters: {{setParams: {{a: *l60}}}}"
    with pytest.raises(tuner.InputError, match="over 10,000 values"):
        plan_of(text)


def test_a_recording_of_several_models_is_cut_to_the_one_being_tuned(fake):
    lines = [
        {
            "url": url,
            "body": {"model": model, "messages": [{"role": "user", "content": model + url}]},
        }
        for model in ("desk", "tiny")
        for url in ("/v1/chat/completions", "/v1/messages")
    ]
    fake.workload.write_text("\n".join(map(json.dumps, lines)))
    with pytest.raises(tuner.InputError, match=r"several models: desk \(2\), tiny \(2\)"):
        plan_of(model="big.gguf")
    plan = plan_of(model="big.gguf", pinned=["-a", "x,desk"])
    assert [request.text[:4] for request in plan.workload.requests] == ["desk", "desk"]
    assert any("another model" in each.why for each in plan.skipped)
    fake.workload.write_text("\n".join(map(json.dumps, lines[2:])))
    assert len(plan_of(model="big.gguf").workload.requests) == 2


@pytest.mark.parametrize(
    ("preset", "more"),
    [("", ""), ("[*]\nngl = 7\n[other]\nm = big.gguf", " -ngl 7"), ("[desk]\nt = 3", " -t 3")],
)
def test_a_model_in_the_routers_folder_gets_the_projector_beside_it(fake, preset, more):
    model = write_model(Path("router/desk/chat.gguf"))
    write_model(Path("router/desk/mmproj-F16.gguf"), architecture="clip")
    Path("p.ini").write_text(preset)
    router = f"llama-server --models-dir router -c 4096 {'--models-preset p.ini' * bool(preset)}"
    command = plan_of(router, model if preset else None).overview.baseline
    files = "-m router/desk/chat.gguf --mmproj router/desk/mmproj-F16.gguf"
    assert (flags(command.argv), command.route.names) == (f"{files}{more} -c 4096", ["desk"])
