"""Runs tool loops with the official clients: agent_clients.py URL MODEL.

The server must have a template with Hermes's calls and `<think>`. A grammar makes its model say
each reply, so the model may be a random one. The clients check every object against their types.
"""

import json
import sys
from typing import Any

import anthropic
import openai
import pydantic

url, model = sys.argv[1:]
strict: dict[str, Any] = {"api_key": "unused", "max_retries": 0, "_strict_response_validation": True}
gpt, claude = openai.OpenAI(base_url=f"{url}/v1", **strict), anthropic.Anthropic(base_url=url, **strict)

SCHEMA = {"type": "object", "properties": {"town": {"type": "string"}}, "required": ["town"]}
WEATHER: dict[str, Any] = {"name": "weather", "description": "Today's"}
QUESTION = {"role": "user", "content": "Where is it warmest?"}
# Reasoning, text, and the towns asked about.
TURNS = [
    ("Ask both.", "Looking.", ["Tromsø", 'The "Hague"']),
    ("One more.", "", ["Rome"]),
    ("Clear.", "Rome.", []),
]


def saying(reasoning: str, text: str, calls: list[tuple[str, object]]) -> dict[str, str]:
    objects = [
        json.dumps({"name": name, "arguments": arguments}, ensure_ascii=False) for name, arguments in calls
    ]
    parts = [text] * bool(text) + [f"<tool_call>\n{call}\n</tool_call>" for call in objects]
    reply = f"<think>\n{reasoning}\n</think>\n\n" + "\n".join(parts)
    return {"grammar": f"root ::= {json.dumps(reply, ensure_ascii=False)}"}


def turns() -> list[tuple[dict[str, Any], tuple[str, str, list[dict[str, str]]]]]:
    """The settings that force each turn, and what it must be read as."""
    expected = [(reasoning, text, [{"town": town} for town in towns]) for reasoning, text, towns in TURNS]
    return [
        ({"model": model, "extra_body": saying(*turn[:2], [("weather", call) for call in turn[2]])}, turn)
        for turn in expected
    ]


def chat_completions() -> None:
    messages: list[Any] = [QUESTION]
    tools: list[Any] = [{"type": "function", "function": {**WEATHER, "parameters": SCHEMA}}]
    for settings, expected in turns():
        whole = gpt.chat.completions.create(messages=messages, tools=tools, **settings)
        with gpt.chat.completions.stream(messages=messages, tools=tools, **settings) as stream:
            streamed = stream.get_final_completion()
        for choice in whole.choices[0], streamed.choices[0]:
            calls = choice.message.tool_calls or []
            arguments = [json.loads(call.function.arguments) for call in calls]
            assert (choice.message.reasoning_content, choice.message.content or "", arguments) == expected, (
                choice
            )
            assert choice.finish_reason == ("tool_calls" if calls else "stop")
            assert len({call.id for call in calls}) == len(calls)
        messages += [
            choice.message,
            *({"role": "tool", "tool_call_id": call.id, "content": "Mild"} for call in calls),
        ]


def messages_api() -> None:
    messages: list[Any] = [QUESTION]
    common: dict[str, Any] = {
        "messages": messages,
        "system": "Be brief.",
        "tools": [{**WEATHER, "input_schema": SCHEMA}],
    }
    for settings, expected in turns():
        counted = claude.messages.count_tokens(model=model, **common).input_tokens
        whole = claude.messages.create(max_tokens=999, **common, **settings)
        with claude.messages.stream(max_tokens=999, **common, **settings) as stream:
            streamed = stream.get_final_message()
        for message in whole, streamed:
            text = "".join(block.text for block in message.content if block.type == "text")
            calls = [block for block in message.content if block.type == "tool_use"]
            assert (message.content[0].thinking, text, [call.input for call in calls]) == expected, message
            assert message.content[0].signature and message.stop_reason == (
                "tool_use" if calls else "end_turn"
            )
            usage = message.usage
            assert (
                usage.input_tokens + usage.cache_read_input_tokens + usage.cache_creation_input_tokens
                == counted
            )
        assert streamed.usage.input_tokens == 1
        results = [{"type": "tool_result", "tool_use_id": call.id, "content": "Mild"} for call in calls]
        messages += [{"role": "assistant", "content": streamed.content}, {"role": "user", "content": results}]
    try:
        claude.messages.create(
            model=model, max_tokens=1, messages=[{"role": "user", "content": "~" * 99_999}]
        )
    except anthropic.BadRequestError as error:
        assert error.body["error"]["message"].startswith("prompt is too long") and error.request_id
    else:
        raise AssertionError("a prompt longer than the context was served")


