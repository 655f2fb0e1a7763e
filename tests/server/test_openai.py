"""The official client, on SmolLM2."""

import json
import math
from pathlib import Path
from typing import Any, Literal

import openai
import pydantic
import pytest
from serving import Server, serve

QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
ASK: dict[str, Any] = {
    "model": "smol",
    "messages": QUESTION,
    "temperature": 0,
    "max_tokens": 40,
}
ANSWER = "The capital of France is Paris."
TEMPLATE = str(Path(__file__).with_name("tools.jinja"))


def connect(server: Server, key: str = "sesame") -> openai.OpenAI:
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key=key, max_retries=0)


@pytest.fixture
def client(smollm2: Server) -> openai.OpenAI:
    return connect(smollm2)


def test_models(client: openai.OpenAI) -> None:
    assert [model.id for model in client.models.list()] == ["smol"]
    assert client.models.retrieve("smol").object == "model"


def test_chat_and_its_next_turn(client: openai.OpenAI) -> None:
    reply = client.chat.completions.create(**ASK)
    # The client itself does not check a response against its types.
    type(reply).model_validate(reply.to_dict())
    assert (reply.choices[0].message.content, reply.choices[0].finish_reason) == (
        ANSWER,
        "stop",
    )

    more = [
        *QUESTION,
        reply.choices[0].message,
        {"role": "user", "content": "And of Italy?"},
    ]
    second = client.chat.completions.create(**ASK | {"messages": more})
    assert "Rome" in second.choices[0].message.content
    assert second.usage.prompt_tokens_details.cached_tokens >= reply.usage.total_tokens


def test_streaming(client: openai.OpenAI) -> None:
    options = {"include_usage": True}
    *chunks, last = client.chat.completions.create(
        **ASK, stream=True, stream_options=options
    )
    for chunk in chunks:
        type(chunk).model_validate(chunk.to_dict())
    pieces = [
        chunk.choices[0].delta.content
        for chunk in chunks
        if chunk.choices[0].delta.content
    ]
    assert "".join(pieces) == ANSWER
    assert len(pieces) == last.usage.completion_tokens
    assert chunks[-1].choices[0].finish_reason == "stop"


def test_completions(client: openai.OpenAI) -> None:
    ask = {"model": "smol", "prompt": "1, 2, 3, 4,", "temperature": 0, "stop": ", 7"}
    assert client.completions.create(**ask).choices[0].text == " 5, 6"
    chunks = client.completions.create(**ask, stream=True)
    assert "".join(chunk.choices[0].text for chunk in chunks) == " 5, 6"


@pytest.mark.parametrize("stream", [False, True])
def test_errors_are_the_clients_own_types(smollm2: Server, stream: bool) -> None:
    with pytest.raises(openai.AuthenticationError):
        connect(smollm2, "wrong").chat.completions.create(**ASK, stream=stream)
    long = [{"role": "user", "content": "word " * 9000}]
    for change, kind, code in [
        ({"model": "gpt"}, openai.NotFoundError, "model_not_found"),
        ({"temperature": 3}, openai.BadRequestError, "invalid_value"),
        ({"messages": long}, openai.BadRequestError, "context_length_exceeded"),
    ]:
        with pytest.raises(kind) as caught:
            connect(smollm2).chat.completions.create(**ASK | change, stream=stream)
        assert (caught.value.code, caught.value.param) == (code, *change)


class Capital(pydantic.BaseModel):
    city: str
    continent: Literal["Africa", "Asia", "Europe"]


def test_a_reply_parses_into_a_pydantic_model(client: openai.OpenAI) -> None:
    reply = client.chat.completions.parse(
        **ASK | {"max_tokens": 80}, response_format=Capital
    )
    assert reply.choices[0].message.parsed == Capital(city="Paris", continent="Europe")


def test_logprobs(client: openai.OpenAI) -> None:
    ask = ASK | {"logprobs": True, "top_logprobs": 5}
    tokens = client.chat.completions.create(**ask).choices[0].logprobs.content
    assert b"".join(bytes(token.bytes) for token in tokens).decode() == ANSWER
    for token in tokens:
        top = [other.logprob for other in token.top_logprobs]
        assert (
            len(top) == 5
            and top == sorted(top, reverse=True)
            and top[0] == token.logprob
        )
        assert 0.5 < sum(map(math.exp, top)) <= 1.0001
    with client.chat.completions.stream(**ask) as stream:
        assert stream.get_final_completion().choices[0].logprobs.content == tokens


class Weather(pydantic.BaseModel):
    """Gets the weather in a city."""

    city: Literal["London", "Paris", "Rome"]


class Report(pydantic.BaseModel):
    degrees: int


def test_a_required_tool_call_and_its_result(smollm2_folder: str) -> None:
    messages = [{"role": "user", "content": "What is the temperature in Paris?"}]
    tools = [openai.pydantic_function_tool(Weather, name="get_weather")]
    ask = ASK | {"messages": messages, "tools": tools, "max_tokens": 80}
    # SmolLM2 was not taught to call tools, and left to itself makes several calls.
    ask["parallel_tool_calls"] = False
    with serve(
        "--model", smollm2_folder, "--alias", "smol", "--template", TEMPLATE
    ) as server:
        chat = connect(server).chat.completions
        choice = chat.create(**ask, tool_choice="required").choices[0]
        (call,) = choice.message.tool_calls
        assert (choice.finish_reason, call.function.name) == (
            "tool_calls",
            "get_weather",
        )
        assert json.loads(call.function.arguments) == {"city": "Paris"}

        with chat.stream(**ask, tool_choice="required") as stream:
            (streamed,) = stream.get_final_completion().choices[0].message.tool_calls
        assert streamed.function.parsed_arguments == Weather(city="Paris")

        result = {
            "role": "tool",
            "tool_call_id": call.id,
            "content": "It is 23 degrees in Paris.",
        }
        messages += [choice.message, result]
        # It would also repeat its call, so a schema makes it say what it read.
        answer = chat.parse(**ask, tool_choice="none", response_format=Report)
        assert answer.choices[0].message.parsed == Report(degrees=23)


def test_a_schema_binds_what_follows_a_thought(
    smollm2_folder: str, tmp_path: Path
) -> None:
    template = tmp_path / "thinking.jinja"
    template.write_text(
        Path(TEMPLATE).read_text() + "{% if enable_thinking %}<think>{% endif %}"
    )
    # SmolLM2 was not taught to think, so earlier turns show it how a thought ends.
    messages = []
    for country, city in [("Italy", "Rome"), ("Spain", "Madrid"), ("Greece", "Athens")]:
        messages += [
            {"role": "user", "content": f"What is the capital of {country}?"},
            {"role": "assistant", "content": f"<think>It is {city}.</think>{city}"},
        ]
    ask = ASK | {
        "messages": messages + QUESTION,
        "extra_body": {"enable_thinking": True},
    }
    with serve(
        "--model", smollm2_folder, "--alias", "smol", "--template", str(template)
    ) as server:
        reply = connect(server).chat.completions.parse(**ask, response_format=Capital)
    message = reply.choices[0].message
    assert (message.reasoning_content, message.parsed.city) == ("It is Paris.", "Paris")
