// A tool loop for every client. A grammar makes the model say each reply, so the model may be a random one.
// The server must have a template with Hermes's calls and `<think>`.

import assert from "node:assert/strict";

export const { REPRISE_URL: url, REPRISE_TEST_MODEL: model } = process.env;
assert(url && model, "`cargo test --test binary node_clients` starts a server for these tests");

export const QUESTION = { role: "user", content: "Where is it warmest?" };
export const WEATHER = { name: "weather", description: "Today's" };
export const SCHEMA = { type: "object", properties: { town: { type: "string" } }, required: ["town"] };
export const TOO_LONG = { role: "user", content: "~".repeat(99_999) };
export const NO_THINKING = { chat_template_kwargs: { enable_thinking: false } };

export const TURNS = [
  { reasoning: "Ask both.", text: "Looking.", inputs: [{ town: "Tromsø" }, { town: 'The "Hague"' }] },
  { reasoning: "One more.", text: "", inputs: [{ town: "Rome" }] },
  { reasoning: "Clear.", text: "Rome.", inputs: [] },
];

/** The request field that forces a turn. */
export function saying({ reasoning, text, inputs }) {
  const call = ({ town }) =>
    `<tool_call>\n{"name": "weather", "arguments": {"town": ${JSON.stringify(town)}}}\n</tool_call>`;
  const parts = [text, ...inputs.map(call)].filter(Boolean);
  return { grammar: `root ::= ${JSON.stringify(`<think>\n${reasoning}\n</think>\n\n${parts.join("\n")}`)}` };
}
