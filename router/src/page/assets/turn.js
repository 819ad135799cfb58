// One reply as it streams in: its reasoning, its text, and what it cost.

import { bar, count, duration, element, percent } from "./dom.js";

/** A fenced block, with its contents as the one group. */
const CODE = /\n*^```[^\n]*\n([\s\S]*?)\n?^```$\n*/m;

/** Adds what `box` lacks of `text`, and so leaves the reader's selection alone. */
function extend(box, text) {
  const shown = box.firstChild ?? box.appendChild(new Text());
  shown.appendData(text.slice(shown.length));
}

export class Turn {
  #asked = performance.now();
  #firstTokenMs;
  #thoughts = "";
  #text = "";
  /** The latest chunk that has timings or progress. */
  #report = {};
  #reasoning = element("details.reasoning", element("summary", "Reasoning"), element("div"));
  #answer = element("div.answer");
  #figures = element("div.figures");
  element = element("div.turn", this.#reasoning, this.#answer, this.#figures);

  constructor() {
    this.element.ariaBusy = true;
    this.#reasoning.hidden = true;
    this.#reasoning.open = true;
  }

  add(chunk) {
    const { content, reasoning_content: thought } = chunk.choices[0]?.delta ?? {};
    if (content || thought) this.#firstTokenMs ??= performance.now() - this.#asked;
    if (content && !this.#text) this.#reasoning.open = false;
    this.#thoughts += thought ?? "";
    this.#text += content ?? "";
    if (chunk.timings || chunk.prompt_progress) this.#report = chunk;
  }

  draw() {
    this.#reasoning.hidden = !this.#thoughts;
    extend(this.#reasoning.lastChild, this.#thoughts);
    extend(this.#answer, this.#text);
    const { timings, prompt_progress: progress, choices } = this.#report;
    if (timings) this.#showTimings(timings, choices[0]?.finish_reason);
    else if (progress) this.#figures.textContent = `Reading the prompt: ${percent(progress.processed, progress.total)}`;
  }

  finish(failure) {
    this.draw();
    this.element.ariaBusy = false;
    const parts = this.#text.split(CODE);
    this.#answer.replaceChildren(...parts.map((part, at) => (at % 2 ? element("pre.card", part) : part)));
    if (failure) this.element.append(element("p.error", failure));
  }

  /** Exactly as it came, so that the next prompt matches the cache. */
  message() {
    const [content, thoughts] = [this.#text, this.#thoughts];
    return (content || thoughts) && { role: "assistant", content, reasoning_content: thoughts || undefined };
  }

  #showTimings({ worker, cache_n: reused, prompt_n: evaluated, predicted_per_second: speed, moves }, reason) {
    const prompt = reused + evaluated;
    const figure = (name, value, label) => element(name, element("b", value), ` ${label}`);
    const figures = [
      element("span.worker", worker),
      element("span.reuse", bar(reused, prompt), figure("span", count(reused), `of ${count(prompt)} tokens reused`)),
      this.#firstTokenMs && figure("span", duration(this.#firstTokenMs), "to first token"),
      speed && figure("span.speed", speed < 10 ? speed.toFixed(1) : count(speed), "tokens/s"),
      moves && figure("span", count(moves), moves > 1 ? "moves" : "move"),
      reason === "length" && element("span", "cut at the length limit"),
    ];
    this.#figures.replaceChildren(...figures.filter(Boolean));
  }
}
