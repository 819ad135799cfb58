import assert from "node:assert/strict";
import { test } from "node:test";

import Anthropic from "@anthropic-ai/sdk";
import { zodOutputFormat } from "@anthropic-ai/sdk/helpers/zod";
import { z } from "zod";

import { NO_THINKING, QUESTION, SCHEMA, TOO_LONG, TURNS, WEATHER, model, saying, url } from "./turns.js";

const client = new Anthropic({ baseURL: url, apiKey: "unused", maxRetries: 0 });

test("@anthropic-ai/sdk runs a tool loop", async () => {
  const messages = [QUESTION];
  const prompt = { model, messages, system: "Be brief.", tools: [{ ...WEATHER, input_schema: SCHEMA }] };
  const blocks = (message, type) => message.content.filter((block) => block.type === type);
  for (const turn of TURNS) {
    const counted = await client.messages.countTokens(prompt);
    const request = { ...prompt, max_tokens: 999, ...saying(turn) };
    const whole = await client.messages.create(request);
    const streamed = await client.messages.stream(request).finalMessage();
    for (const message of [whole, streamed]) {
      const text = blocks(message, "text")[0]?.text ?? "";
      const inputs = blocks(message, "tool_use").map((call) => call.input);
      assert.deepEqual({ reasoning: message.content[0].thinking, text, inputs }, turn);
      assert.equal(message.stop_reason, inputs.length ? "tool_use" : "end_turn");
      const { input_tokens, cache_read_input_tokens, cache_creation_input_tokens } = message.usage;
      assert.equal(input_tokens + cache_read_input_tokens + cache_creation_input_tokens, counted.input_tokens);
    }
    assert.equal(streamed.usage.input_tokens, 1);
    const result = (call) => ({ type: "tool_result", tool_use_id: call.id, content: "Mild" });
    messages.push(
      { role: "assistant", content: streamed.content },
      { role: "user", content: blocks(streamed, "tool_use").map(result) },
    );
  }
});

test("@anthropic-ai/sdk parses structured output", async () => {
  const output_config = { format: zodOutputFormat(z.object({ is_warm: z.boolean() })) };
  const request = { model, messages: [QUESTION], max_tokens: 999, output_config, seed: 1, ...NO_THINKING };
  assert.equal(typeof (await client.messages.parse(request)).parsed_output.is_warm, "boolean");
});

test("@anthropic-ai/sdk reads a refusal", async () => {
  const tooLong = client.messages.create({ model, max_tokens: 1, messages: [TOO_LONG] });
  await assert.rejects(tooLong, { status: 400, message: /prompt is too long/, requestID: /./ });
});
