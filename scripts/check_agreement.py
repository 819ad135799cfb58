#!/usr/bin/env python3
"""`reprise bench run` against NVIDIA's aiperf. Fails if they are over 10% apart.

They take turns at one server: first a router over a mock worker with known delays, and then a real model.
Both send new prompts of the same length in a closed loop, and count tokens as the server does.
etcd must be on the PATH.
"""

import argparse
import json
import random
import sys
from statistics import mean

from servers import Servers, number, parser_for, print_heading, print_row

# One user. Which of two prompts that arrive together is evaluated first is a race, with a large effect.
USERS, REQUESTS, PROMPT_TOKENS, OUTPUT_TOKENS = 1, 4, 256, 64
# SmolLM2's. aiperf's --isl leaves the chat template out, and our length includes it.
TEMPLATE_TOKENS = 30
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


def mock(args: argparse.Namespace, servers: Servers) -> tuple[str, str, int]:
    router = servers.router_over_mock(args.tokenizer, MOCK_TTFT_MS, MOCK_ITL_MS)
    return f"Mock of {MOCK_TTFT_MS} and {MOCK_ITL_MS} ms", router.url, 1


def model(args: argparse.Namespace, servers: Servers) -> tuple[str, str, int]:
    # aiperf is several processes, which would slow a server that shared a core with them.
    servers.cpus = args.cpus[:1]
    # The tools send different words, which would be drafted differently.
    steady = ["--draft-max", 0]
    return (
        "Model",
        servers.serve([args.reprise, "serve", "-m", args.model, "-a", MODEL, "-t", 1, *steady]).url,
        5,
    )


def turn(args: argparse.Namespace, servers: Servers, url: str) -> list[list[float]]:
    """Each figure as we measure it and as aiperf does. We run before and after it, which cancels drift."""
    flags = f"""profile --url {url} --model {MODEL} --endpoint-type chat --streaming --concurrency {USERS}
        --request-count {servers.scaled(REQUESTS)} --isl {PROMPT_TOKENS} --osl {OUTPUT_TOKENS}
        --extra-inputs ignore_eos:true --random-seed {random.randrange(1 << 31)} --use-server-token-count
        --workers-max 1 --record-processors 1 --no-server-metrics --no-gpu-telemetry --ui none"""
    load = (
        f"--users {USERS} --prompt-tokens {PROMPT_TOKENS + TEMPLATE_TOKENS} --output-tokens {OUTPUT_TOKENS}"
    )
    before = servers.bench(url, REQUESTS, load)
    servers.client(
        [args.aiperf, *flags.split(), "--tokenizer", args.tokenizer, "--artifact-dir", servers.folder]
    )
    theirs = json.loads((servers.folder / "profile_export_aiperf.json").read_text())
    runs = [before, servers.bench(url, REQUESTS, load)]
    return [
        [mean(run[key]["mean"] if key.endswith("_ms") else run[key] for run in runs), theirs[other]["avg"]]
        for key, other in FIGURES.values()
    ]


def differences(args: argparse.Namespace, servers: Servers, name: str, url: str, turns: int) -> list[float]:
    found, results = [], [turn(args, servers, url) for _ in range(turns)]
    for label, pairs in zip(FIGURES, zip(*results, strict=True), strict=True):
        own, other = map(mean, zip(*pairs, strict=True))
        found.append(own / other - 1)
        print_row([f"{name}: {label}", number(own), number(other), f"{found[-1]:+.1%}"])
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
