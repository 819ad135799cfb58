// Vercel's `ai` checks every reply and event against its own schemas, and runs the tool loop itself.

import assert from "node:assert/strict";
import { test } from "node:test";

import { createAnthropic } from "@ai-sdk/anthropic";
import { createOpenResponses } from "@ai-sdk/open-responses";
import { createOpenAI } from "@ai-sdk/openai";
import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
import { generateText, isStepCount, streamText, tool } from "ai";
import { z } from "zod";

import { QUESTION, TURNS, WEATHER, model, saying, url } from "./turns.js";

const PROVIDERS = {
  anthropic: createAnthropic,
  openai: createOpenAI,
  "openai-compatible": (options) => createOpenAICompatible({ ...options, name: "reprise", includeUsage: true }),
  "open-responses": (options) => createOpenResponses({ ...options, name: "reprise", url: `${url}/v1/responses` }),
};

const weather = tool({
  description: WEATHER.description,
  inputSchema: z.object({ town: z.string() }),
  execute: ({ town }) => `Mild in ${town}`,
});

/** Adds each turn's grammar, since not every provider passes on a field that it does not know. */
function scripted() {
  const turns = TURNS.values();
  return (address, request) => {
    const body = JSON.stringify({ ...JSON.parse(request.body), ...saying(turns.next().value) });
    return fetch(address, { ...request, body });
  };
}

for (const [name, createProvider] of Object.entries(PROVIDERS)) {
  for (const run of [generateText, streamText]) {
    test(`ai's ${run.name} runs a tool loop through @ai-sdk/${name}`, async () => {
      const provider = createProvider({ baseURL: `${url}/v1`, apiKey: "unused", fetch: scripted() });
      const result = await run({
        model: provider(model),
        messages: [QUESTION],
        tools: { weather },
        stopWhen: isStepCount(TURNS.length),
        maxOutputTokens: 999,
        maxRetries: 0,
        // Otherwise it refers to earlier replies by their ids.
        providerOptions: { openai: { store: false } },
      });
      const steps = await result.steps;
      const read = (step) => [step.text, step.toolResults.map((result) => result.input), step.finishReason];
      const expected = ({ text, inputs }) => [text, inputs, inputs.length ? "tool-calls" : "stop"];
      assert.deepEqual(steps.map(read), TURNS.map(expected));
      // That provider reads only summaries of reasoning, so it neither shows ours nor sends it back.
      if (name === "openai") return;
      assert.deepEqual(
        steps.map((step) => step.reasoningText),
        TURNS.map((turn) => turn.reasoning),
      );
      for (const [before, step] of steps.slice(1).entries()) {
        const cached = step.usage.inputTokenDetails.cacheReadTokens;
        assert(cached >= steps[before].usage.inputTokens, `only ${cached} tokens were reused`);
      }
    });
  }
}
