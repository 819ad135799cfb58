#!/usr/bin/env python3
"""What a flood from one tenant does to another: first-token times, memory, and the time to refuse.

It measures the server's capacity, and then times a light tenant twice: beside a tenant that keeps the
server busy, and beside the same tenant sending ten times the capacity. Neither has any limit set.
"""

import argparse
import json
import os
import resource
import secrets
import statistics
import subprocess
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from servers import DIRECT, Server, Servers, number, parser_for, print_heading, print_row

HEAVY = "--prompt-tokens 128-384 --output-tokens 16-48"
LIGHT = "--prompt-tokens 128 --output-tokens 4"
# Shares of the capacity in the heavy tenant's requests. The light tenant's are half their size.
BUSY, FLOOD, LIGHT_RATE = 0.6, 10.0, 0.3
BURST = 700


def enrol(servers: Servers, server: Server, name: str) -> str:
    for words in (["tenant", "add"], ["key", "create"]):
        command = [servers.reprise, *words, name, "--url", server.url]
        key = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return key.strip()


def run_for(servers: Servers, server: Server, seconds: float, flags: str) -> Any:
    return servers.bench(server.url, 10**6, f"{flags} --duration {seconds * servers.scale}s")


def resident_mib(server: Server) -> float:
    pages = int(Path(f"/proc/{server.process.pid}/statm").read_text().split()[1])
    return pages * resource.getpagesize() / 2**20


def refusal_ms(server: Server, key: str) -> float | None:
    """None if the request was let in."""
    body = json.dumps({"prompt": "word " * 256, "n_predict": 1}).encode()
    request = urllib.request.Request(f"{server.url}/completion", body, {"x-api-key": key})
    start = time.perf_counter()
    try:
        DIRECT.open(request, timeout=2).close()
    except urllib.error.HTTPError:
        return 1e3 * (time.perf_counter() - start)
    except TimeoutError:
        pass
    return None


def measure(servers: Servers, args: argparse.Namespace) -> None:
    own = ["--state-dir", servers.folder / "state", "--cache-ram", "256MiB", *args.flags.split()]
    server = servers.serve([servers.reprise, "serve", "--model", args.model, *own])
    light, heavy = (enrol(servers, server, name) for name in ("light", "heavy"))
    capacity = run_for(servers, server, 15, f"--api-key {heavy} {HEAVY} --users 16")["requests_per_s"]
    print(f"Capacity: {number(capacity)} requests a second\n")

    def load(pace: str) -> subprocess.Popen[bytes]:
        flags = f"--api-key {heavy} {HEAVY} {pace} --duration 1h --timeout 1h --seed 1"
        return servers.start([servers.reprise, "bench", "run", "--url", server.url, *flags.split()])

    def time_light() -> Any:
        return run_for(servers, server, 60, f"--api-key {light} {LIGHT} --rate {LIGHT_RATE * capacity}")

    others = load(f"--rate {BUSY * capacity}")
    busy = time_light()
    others.kill()
    servers.logs.pop(others)

    # A burst fills the queues, which on a slow machine the flood alone would take minutes to do.
    load(f"--users {BURST} --requests {BURST}")
    load(f"--rate {FLOOD * capacity} --max-in-flight 5000")
    servers.wait_until("a refusal", lambda: refusal_ms(server, heavy) is not None)
    memory, refusals = [], []
    with ThreadPoolExecutor() as pool:
        flooded = pool.submit(time_light)
        while not flooded.done():
            memory.append(resident_mib(server))
            refusals.append(refusal_ms(server, heavy))
            time.sleep(0.2)

    print_heading(["Beside", "Light requests", "First token p50, ms", "p95, ms"])
    for name, run in [("A busy tenant", busy), ("A flood", flooded.result())]:
        print_row(
            [name, str(run["requests"]["succeeded"]), *(number(run["ttft_ms"][p]) for p in ("p50", "p95"))]
        )
    print(f"\nThe flood multiplies p95 by {flooded.result()['ttft_ms']['p95'] / busy['ttft_ms']['p95']:.2f}.")
    print(f"Memory during the flood: {number(memory[0])} MiB at first, {number(max(memory))} at most.")
    cuts = statistics.quantiles([ms for ms in refusals if ms is not None], n=20)
    print(f"A refusal takes {number(cuts[9])} ms at p50, and {number(cuts[18])} at p95.")


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--flags", default="--quantize q8_0", help="more flags for `reprise serve`")
    args = parser.parse_args()
    os.environ["REPRISE_ADMIN_KEY"] = secrets.token_hex()
    with Servers(args) as servers:
        measure(servers, args)


if __name__ == "__main__":
    main()
