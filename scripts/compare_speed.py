#!/usr/bin/env python3
"""reprise against llama.cpp and ik_llama.cpp, on the same cores and model files, by `reprise bench run`.

The servers take turns at each kind of work, for several rounds, and each figure is the median. A peer that is
run with and without flash attention counts with the better of its two figures. Speculative decoding is
off here, since random weights loop.
"""

import argparse
import json
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from servers import Server, Servers, answers, number, parser_for, peak_bytes, pinned, print_heading, print_row

SLOTS, CONTEXT, LONG_CONTEXT = 10, 4608, 32_768
# Random weights write invalid UTF-8, to which llama-server answers 500.
PLAIN_WORDS = {"logit_bias": [[token, 100] for token in range(1000, 1064)], "temperature": 0}


@dataclass(frozen=True)
class Row:
    label: str
    read: Callable[[Any], float]
    is_cost: bool = False


@dataclass
class Work:
    requests: int
    flags: str
    rows: list[Row]
    loses_a_core: bool = False


def prefill(tokens: int) -> Row:
    return Row(f"Prefill, {tokens:,} tokens", lambda run: 1e3 * tokens / run["ttft_ms"]["p50"])


def decode(label: str) -> Row:
    return Row(label, lambda run: 1e3 / run["itl_ms"]["p50"])


def streams(count: int) -> Work:
    row = Row(f"Decode, {count} streams", lambda run: count * 1e3 / run["itl_ms"]["p50"])
    return Work(count, f"--users {count} --prompt-tokens 8 --output-tokens 48", [row])


def alone(requests: int, prompt: int, output: int, *rows: Row, loses_a_core: bool = False) -> Work:
    flags = f"--users 1 --prompt-tokens {prompt} --output-tokens {output}"
    return Work(requests, flags, list(rows), loses_a_core)


WORK = {
    "decode": alone(1, 8, 48, decode("Decode, one stream")),
    "crowded": alone(1, 8, 32, decode("Decode, a core taken"), loses_a_core=True),
    "few": streams(3),
    "streams": streams(8),
    "short": alone(2, 77, 1, prefill(77)),
    "prefill": alone(1, 512, 1, prefill(512)),
    "long": alone(1, 4096, 64, prefill(4096), decode("Decode after 4,096")),
    "chat": Work(
        30,
        "--scenario chat --users 10 --turns 3 --system-prompts 2 --system-tokens 900 "
        "--prompt-tokens 32 --output-tokens 32",
        [
            Row("Ten chats, generated tokens/s", lambda run: run["generation_tokens_per_s"]),
            Row("Ten chats, mean first token, ms", lambda run: run["ttft_ms"]["mean"], is_cost=True),
            Row("Ten chats, longest pause, ms", lambda run: run["chunk_gap_ms"]["max"], is_cost=True),
        ],
    ),
    "32k": alone(1, 32_000, 64, prefill(32_000), decode("Decode after 32,000")),
}
# What earlier work has left in ik_llama.cpp's cache slows it down, so these get servers of their own.
HEAVY = ["long", "chat", "32k"]
START = Row("Start to first token, ms", float, is_cost=True)
PEAK = Row("Peak memory, MB", float, is_cost=True)


@dataclass
class Contender:
    server: Server
    start_ms: float


def start(args: argparse.Namespace, servers: Servers, model: Path) -> list[Contender]:
    slots, context = (1, LONG_CONTEXT) if "32k" in args.only else (SLOTS, CONTEXT)
    alike = ["-t", len(args.cpus), "-np", slots, "-ngl", 0]
    # The peers read only GGUF, so a folder is set against the file of the same name.
    gguf = model.with_suffix(".gguf")
    commands = [("reprise", [args.reprise, "serve", "-m", model, *alike, "-c", context, "--draft-max", 0])]
    for name, peer in peers(args).items():
        command = [*peer, "-m", gguf, *alike, "-c", slots * context]
        commands += [(name, [*command, "-fa", setting]) for setting in args.flash_attn]
    # So that none of them waits for the disk.
    subprocess.run(["cat", gguf, *model.glob("*")], stdout=subprocess.DEVNULL, check=True)
    contenders = []
    for name, command in commands:
        began, server = time.monotonic(), servers.serve(command)
        assert answers(f"{server.url}/completion", {"prompt": [1], "n_predict": 1} | PLAIN_WORDS), name
        contenders.append(Contender(server, 1e3 * (time.monotonic() - began)))
    return contenders


