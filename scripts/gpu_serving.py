"""Part of gpu_report.py: a router and two workers on the first GPU serve a chat, and one worker is killed.

The model has random weights at Llama-3.1-8B's sizes, or with the argument `small` at sizes for the emulator.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from servers import DIRECT, Servers

Json = dict[str, Any]
WORKERS = ["first", "second"]
SCHEMA = {"type": "object", "properties": {"side": {"enum": ["left", "right"]}}, "required": ["side"]}
SAMPLING: dict[str, Json] = {
    "greedy": {"temperature": 0},
    "top-k 40": {},
    "top-k 40 with logprobs": {"logprobs": True, "top_logprobs": 5},
    "top-k 40 under a grammar": {"grammar": "root ::= [a-m]+"},
    "the whole vocabulary": {"top_k": 0},
}


def require(holds: bool, what: str) -> None:
    print(f"{'ok' if holds else 'FAILED'}: {what}", flush=True)
    if not holds:
        sys.exit(1)


def question(text: str) -> list[Json]:
    return [{"role": "user", "content": text}]


class Client:
    def __init__(self, url: str) -> None:
        self.url = url

    def send(self, messages: list[Json], fields: Json) -> Any:
        body = json.dumps({"messages": messages, "seed": 1} | fields).encode()
        headers = {"Content-Type": "application/json"}
        return DIRECT.open(urllib.request.Request(f"{self.url}/v1/chat/completions", body, headers))

    def chat(self, messages: list[Json], **fields: Any) -> Any:
        with self.send(messages, fields) as response:
            return json.load(response)

    def stream(self, messages: list[Json], **fields: Any) -> Iterator[Json]:
        with self.send(messages, fields | {"stream": True}) as response:
            yield from (json.loads(line[6:]) for line in response if line.startswith(b"data: {"))


def check_reuse(client: Client) -> None:
    messages, earlier = question("one two three " * 12), 0
    for turn in range(3):
        reply = client.chat(messages, max_tokens=4, ignore_eos=True)
        prompt, cached = reply["usage"]["prompt_tokens"], reply["timings"]["cache_n"]
        require(cached >= earlier, f"turn {turn + 1} reused {cached} of its {prompt} tokens")
        messages, earlier = [*messages, reply["choices"][0]["message"], *question("and then")], prompt - 1


def check_selection(client: Client) -> None:
    """Without top-k the host gets whole rows, so the two ways check each other."""
    schema = {
        "type": "json_schema",
        "json_schema": {"name": "side", "schema": SCHEMA | {"additionalProperties": False}},
    }
    fields = {
        "response_format": schema,
        "logprobs": True,
        "top_logprobs": 5,
        "max_tokens": 100,
        "cache_prompt": False,
    }
    on_gpu, on_host = (
        client.chat(question("which side"), **fields, **sampling)["choices"][0]
        for sampling in ({"top_k": 1}, {"top_k": 0, "min_p": 1.0})
    )
    require(
        json.loads(on_gpu["message"]["content"])["side"] in ["left", "right"], "a reply keeps to its schema"
    )
    require(
        on_gpu["message"] == on_host["message"], "the GPU and the host choose the same tokens under a mask"
    )
    ours, theirs = (
        [
            entry["logprob"]
            for token in choice["logprobs"]["content"]
            for entry in [token, *token["top_logprobs"]]
        ]
        for choice in (on_gpu, on_host)
    )
    worst = max(abs(one - other) for one, other in zip(ours, theirs, strict=True))
    require(worst < 1e-3, f"their {len(ours)} log probabilities differ by at most {worst:.6f}")


def time_decoding(client: Client, tokens: int, crowd: int) -> None:
    def generate(stream: int, fields: Json) -> int:
        reply = client.chat(question(f"stream {stream}"), max_tokens=tokens, ignore_eos=True, **fields)
        return int(reply["usage"]["completion_tokens"])

    print(f"Tokens per second over HTTP, in replies of {tokens}, for 1 and {crowd} streams:")
    with ThreadPoolExecutor(crowd) as pool:
        for name, fields in [("to warm up", {}), *SAMPLING.items()]:
            rates = []
            for streams in 1, crowd:
                start = time.perf_counter()
                generated = sum(pool.map(generate, range(streams), [fields] * streams))
                rates.append(generated / (time.perf_counter() - start))
            print(f"  {name:<28}{rates[0]:>9.1f}{rates[1]:>9.1f}", flush=True)


def check_failover(client: Client, workers: dict[str, subprocess.Popen[bytes]], tokens: int) -> None:
    fields = {"max_tokens": tokens, "ignore_eos": True, "logprobs": True, "timings_per_token": True}
    received, killed, timings = 0, None, Json()
    for chunk in client.stream(question("go on and on"), **fields, grammar="root ::= [a-z]+"):
        received += len((chunk["choices"][0].get("logprobs") or {}).get("content") or [])
        timings = chunk.get("timings", timings)
        if received >= 3 and killed is None:
            killed = timings["worker"]
            workers[killed].kill()
    require(timings["moves"] == 1 and timings["worker"] != killed, "a reply moved when its worker was killed")
    require(received == tokens, f"{received} of its {tokens} tokens arrived")


def main() -> None:
    size = sys.argv[1:]
    subprocess.run(["gpu_check", "write", *size], check=True)
    with Servers(
        argparse.Namespace(reprise="reprise", cpus=sorted(os.sched_getaffinity(0)), scale=1)
    ) as servers:
        etcd, workers = servers.etcd(), {}
        flags = ["--model", "random.gguf", "--device", "cuda:0", "--cache-ram", "64MiB" if size else "2GiB"]

        def start_worker(name: str) -> None:
            start = time.perf_counter()
            workers[name] = servers.start(["reprise", "worker", "--etcd", etcd, "--name", name, *flags])
            log = servers.logs[workers[name]]
            servers.wait_until(name, lambda: "placed 1 replica" in log.read_text())
            checked = re.findall(r"cuda:0 agrees with the CPU.*", log.read_text())[0]
            print(f"The {name} worker started in {time.perf_counter() - start:.1f} s: {checked}")

        start_worker(WORKERS[0])
        client = Client(servers.serve(["reprise", "router", "--etcd", etcd]).url)
        check_reuse(client)
        check_selection(client)
        time_decoding(client, *((2, 2) if size else (256, 16)))
        start_worker(WORKERS[1])
        check_failover(client, workers, 24 if size else 1000)


if __name__ == "__main__":
    main()
