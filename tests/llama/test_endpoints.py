"""Each kind of request, against a real llama-server."""

import httpx
import pytest

from tests.rigs.serving import client_of, serve
from tests.rigs.tiny_model import write_tiny_model
from tests.rigs.workloads import (
    ANTHROPIC,
    INFILL,
    PIXEL,
    RESPONSES,
    SHAPES,
    load_records,
    say,
)
from tuner.core.request import Request
from tuner.llama.client import Refused

pytestmark = pytest.mark.live

# Unlike a small model's own, this shows all that a request holds.
TEMPLATE = (
    "{% for tool in tools or [] %}{{ tool.function | tojson }}{% endfor %}"
    "{% for m in messages %}<{{ m.role }}>{% if m.content is string %}{{ m.content }}"
    "{% else %}{% for part in m.content or [] %}{{ part.text }}{% endfor %}{% endif %}"
    "{% for call in m.tool_calls or [] %}{{ call.function | tojson }}{% endfor %}\n{% endfor %}"
    "{% if add_generation_prompt %}<assistant>{% endif %}"
)
INFILL_TOKENS = ",".join(
    f"tokenizer.ggml.fim_{name}_token_id=int:{n}" for n, name in enumerate(("pre", "suf", "mid"), 4)
)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "tiny.gguf"
    return write_tiny_model(path, blocks=2, feed_forward=64)


@pytest.fixture(scope="module")
def port(real_server, model):
    flags = ["--jinja", "--chat-template", TEMPLATE, "--override-kv", INFILL_TOKENS]
    with serve(real_server, model, *flags) as port:
        yield port


@pytest.fixture
def client(port):
    with client_of(port) as client:
        yield client


def test_every_shape_is_served_and_timed(client):
    for request in load_records([record for record, _ in SHAPES.values()]).requests:
        counted = client.prompt_tokens(request)
        sample = client.complete(request.cut_to(3)).sample
        assert (sample.generated_tokens, sample.decode_seconds > 0) == (3, True)
        assert request.is_infill or sample.prefill_tokens + sample.cached_tokens == counted


@pytest.mark.parametrize(
    ("path", "body"), [("/v1/messages", ANTHROPIC), ("/v1/responses", RESPONSES)]
)
def test_a_converted_request_has_the_prompt_that_its_own_endpoint_makes(client, port, path, body):
    own = httpx.post(f"http://127.0.0.1:{port}{path}", json=body, trust_env=False, timeout=120)
    usage = own.json()["usage"]
    sample = client.complete(load_records([body]).requests[0]).sample
    tokens = usage["input_tokens"] + usage.get("cache_read_input_tokens", 0)
    assert (sample.cached_tokens, sample.prefill_tokens) == (tokens - 1, 1)


def test_a_shared_prefix_is_not_charged_to_the_first_request(client):
    records = [{"system": "Mind the tide. " * 20, "prompt": prompt} for prompt in ("Why?", "How?")]
    request = load_records(records).requests[0].cut_to(2)
    client.complete(request.earlier_turns)
    sample = client.complete(request).sample
    assert sample.cached_tokens > 10 * sample.prefill_tokens


def test_an_image_without_a_projector_is_refused_when_it_is_counted(client):
    message = say("user", [{"type": "image_url", "image_url": {"url": PIXEL}}])
    with pytest.raises(Refused, match="image input is not supported"):
        client.prompt_tokens(Request("image", {"messages": [message], "max_tokens": 1}))


def test_an_infill_without_the_tokens_is_refused_when_it_is_counted(real_server, model):
    with (
        serve(real_server, model) as port,
        client_of(port) as client,
        pytest.raises(Refused, match="Infill is not supported"),
    ):
        client.prompt_tokens(Request("infill", INFILL | {"max_tokens": 1}))
