#!/usr/bin/env python3
"""What requests cost `reprise router` in CPU time, user and system, with HTTP in and gRPC out.

The worker is `reprise bench mock-worker`, and the load is `reprise bench run`. The router has one core.
etcd must be on the PATH.
"""

from servers import Servers, number, parser_for, print_heading, print_row

SHORT = "--users 64 --prompt-tokens 64-1024"
# Each grows from nothing to 200K tokens, so its mean turn has 100K.
CHAT = "--users 1 --scenario chat --system-tokens 0 --output-tokens 4"
# Requests, flags, and what the cost is divided by.
WORK = {
    "A request of 64 to 1,024 tokens, with one token back": (
        20_000,
        f"{SHORT} --output-tokens 1",
        "requests",
    ),
    "A streamed token, among 64 streams": (256, f"{SHORT} --output-tokens 1000", "tokens"),
    "A turn of a chat, 200 messages on average": (400, f"{CHAT} --turns 200 --prompt-tokens 986", "requests"),
    "A turn of a chat, 800 messages on average": (800, f"{CHAT} --turns 800 --prompt-tokens 236", "requests"),
    "A new prompt of 100K tokens": (200, "--users 1 --prompt-tokens 100000 --output-tokens 4", "requests"),
}


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("tokenizer", help="a Hugging Face folder with a tokenizer and a chat template")
    args = parser.parse_args()

    with Servers(args) as servers:
        router = servers.router_over_mock(args.tokenizer, ttft_ms=1, itl_ms=4)
        # Keeps the client off the router's core.
        servers.cpus = args.cpus[:1]
        print_heading(["Work", "Mean prompt, tokens", "CPU time, µs", "Per second of one core"])
        for label, (requests, flags, unit) in WORK.items():
            before = router.cpu_seconds()
            run = servers.bench(router.url, requests, flags)
            sent = run["requests"]["sent"]
            cost = (router.cpu_seconds() - before) / (
                sent if unit == "requests" else run["tokens"]["generated"]
            )
            print_row([label, *map(number, [run["tokens"]["prompt"] / sent, cost * 1e6, 1 / cost])])


if __name__ == "__main__":
    main()
