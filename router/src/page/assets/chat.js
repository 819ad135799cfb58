// The conversation, and the box in which it is written.

import { get, stream } from "./api.js";
import { byId, element } from "./dom.js";
import { Turn } from "./turn.js";

const [transcript, message, model, send] = ["transcript", "message", "model", "send"].map(byId);
let history = [];
/** Stops the reply that is under way. */
let running;

/** Gives a notice if there is nobody to talk to. */
export async function refreshModels() {
  const names = (await get("v1/models")).data.map(({ id }) => id);
  if (!names.length) return "No model is ready.";
  // The one in use stays on offer, so that a chat never moves to another unasked.
  if (history.length && !names.includes(model.value)) names.push(model.value);
  if (String(names) !== String([...model.options].map(({ value }) => value))) {
    model.replaceChildren(...names.map((name) => new Option(name, name, false, name === model.value)));
  }
}

/** Follows the text down, unless the reader has scrolled away. */
function keepingUp(change) {
  const isAtEnd = transcript.scrollHeight - transcript.scrollTop - transcript.clientHeight < 40;
  change();
  if (isAtEnd) transcript.scrollTop = transcript.scrollHeight;
}

async function ask(content) {
  const [chat, question, turn] = [history, { role: "user", content }, new Turn()];
  const system = byId("system").value.trim() ? [{ role: "system", content: byId("system").value }] : [];
  const request = {
    model: model.value,
    messages: [...system, ...chat, question],
    stream: true,
    timings_per_token: true,
    return_progress: true,
  };
  transcript.append(element("div.question", content), turn.element);
  transcript.scrollTop = transcript.scrollHeight;
  let failure, frame;
  try {
    for await (const chunk of stream("v1/chat/completions", request, running.signal)) {
      turn.add(chunk);
      // Once a frame: laying the text out for each token would freeze the page under a fast model.
      frame ??= requestAnimationFrame(() => {
        frame = undefined;
        keepingUp(() => turn.draw());
      });
    }
  } catch (error) {
    failure = running.signal.aborted ? "Stopped." : error.message;
  }
  cancelAnimationFrame(frame);
  keepingUp(() => turn.finish(failure));
  // Templates want the roles to alternate, so a question with no answer goes back into the box.
  const answer = turn.message();
  if (answer) chat.push(question, answer);
  else if (chat === history) message.value ||= content;
}

byId("composer").onsubmit = async (event) => {
  event.preventDefault();
  if (running) return running.abort();
  const content = message.value;
  if (!content.trim()) return;
  [running, message.value, send.textContent] = [new AbortController(), "", "Stop"];
  await ask(content);
  [running, send.textContent] = [undefined, "Send"];
};

message.onkeydown = (event) => {
  // A phone has no Shift to hold, so there Enter starts a new line.
  if (event.key !== "Enter" || event.shiftKey || event.isComposing || matchMedia("(pointer: coarse)").matches) return;
  event.preventDefault();
  if (!running) byId("composer").requestSubmit();
};

byId("show-system").onclick = ({ target }) => {
  byId("system").hidden = !byId("system").hidden;
  target.ariaExpanded = !byId("system").hidden;
};

byId("new-chat").onclick = () => {
  running?.abort();
  history = [];
  transcript.replaceChildren(byId("welcome"));
  message.focus();
};