def respond(**request: Any) -> list[Any]:
    """The response, whole and streamed."""
    with gpt.responses.stream(**request) as stream:
        assert all(event.sequence_number == number for number, event in enumerate(stream))
        return [gpt.responses.create(**request), stream.get_final_response()]


def responses() -> None:
    items: list[Any] = [QUESTION]
    tools = [{"type": "function", **WEATHER, "parameters": SCHEMA, "strict": False}]
    for settings, expected in turns():
        for response in respond(input=items, instructions="Be brief.", tools=tools, store=False, **settings):
            calls = [item for item in response.output if item.type == "function_call"]
            arguments = [json.loads(call.arguments) for call in calls]
            assert (response.output[0].content[0].text, response.output_text, arguments) == expected, response
            assert 0 < response.usage.output_tokens_details.reasoning_tokens < response.usage.output_tokens
        results = [
            {"type": "function_call_output", "call_id": call.call_id, "output": "Mild"} for call in calls
        ]
        items += [*response.output, *results]


def the_tools_of_codex() -> None:
    tools: list[Any] = [
        {"type": "namespace", "name": "sky", "description": "", "tools": [{"type": "function", **WEATHER}]},
        {"type": "custom", "name": "patch"},
        {"type": "web_search"},
    ]
    forced = saying("Both.", "", [("sky__weather", {}), ("patch", {"input": "+ a\n"})])
    for response in respond(model=model, input=[QUESTION], tools=tools, extra_body=forced):
        _, function, custom = response.output
        assert (function.namespace, function.name, custom.input) == ("sky", "weather", "+ a\n")
    results = [
        {
            "type": "function_call_output",
            "call_id": function.call_id,
            "output": [{"type": "input_text", "text": "3"}],
        },
        {"type": "custom_tool_call_output", "call_id": custom.call_id, "output": "Done"},
    ]
    history: list[Any] = [QUESTION, *response.output, *results]
    raw = gpt.responses.with_raw_response.create(model=model, input=history, tools=tools, max_output_tokens=0)
    assert "web_search" in raw.headers["x-reprise-warning"] and raw.parse().status == "incomplete"
    assert raw.parse().usage.input_tokens_details.cached_tokens == response.usage.total_tokens - 1


class Verdict(pydantic.BaseModel):
    is_warm: bool
    town: str | None = pydantic.Field(max_length=8)


def structured_output() -> None:
    common: dict[str, Any] = {
        "model": model,
        "extra_body": {"chat_template_kwargs": {"enable_thinking": False}},
    }
    question: list[Any] = [QUESTION]
    verdicts = [
        gpt.chat.completions.parse(messages=question, response_format=Verdict, **common)
        .choices[0]
        .message.parsed,
        gpt.responses.parse(input=question, text_format=Verdict, **common).output_parsed,
    ]
    assert all(isinstance(verdict, Verdict) for verdict in verdicts), verdicts
    # This client moves `maxLength` into the description, which a random model does not heed.
    flag = pydantic.create_model("Flag", is_warm=(bool, ...))
    assert isinstance(
        claude.messages.parse(messages=question, output_format=flag, max_tokens=999, **common).parsed_output,
        flag,
    )


for scenario in chat_completions, messages_api, responses, the_tools_of_codex, structured_output:
    scenario()
