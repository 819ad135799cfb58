// The admin's table of tenants, with their limits and today's usage.

import { get } from "./api.js";
import { byId, count, element, percent, sum } from "./dom.js";

/** Usage is read from etcd, and routers write it there no more often than this. */
const INTERVAL_MS = 5000;
const HEADINGS = ["Tenant", "Limits", "Keys", "Requests", "Prompt tokens", "Reused", "Reply tokens"];
let readAt = -Infinity;

export async function refreshTenants() {
  if (performance.now() - readAt < INTERVAL_MS) return;
  readAt = performance.now();
  const today = new Date().toISOString().slice(0, 10);
  // If etcd is down, the workers are still worth seeing.
  const shown = await Promise.all([get("admin/tenants"), get(`admin/usage?from=${today}`)]).then(
    ([{ tenants }, { usage }]) => table(tenants, usage),
    (error) => element("p", error.message),
  );
  byId("tenants").replaceChildren(shown);
}

function table(tenants, usage) {
  const used = Map.groupBy(usage.filter(({ removed }) => !removed), ({ tenant }) => tenant);
  // The built-in tenants have usage but no record.
  const records = new Map(tenants.map((tenant) => [tenant.name, tenant]));
  const names = [...new Set([...records.keys(), ...used.keys()])].sort();
  if (!names.length) return element("p", "No tenant has been added, and nothing has been used today.");
  const row = (tag, cells) => element("tr", ...cells.map((cell) => element(tag, cell)));
  const body = element("tbody");
  for (const name of names) body.append(row("td", cells(name, records.get(name), used.get(name) ?? [])));
  return element("table", element("thead", row("th", HEADINGS)), body);
}

function cells(name, tenant, usage) {
  const total = (field) => sum(usage, (row) => row[field]);
  const limits = [
    tenant?.requests_per_minute && `${count(tenant.requests_per_minute)} requests/min`,
    tenant?.tokens_per_minute && `${count(tenant.tokens_per_minute)} tokens/min`,
    tenant?.concurrency && `${count(tenant.concurrency)} at once`,
  ];
  return [
    name,
    limits.filter(Boolean).join(", ") || "none",
    tenant ? count(tenant.keys.length) : "–",
    count(total("requests")),
    count(total("prompt_tokens")),
    percent(total("cached_tokens"), total("prompt_tokens")),
    count(total("completion_tokens")),
  ];
}
