#!/usr/bin/env python3
"""Tokens per second over HTTP, by the client's clock, for servers that have llama-server's /completion.

Start the servers on the same model with 8 slots and 4,300 tokens of context for a request. They take
turns, each prompt is new, and the median round is reported.
"""

import argparse
import random
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from completion import add_servers, complete

REPLY_TOKENS = 128
# Random weights write invalid UTF-8, to which llama-server answers 500.
PLAIN_WORDS = [[token, 100] for token in range(1000, 1064)]


def new_prompt(length: int) -> list[int]:
    return [random.randrange(1000, 30000) for _ in range(length)]


def seconds_for(url: str, prompts: list[list[int]], reply_tokens: int) -> float:
    def run(prompt: list[int]) -> None:
        reply = complete(url, prompt, reply_tokens, logit_bias=PLAIN_WORDS)
        if reply["timings"]["predicted_n"] != reply_tokens:
            raise SystemExit(f"{url} stopped early: {reply['timings']}")

    start = time.perf_counter()
    with ThreadPoolExecutor(len(prompts)) as pool:
        list(pool.map(run, prompts))
    return time.perf_counter() - start


def prefill(length: int, url: str) -> float:
    return length / seconds_for(url, [new_prompt(length)], 1)


def decode(streams: int, after: int, url: str) -> float:
    prompts = [new_prompt(after) for _ in range(streams)]
    seconds_for(url, prompts, 1)
    return streams * REPLY_TOKENS / seconds_for(url, prompts, REPLY_TOKENS)


WORK: dict[str, Callable[[str], float]] = {
    "prefill-100": partial(prefill, 100),
    "prefill-512": partial(prefill, 512),
    "prefill-4096": partial(prefill, 4096),
    "decode": partial(decode, 1, 8),
    "decode-8-streams": partial(decode, 8, 8),
    "decode-after-4096": partial(decode, 1, 4096),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_servers(parser)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=WORK, default=list(WORK))
    args = parser.parse_args()

    print(f"{'':<20}" + "".join(f"{name:>12}" for name, _ in args.servers) + f"{'first/best other':>18}")
    for _, url in args.servers:
        prefill(64, url)
    for work in args.only:
        rounds = [[WORK[work](url) for _, url in args.servers] for _ in range(args.rounds)]
        rates = [statistics.median(column) for column in zip(*rounds, strict=True)]
        ratio = rates[0] / max(rates[1:], default=rates[0])
        print(f"{work:<20}" + "".join(f"{rate:>12.1f}" for rate in rates) + f"{ratio:>18.2f}", flush=True)


if __name__ == "__main__":
    main()
