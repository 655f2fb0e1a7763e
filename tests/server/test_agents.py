"""Agent frameworks, each through its default API: a call, its result, and the answer."""

import asyncio
import os

import agents
import anthropic
import openai
import pydantic
import pydantic_ai
import pytest
import scripted
from serving import serve

QUESTION = "When is high water at Brest?"
ANSWER = "At noon."
# It knows nothing of tools, and starts the second script once it sees the tool, the
# question and a result.
TEMPLATE = """{# <think> #}{% for m in messages %}{{ m.role }}: {{ m.content }}
{% endfor %}{% set all = messages | map(attribute='content') | join %}
{{- '<answer>' if 'tide' in all and 'When' in all and '12:04' in all else '<call>' }}"""
SCRIPTS = [
    [
        "<call>",
        "<think>The tide",
        " tool knows.</think>",
        "<tool_call>",
        '\n{"name": "tide", "arguments": {"port": "Brest"}}\n',
        "</tool_call>",
    ],
    ["<answer>", "At no", "on."],
]


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    """TREFOIL_AGENT_MODEL names a real model to try instead."""
    folder = tmp_path_factory.mktemp("scripted")
    scripted.write(folder, SCRIPTS, TEMPLATE)
    model = os.environ.get("TREFOIL_AGENT_MODEL", str(folder))
    with serve("--model", model, "--alias", "local", "--api-key", "sesame") as server:
        yield server.url


@pytest.fixture(autouse=True)
def environment(url, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{url}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", "sesame")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", url)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sesame")
    monkeypatch.delenv("ANTHROPIC_AUTH_TOKEN", raising=False)
    agents.set_tracing_disabled(True)


@pytest.fixture
def tide():
    def tide(port: str) -> str:
        """Gives the time of high water at a port."""
        ports.append(port)
        return "12:04"

    ports = []
    yield tide
    assert ports == ["Brest"]


def check_answer(text):
    print(text)
    assert "12:04" in text if "TREFOIL_AGENT_MODEL" in os.environ else text == ANSWER


@pytest.mark.parametrize("streams", [False, True])
def test_openai_agents(tide, streams):
    agent = agents.Agent(
        name="Pilot", model="local", tools=[agents.function_tool(tide)]
    )

    async def run():
        # The default client would outlive this test's event loop.
        provider = agents.OpenAIProvider(openai_client=openai.AsyncOpenAI())
        config = agents.RunConfig(model_provider=provider)
        if not streams:
            return await agents.Runner.run(agent, QUESTION, run_config=config)
        result = agents.Runner.run_streamed(agent, QUESTION, run_config=config)
        async for _ in result.stream_events():
            pass
        return result

    check_answer(asyncio.run(run()).final_output)


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
def test_pydantic_ai(tide, provider):
    agent = pydantic_ai.Agent(f"{provider}:local", tools=[tide])
    check_answer(agent.run_sync(QUESTION).output)


@pytest.mark.parametrize("streams", [False, True])
def test_anthropic(tide, streams):
    runner = anthropic.Anthropic().beta.messages.tool_runner(
        model="local",
        max_tokens=200,
        tools=[anthropic.beta_tool(tide)],
        messages=[{"role": "user", "content": QUESTION}],
        stream=streams,
    )
    message = runner.until_done()
    assert message.stop_reason == "end_turn"
    check_answer(message.content[0].text)


def test_every_object_and_event_has_its_official_type():
    """The clients build their objects unchecked, so each is checked here."""
    schema = {"type": "object", "properties": {"port": {"type": "string"}}}
    responses = openai.OpenAI().responses
    tool = {"type": "function", "name": "tide", "parameters": schema, "strict": True}
    events = pydantic.TypeAdapter(openai.types.responses.ResponseStreamEvent)
    for text, limit in [(QUESTION, 100), ("When? 12:04", 100), (QUESTION, 1)]:
        ask = {"model": "local", "input": text, "tools": [tool], "top_logprobs": 1}
        with responses.stream(**ask, max_output_tokens=limit) as stream:
            assert list(stream)
        for event in responses.create(**ask, max_output_tokens=limit, stream=True):
            events.validate_python(event.to_dict(), strict=True)
    whole = responses.create(**ask)
    assert (
        type(whole).model_validate(whole.to_dict(), strict=True).status == "completed"
    )

    messages = anthropic.Anthropic().messages
    events = pydantic.TypeAdapter(anthropic.types.RawMessageStreamEvent)
    for text in [QUESTION, "When? 12:04"]:
        ask = {
            "model": "local",
            "messages": [{"role": "user", "content": text}],
            "tools": [{"name": "tide", "input_schema": schema}],
        }
        for event in messages.create(**ask, max_tokens=100, stream=True):
            events.validate_python(event.to_dict(), strict=True)
        whole = messages.create(**ask, max_tokens=100)
        usage = type(whole).model_validate(whole.to_dict(), strict=True).usage
        count = usage.input_tokens + usage.cache_read_input_tokens
        assert messages.count_tokens(**ask).input_tokens == count
    with pytest.raises(anthropic.NotFoundError, match="local"):
        messages.create(**{**ask, "model": "other"}, max_tokens=1)
