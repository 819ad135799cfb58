import assert from "node:assert/strict";
import { test } from "node:test";

import OpenAI from "openai";
import { zodResponseFormat, zodTextFormat } from "openai/helpers/zod";
import { z } from "zod";

import { NO_THINKING, QUESTION, SCHEMA, TOO_LONG, TURNS, WEATHER, model, saying, url } from "./turns.js";

const client = new OpenAI({ baseURL: `${url}/v1`, apiKey: "unused", maxRetries: 0 });

test("openai runs a tool loop on Chat Completions", async () => {
  const messages = [QUESTION];
  const tools = [{ type: "function", function: { ...WEATHER, parameters: SCHEMA } }];
  for (const turn of TURNS) {
    const request = { model, messages, tools, ...saying(turn) };
    const whole = await client.chat.completions.create(request);
    const stream = client.chat.completions.stream({ ...request, stream_options: { include_usage: true } });
    // The helper does not join the pieces of a field that OpenAI lacks.
    let reasoning = "";
    for await (const chunk of stream) reasoning += chunk.choices[0]?.delta.reasoning_content ?? "";
    const streamed = await stream.finalChatCompletion();
    streamed.choices[0].message.reasoning_content = reasoning;
    for (const { message, finish_reason } of [whole.choices[0], streamed.choices[0]]) {
      const inputs = (message.tool_calls ?? []).map((call) => JSON.parse(call.function.arguments));
      assert.deepEqual({ reasoning: message.reasoning_content, text: message.content ?? "", inputs }, turn);
      assert.equal(finish_reason, inputs.length ? "tool_calls" : "stop");
    }
    assert.equal(streamed.usage.prompt_tokens_details.cached_tokens, whole.usage.prompt_tokens - 1);
    const { message } = streamed.choices[0];
    const result = (call) => ({ role: "tool", tool_call_id: call.id, content: "Mild" });
    messages.push(message, ...(message.tool_calls ?? []).map(result));
  }
});

test("openai runs a tool loop on Responses", async () => {
  const input = [QUESTION];
  const tools = [{ type: "function", ...WEATHER, parameters: SCHEMA, strict: false }];
  const callsOf = (response) => response.output.filter((item) => item.type === "function_call");
  for (const turn of TURNS) {
    const request = { model, input, tools, store: false, ...saying(turn) };
    const whole = await client.responses.create(request);
    const streamed = await client.responses.stream(request).finalResponse();
    for (const response of [whole, streamed]) {
      const inputs = callsOf(response).map((call) => JSON.parse(call.arguments));
      const reasoning = response.output[0].content[0].text;
      assert.deepEqual({ reasoning, text: response.output_text, inputs }, turn);
    }
    const result = ({ call_id }) => ({ type: "function_call_output", call_id, output: "Mild" });
    input.push(...streamed.output, ...callsOf(streamed).map(result));
  }
});

test("openai parses structured output on both APIs", async () => {
  const verdict = z.object({ is_warm: z.boolean(), town: z.string().max(8).nullable() });
  const common = { model, seed: 1, ...NO_THINKING };
  const response_format = zodResponseFormat(verdict, "verdict");
  const chat = await client.chat.completions.parse({ ...common, messages: [QUESTION], response_format });
  assert.equal(typeof chat.choices[0].message.parsed.is_warm, "boolean");
  const text = { format: zodTextFormat(verdict, "verdict") };
  const response = await client.responses.parse({ ...common, input: [QUESTION], text });
  assert.equal(typeof response.output_parsed.is_warm, "boolean");
});

test("openai lists the model, and reads refusals", async () => {
  const listed = await Array.fromAsync(client.models.list(), (entry) => entry.id);
  assert.deepEqual(listed, [model]);
  const tooLong = client.chat.completions.create({ model, messages: [TOO_LONG], stream: true });
  await assert.rejects(tooLong, { status: 400, code: "context_length_exceeded" });
  const unknown = client.chat.completions.create({ model: "absent", messages: [QUESTION] });
  await assert.rejects(unknown, { status: 404, message: /absent/ });
});