def peers(args: argparse.Namespace) -> dict[str, list[object]]:
    found: dict[str, list[object]] = {"llama.cpp": [args.llama_server]}
    return found | ({"ik_llama.cpp": [args.ik_llama_server, "-rtr"]} if args.ik_llama_server else {})


def run_round(args: argparse.Namespace, model: Path, names: list[str]) -> Iterator[tuple[Row, list[float]]]:
    """Each row with the figure of each contender, on servers that start afresh."""
    extra = json.dumps(PLAIN_WORDS, separators=(",", ":"))
    with Servers(args) as servers:
        contenders = start(args, servers, model)
        for work in (WORK[name] for name in names):
            flags = f"{work.flags} --ctx-size {LONG_CONTEXT} --timeout 1h --extra {extra}"
            with Servers(args) as others:
                if work.loses_a_core:
                    others.start(["sh", "-c", "while :; do :; done"], args.cpus[-1:])
                runs = [servers.bench(it.server.url, work.requests, flags) for it in contenders]
            yield from ((row, list(map(row.read, runs))) for row in work.rows)
        yield START, [it.start_ms for it in contenders]
        yield PEAK, [peak_bytes(it.server.process.pid) / 1e6 for it in contenders]


def measure(args: argparse.Namespace, model: Path, before_round: Callable[[], None]) -> dict[str, list[str]]:
    """For each row our figure and then each peer's, with how many times better ours is."""
    rounds: dict[Row, list[list[float]]] = defaultdict(list)
    light = [name for name in args.only if name not in HEAVY]
    for names in filter(None, [light, *([name] for name in HEAVY if name in args.only)]):
        # Memory is judged after the heaviest work.
        rounds.pop(PEAK, None)
        # The chats take minutes, which evens out the machine's drift by itself.
        for _ in range(1 if names == ["chat"] else args.rounds):
            before_round()
            for row, figures in run_round(args, model, names):
                rounds[row].append(figures)
    in_order = sorted(rounds, key=lambda row: row in (START, PEAK))
    return {
        row.label: cells(args, row, list(map(median, zip(*rounds[row], strict=True)))) for row in in_order
    }


def cells(args: argparse.Namespace, row: Row, figures: list[float]) -> list[str]:
    (ours, *others), settings = figures, len(args.flash_attn)
    shown = [number(ours)]
    for first in range(0, len(others), settings):
        best = (min if row.is_cost else max)(others[first : first + settings])
        shown += [number(best), f"{best / ours if row.is_cost else ours / best:.2f}"]
    return shown


def print_table(args: argparse.Namespace, model: Path) -> None:
    probe = pinned([Path(args.reprise).parent / "examples/ceilings"], args.cpus)
    ceilings: list[dict[str, float]] = []
    rows = measure(args, model, lambda: ceilings.append(json.loads(subprocess.check_output(probe))))
    print()
    print_heading([model.name, "reprise", *(cell for name in peers(args) for cell in (name, "×"))])
    for label, row in rows.items():
        print_row([label, *row])
    print("\nCeilings before each round, G/s:")
    for name in ceilings[0]:
        print(f"{name}:", ", ".join(number(found[name] / 1e9) for found in ceilings), flush=True)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("models", nargs="+", type=Path, help="GGUF files with SmolLM2's vocabulary")
    parser.add_argument("--llama-server", required=True, help="the executable")
    parser.add_argument("--ik-llama-server", help="the executable")
    parser.add_argument("--flash-attn", nargs="+", choices=["on", "off"], default=["on", "off"])
    parser.add_argument("--only", nargs="+", choices=WORK, default=list(WORK)[:-1])
    parser.add_argument("--brief", action="store_true", help="a line for each model: our figures, and ratios")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()

    for index, model in enumerate(args.models):
        if not args.brief:
            print_table(args, model)
            continue
        rows = measure(args, model, lambda: None)
        if index == 0:
            print_heading(["Model", *rows])
        print_row([model.name, *(f"{row[0]} ({', '.join(row[2::2])})" for row in rows.values())])


if __name__ == "__main__":
    main()
