"""Drives a server that runs SmolLM2-135M-Instruct with the official client: openai_client.py URL MODEL."""

import sys

import openai

url, model = sys.argv[1:]
client = openai.OpenAI(base_url=f"{url}/v1", api_key="unused", max_retries=0)
question = [{"role": "user", "content": "What is the capital of France?"}]

assert [entry.id for entry in client.models.list()] == [model]

plain = client.chat.completions.create(model=model, messages=question, temperature=0, logprobs=True)
answer = plain.choices[0]
# What transformers generates, and the length of its prompt.
assert answer.message.content == "The capital of France is Paris.", answer.message.content
assert (answer.finish_reason, plain.usage.prompt_tokens) == ("stop", 37)
assert "".join(entry.token for entry in answer.logprobs.content).startswith(answer.message.content)

with client.chat.completions.stream(
    model=model, messages=question, temperature=0, stream_options={"include_usage": True}
) as stream:
    streamed = stream.get_final_completion()
assert streamed.choices[0].message.content == answer.message.content
assert streamed.usage.prompt_tokens_details.cached_tokens == plain.usage.prompt_tokens - 1

history = [*question, answer.message, {"role": "user", "content": "And of Italy?"}]
follow_up = client.chat.completions.create(model=model, messages=history, temperature=0, max_tokens=20)
assert "Rome" in follow_up.choices[0].message.content
assert follow_up.usage.prompt_tokens_details.cached_tokens == plain.usage.total_tokens - 1

settings = {"model": model, "prompt": "Once upon a time", "max_tokens": 12, "seed": 1}
completion = client.completions.create(**settings).choices[0]
chunks = client.completions.create(**settings, stream=True)
assert completion.finish_reason == "length"
assert "".join(chunk.choices[0].text for chunk in chunks) == completion.text

try:
    client.chat.completions.create(model="absent", messages=question)
except openai.NotFoundError as error:
    assert "absent" in error.message
else:
    raise AssertionError("an unknown model was served")
