// Calls to the router, with the key that this tab holds.

export const getKey = () => sessionStorage.getItem("key") ?? "";
export const setKey = (key) => sessionStorage.setItem("key", key.trim());

/** Throws the server's own message, with its `status`. */
async function call(path, options) {
  const headers = { "content-type": "application/json" };
  if (getKey()) headers.authorization = `Bearer ${getKey()}`;
  const response = await fetch(path, { ...options, headers });
  if (response.ok) return response;
  const body = await response.json().catch(() => null);
  const message = body?.error?.message ?? `the server answered ${response.status}`;
  throw Object.assign(new Error(message), { status: response.status });
}

export const get = async (path) => (await call(path, { signal: AbortSignal.timeout(10_000) })).json();

/** Yields the data of each server-sent event. */
export async function* stream(path, request, signal) {
  const response = await call(path, { method: "POST", body: JSON.stringify(request), signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const lines = (unfinished + read.value).split("\n");
    unfinished = lines.pop();
    for (const line of lines.filter((line) => line.startsWith("data: "))) {
      if (line === "data: [DONE]") return;
      const data = JSON.parse(line.slice("data: ".length));
      if (data.error) throw new Error(data.error.message);
      yield data;
    }
  }
  throw new Error("the reply was cut short");
}
