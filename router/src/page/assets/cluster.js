// The admin's view of workers and their caches.

import { get } from "./api.js";
import { bar, byId, bytes, count, element, filling, percent, sum } from "./dom.js";
import { refreshTenants } from "./tenants.js";

const HISTORY_LENGTH = 30;
/** Tokens a second, oldest first. */
const rates = { prefill_tokens: [], decode_tokens: [] };
let earlier;

export async function refreshCluster() {
  const { workers, queued } = await get("status");
  const entries = workers.flatMap(({ address, replicas }) => replicas.map((it) => [`${address} ${it.replica}`, it]));
  measureRates(new Map(entries));
  showTotals(entries.map(([, replica]) => replica), queued);
  workers.sort((a, b) => a.model.localeCompare(b.model) || a.name.localeCompare(b.name, "en", { numeric: true }));
  byId("workers").replaceChildren(...workers.map(workerCard));
  await refreshTenants();
  if (!workers.length) return "No worker is registered.";
}

/** Replica by replica, since they come and go, and count from 0 after a restart. */
function measureRates(replicas) {
  const seconds = (performance.now() - earlier?.at) / 1000;
  if (seconds < 1) return;
  for (const [name, history] of Object.entries(earlier ? rates : {})) {
    const gain = ([id, now]) => Math.max(0, now[name] - (earlier.replicas.get(id) ?? now)[name]);
    history.push(sum([...replicas], gain) / seconds);
    history.splice(0, history.length - HISTORY_LENGTH);
  }
  earlier = { at: performance.now(), replicas };
}

function showTotals(replicas, queued) {
  const total = (name) => sum(replicas, (replica) => replica[name]);
  const tile = (label, value, below) => element("div.card", element("small", label), element("b", value), below);
  const note = (text) => element("small", text);
  const rate = (label, history) => {
    const columns = history.map((value) => filling("height", value, Math.max(...history)));
    return tile(label, history.length ? count(history.at(-1)) : "–", element("div.history", ...columns));
  };
  const ready = replicas.filter(({ draining }) => !draining).length;
  byId("totals").replaceChildren(
    tile("Replicas ready", count(ready), note(`${count(total("slots"))} slots`)),
    tile("Running", count(total("running")), note(`${count(total("waiting") + queued)} waiting`)),
    tile("Hit rate", percent(total("reused_tokens"), total("prompt_tokens")), note(`${count(total("reused_tokens"))} reused`)),
    tile("Cache", bytes(total("memory_used_bytes")), note(`of ${bytes(total("memory_capacity_bytes"))}`)),
    rate("Prompt tokens/s", rates.prefill_tokens),
    rate("Reply tokens/s", rates.decode_tokens),
  );
}

function workerCard({ name, address, model, registered, problem, replicas }) {
  let state = element("span.state.ready", registered ? "ready" : "ready, no lease");
  if (replicas.some(({ draining }) => draining)) state = element("span.state", "draining");
  if (!replicas.length) state = element("span.state.down", "down");
  return element(
    "div.card",
    element("h3", element("span", name), state),
    element("small", address === name ? model : `${model} at ${address}`),
    problem && element("p.error", problem),
    ...replicas.map(replicaMeters),
  );
}

function replicaMeters(replica) {
  const meter = (label, part, whole, text) => [element("dt", label), element("dd", bar(part, whole)), element("dd", text)];
  const tier = (label, used, capacity) => (capacity ? meter(label, used, capacity, `${bytes(used)} of ${bytes(capacity)}`) : []);
  const { running, waiting, slots, reused_tokens: reused, prompt_tokens: prompt } = replica;
  return element(
    "dl",
    ...meter("Slots", running, slots, `${running} of ${slots}${waiting ? `, ${waiting} waiting` : ""}`),
    ...tier("Memory", replica.memory_used_bytes, replica.memory_capacity_bytes),
    ...tier("Disk", replica.disk_used_bytes, replica.disk_capacity_bytes),
    ...meter("Hit rate", reused, prompt, percent(reused, prompt)),
  );
}
