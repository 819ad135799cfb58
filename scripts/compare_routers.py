#!/usr/bin/env python3
"""Two reprise workers against smg and vllm-router over two llama-servers, by `reprise bench run`.

Each worker has half the cores, and each router shares them all. The clusters take turns for several rounds,
starting afresh each time, and each figure is the median. The row of smg over reprise's workers tells the
routing apart from the engine. etcd must be on the PATH.
"""

import argparse
import json
from collections.abc import Callable
from functools import partial
from statistics import median

from servers import DIRECT, HOST, Servers, free_port, number, parser_for, print_heading, print_row

SLOTS, CONTEXT, REQUESTS, MODEL = 8, 2048, 36, "model"
LOAD = f"--scenario chat --users 6 --chats 9 --system-prompts 3 --output-tokens 32-64 --ctx-size {CONTEXT}"
HELLO = {"model": MODEL, "messages": [{"role": "user", "content": "Hello"}], "max_tokens": 1}
POLICIES = {
    # As it comes, the rule leaves its cache only for a worker with dozens fewer requests.
    "cache-aware": "--policy cache_aware",
    "cache-aware, tuned": "--policy cache_aware --balance-abs-threshold 2 --balance-rel-threshold 1.5",
    "round robin": "--policy round_robin",
}


def halves(cpus: list[int]) -> list[list[int]]:
    return [cpus[: len(cpus) // 2], cpus[len(cpus) // 2 :]]


def alike(args: argparse.Namespace, cpus: list[int]) -> list[object]:
    return ["-m", args.model, "-a", MODEL, "-t", len(cpus), "-np", SLOTS, "-ngl", 0]


def reprise_cluster(args: argparse.Namespace, servers: Servers) -> str:
    etcd = servers.etcd()
    for cpus in halves(args.cpus):
        servers.start([args.reprise, "worker", "--etcd", etcd, *alike(args, cpus), "-c", CONTEXT], cpus)
    url = servers.serve([args.reprise, "router", "--etcd", etcd]).url
    servers.wait_until(
        "both workers", lambda: json.load(DIRECT.open(f"{url}/props"))["total_slots"] == 2 * SLOTS
    )
    return url


def peer_cluster(args: argparse.Namespace, router: list[str], worker: list[object], servers: Servers) -> str:
    workers = [servers.serve([*worker, *alike(args, cpus)], cpus).url for cpus in halves(args.cpus)]
    metrics = ["--prometheus-host", HOST, "--prometheus-port", free_port()]
    quiet = ["--log-level", "error", "--worker-startup-check-interval", 1]
    url = servers.serve([*router, *metrics, *quiet, "--worker-urls", *workers]).url
    servers.wait_until("both workers", lambda: len(json.load(DIRECT.open(f"{url}/workers"))["workers"]) == 2)
    servers.wait_for(f"{url}/v1/chat/completions", HELLO)
    return url


def measure(args: argparse.Namespace, start: Callable[[Servers], str]) -> list[float]:
    with Servers(args) as servers:
        run = servers.bench(start(servers), REQUESTS, f'{LOAD} --model {MODEL} --extra {{"temperature":0}}')
    first_token, between = run["ttft_ms"], run["itl_ms"]
    rate, hit_rate = run["generation_tokens_per_s"], run["cache_hit_rate"]
    return [rate, first_token["p50"], first_token["p95"], between["p50"], hit_rate]


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("model", help="a GGUF file")
    for name in ("--llama-server", "--smg", "--vllm-router"):
        parser.add_argument(name, required=True, help="the executable")
    parser.add_argument("--policies", nargs="+", choices=POLICIES, default=list(POLICIES)[:2])
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()

    routers = {"smg": [args.smg, "launch", "--disable-tokenizer-autoload"], "vllm-router": [args.vllm_router]}
    llama_server: list[object] = [args.llama_server, "-c", SLOTS * CONTEXT]
    reprise: list[object] = [args.reprise, "serve", "-c", CONTEXT]
    clusters: dict[str, Callable[[Servers], str]] = {"reprise": partial(reprise_cluster, args)}
    for policy in args.policies:
        flags = POLICIES[policy].split()
        for name, router in routers.items():
            clusters[f"{name} over llama-server, {policy}"] = partial(
                peer_cluster, args, router + flags, llama_server
            )
        clusters[f"smg over `reprise serve`, {policy}"] = partial(
            peer_cluster, args, routers["smg"] + flags, reprise
        )

    rounds = [[measure(args, start) for start in clusters.values()] for _ in range(args.rounds)]
    print_heading(
        ["Cluster", "Generated tokens/s", "First token p50, ms", "p95", "Inter-token p50, ms", "Hit rate"]
    )
    for name, runs in zip(clusters, zip(*rounds, strict=True), strict=True):
        *figures, hit_rate = map(median, zip(*runs, strict=True))
        print_row([name, *map(number, figures), f"{hit_rate:.1%}"])


if __name__ == "__main__":
    main()
