#!/usr/bin/env python3
"""`reprise bench run` against NVIDIA's aiperf. Fails if they are over 10% apart.

They take turns at one server: first a router over a mock worker with known delays, and then a real model.
Both send new prompts of the same length in a closed loop, and count tokens as the server does.
etcd must be on the PATH.
"""

import argparse
import json
import random
import re
import statistics
import sys

from servers import Servers, number, parser_for, print_heading, print_row

USERS, REQUESTS, PROMPT_TOKENS, OUTPUT_TOKENS = 2, 12, 256, 128
MOCK_TTFT_MS, MOCK_ITL_MS = 300, 5
# What `mock-worker` calls its model.
MODEL = "mock"
TOLERANCE = 0.1
# Our key, and aiperf's.
FIGURES = {
    "first token, ms": ("ttft_ms", "time_to_first_token"),
    "inter-token, ms": ("itl_ms", "inter_token_latency"),
    "request, ms": ("request_ms", "request_latency"),
    "generated tokens/s": ("generation_tokens_per_s", "output_token_throughput"),
}


def mock(args: argparse.Namespace, servers: Servers) -> tuple[str, str]:
    router = servers.router_over_mock(args.tokenizer, MOCK_TTFT_MS, MOCK_ITL_MS)
    return f"Mock of {MOCK_TTFT_MS} and {MOCK_ITL_MS} ms", router.url


def model(args: argparse.Namespace, servers: Servers) -> tuple[str, str]:
    # aiperf is several processes, which would slow a server that shared a core with them.
    servers.cpus = args.cpus[:1]
    return "Model", servers.serve([args.reprise, "serve", "-m", args.model, "-a", MODEL, "-t", 1]).url


def differences(args: argparse.Namespace, servers: Servers, name: str, url: str) -> list[float]:
    flags = f"""profile --url {url} --model {MODEL} --endpoint-type chat --streaming --concurrency {USERS}
        --request-count {servers.scaled(REQUESTS)} --isl {PROMPT_TOKENS} --osl {OUTPUT_TOKENS}
        --extra-inputs ignore_eos:true --random-seed {random.randrange(1 << 31)} --use-server-token-count
        --workers-max 1 --record-processors 1 --no-server-metrics --no-gpu-telemetry --ui none"""
    # Ours warms the server up before it measures, and aiperf does not.
    servers.bench(url, 1, "--prompt-tokens 64 --output-tokens 2")
    servers.client(
        [args.aiperf, *flags.split(), "--tokenizer", args.tokenizer, "--artifact-dir", servers.folder]
    )
    theirs = json.loads((servers.folder / "profile_export_aiperf.json").read_text())
    # aiperf's --isl leaves out the chat template, and our length includes it.
    lengths = (
        f"--prompt-tokens {round(theirs['input_sequence_length']['avg'])} --output-tokens {OUTPUT_TOKENS}"
    )
    ours = servers.bench(url, REQUESTS, f"--users {USERS} {lengths}")

    found = []
    for label, (key, their_key) in FIGURES.items():
        own, other = ours[key]["mean"] if key.endswith("_ms") else ours[key], theirs[their_key]["avg"]
        found.append(own / other - 1)
        print_row([f"{name}: {label}", number(own), number(other), f"{found[-1]:+.1%}"])
    # If these differ too, the server changed its speed, and neither tool measured wrongly.
    log = "".join(path.read_text() for path in servers.logs.values())
    times = [int(ms) for ms in re.findall(rf"generated={OUTPUT_TOKENS} .*?ms=(\d+)", log)]
    other, own = statistics.mean(times[: len(times) // 2]), statistics.mean(times[len(times) // 2 :])
    print_row(
        [f"{name}: request in the server's log, ms", number(own), number(other), f"{own / other - 1:+.1%}"]
    )
    return found


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument(
        "tokenizer", help="a Hugging Face folder with the model's tokenizer and chat template"
    )
    parser.add_argument("model", nargs="?", help="a GGUF file or a folder; without it only the mock is run")
    parser.add_argument("--aiperf", required=True, help="the executable")
    args = parser.parse_args()

    print_heading(["Mean", "`reprise bench run`", "aiperf", "Difference"])
    found = []
    for start in [mock, model] if args.model else [mock]:
        with Servers(args) as servers:
            found += differences(args, servers, *start(args, servers))
    if max(map(abs, found)) > TOLERANCE:
        sys.exit(f"they are more than {TOLERANCE:.0%} apart")


if __name__ == "__main__":
    main()
