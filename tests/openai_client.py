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

several = {"model": model, "messages": question, "n": 3, "seed": 1, "temperature": 2, "max_tokens": 16}
whole = client.chat.completions.create(**several)
texts = [choice.message.content for choice in whole.choices]
assert len(set(texts)) == 3 and whole.usage.prompt_tokens == plain.usage.prompt_tokens, whole
with client.chat.completions.stream(**several, extra_body={"return_progress": True}) as stream:
    stream.until_done()
assert [choice.message.content for choice in stream.current_completion_snapshot.choices] == texts

cut = client.chat.completions.create(
    model=model, messages=question, temperature=0, stop=["ance is"], max_completion_tokens=65535
).choices[0]
assert (cut.message.content, cut.finish_reason) == ("The capital of Fr", "stop")

ranked = client.chat.completions.create(
    model=model, messages=question, temperature=0, logprobs=True, top_logprobs=2, max_tokens=1
)
first, second = ranked.choices[0].logprobs.content[0].top_logprobs
banned = client.chat.completions.create(
    model=model, messages=question, temperature=0, max_tokens=1, logit_bias={str(first.id): -100}
)
assert banned.choices[0].message.content == second.token

repetitive = {"model": model, "prompt": "No no no no no no no no", "temperature": 0, "max_tokens": 24}
free, penalised = (
    client.completions.create(**repetitive, frequency_penalty=penalty).choices[0].text for penalty in (0, 2)
)
assert free.split()[0] == penalised.split()[0] and penalised != free, (free, penalised)

batch = client.completions.create(**{**settings, "prompt": ["Hello", settings["prompt"]]})
assert batch.choices[1].text == completion.text

try:
    client.completions.create(model=model, prompt=[5] * 9000, stream=True)
except openai.BadRequestError as error:
    assert error.code == "context_length_exceeded"
else:
    raise AssertionError("a prompt longer than the context was served")

try:
    client.chat.completions.create(model="absent", messages=question)
except openai.NotFoundError as error:
    assert "absent" in error.message
else:
    raise AssertionError("an unknown model was served")
