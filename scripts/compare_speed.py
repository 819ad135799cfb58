#!/usr/bin/env python3
"""reprise against llama-server, on the same cores and model file, by `reprise bench run`.

The servers take turns at each kind of work. llama-server runs with and without flash attention, and
the better of its two figures counts.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from servers import Servers, number, parser_for, print_heading, print_row

SLOTS, CONTEXT = 8, 4608
# Random weights write invalid UTF-8, to which llama-server answers 500.
PLAIN_WORDS = {"logit_bias": [[token, 100] for token in range(1000, 1064)]}


@dataclass
class Row:
    label: str
    read: Callable[[Any], float]
    is_time: bool = False


def prefill(label: str) -> Row:
    return Row(
        label, lambda run: run["tokens"]["prompt"] / run["requests"]["sent"] / run["ttft_ms"]["p50"] * 1e3
    )


def decode(label: str) -> Row:
    return Row(label, lambda run: 1e3 / run["itl_ms"]["p50"])


def generation(label: str) -> Row:
    return Row(label, lambda run: run["generation_tokens_per_s"])


def serving(name: str) -> list[Row]:
    return [
        generation(f"{name}, generated tokens/s"),
        Row(f"{name}, first token p50, ms", lambda run: run["ttft_ms"]["p50"], is_time=True),
        Row(f"{name}, between chunks p99, ms", lambda run: run["chunk_gap_ms"]["p99"], is_time=True),
    ]


WORK = {
    "prefill-100": (9, "--users 1 --prompt-tokens 100 --output-tokens 1", [prefill("Prefill, 100 tokens")]),
    "prefill-512": (5, "--users 1 --prompt-tokens 512 --output-tokens 1", [prefill("Prefill, 512")]),
    "long": (
        1,
        "--users 1 --prompt-tokens 4096 --output-tokens 128",
        [prefill("Prefill, 4,096"), decode("Decode after 4,096")],
    ),
    "decode": (3, "--users 1 --prompt-tokens 8 --output-tokens 128", [decode("Decode, one stream")]),
    "streams": (8, "--users 8 --prompt-tokens 8 --output-tokens 128", [generation("Decode, 8 streams")]),
    "single": (12, "--users 8", serving("Single turns")),
    "chat": (16, "--users 4 --scenario chat --system-prompts 2", serving("Chat")),
}


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("model", help="a GGUF file")
    parser.add_argument("--llama-server", required=True, help="the executable")
    parser.add_argument("--only", nargs="+", choices=WORK, default=list(WORK))
    parser.add_argument("--random-weights", action="store_true", help="keep the replies to plain words")
    args = parser.parse_args()
    extra = json.dumps(
        {"temperature": 0} | (PLAIN_WORDS if args.random_weights else {}), separators=(",", ":")
    )

    with Servers(args) as servers:
        alike = ["-m", args.model, "-t", len(args.cpus), "-np", SLOTS]
        ours = servers.serve([args.reprise, "serve", *alike, "-c", CONTEXT, "--device", "cpu"])
        peer = [args.llama_server, *alike, "-c", SLOTS * CONTEXT, "-ngl", 0]
        peers = [servers.serve([*peer, "-fa", setting]) for setting in ("on", "off")]
        print_heading(["Work", "reprise", "llama-server", "Times better"])
        for requests, flags, rows in (WORK[name] for name in args.only):
            flags += f" --ctx-size {CONTEXT} --extra {extra}"
            runs = [servers.bench(server.url, requests, flags) for server in (ours, *peers)]
            for row in rows:
                own, *others = map(row.read, runs)
                best = min(others) if row.is_time else max(others)
                print_row(
                    [row.label, number(own), number(best), f"{best / own if row.is_time else own / best:.1f}"]
                )


if __name__ == "__main__":
    main()
