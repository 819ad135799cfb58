#!/usr/bin/env python3
"""`reprise bench run` against NVIDIA's aiperf, on one reprise server. Fails if they are over 10% apart.

Both send new prompts of the same length in a closed loop, and count tokens as the server does.
"""

import json
import random
import sys

from servers import Servers, number, parser_for, print_heading, print_row

USERS, REQUESTS, PROMPT_TOKENS, OUTPUT_TOKENS = 2, 24, 512, 128
TOLERANCE = 0.1
# Our key, and aiperf's.
FIGURES = {
    "First token, mean, ms": ("ttft_ms", "time_to_first_token"),
    "Inter-token, mean, ms": ("itl_ms", "inter_token_latency"),
    "Request, mean, ms": ("request_ms", "request_latency"),
    "Requests/s": ("requests_per_s", "request_throughput"),
    "Generated tokens/s": ("generation_tokens_per_s", "output_token_throughput"),
}


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("model", help="a GGUF file or a Hugging Face folder")
    parser.add_argument("--aiperf", required=True, help="the executable")
    parser.add_argument("--tokenizer", required=True, help="the model's Hugging Face folder, for aiperf")
    args = parser.parse_args()

    with Servers(args) as servers:
        url = servers.serve([args.reprise, "serve", "-m", args.model, "-a", "model", "-t", 1]).url
        flags = f"""profile --url {url} --model model --endpoint-type chat --streaming --concurrency {USERS}
            --request-count {servers.scaled(REQUESTS)} --isl {PROMPT_TOKENS} --osl {OUTPUT_TOKENS}
            --extra-inputs ignore_eos:true --random-seed {random.randrange(1 << 31)} --use-server-token-count
            --workers-max 1 --record-processors 1 --no-server-metrics --no-gpu-telemetry --ui none"""
        servers.client(
            [args.aiperf, *flags.split(), "--tokenizer", args.tokenizer, "--artifact-dir", servers.folder]
        )
        theirs = json.loads((servers.folder / "profile_export_aiperf.json").read_text())
        # aiperf's length leaves out the chat template, and ours includes it.
        prompt_tokens = round(theirs["input_sequence_length"]["avg"])
        ours = servers.bench(
            url, REQUESTS, f"--users {USERS} --prompt-tokens {prompt_tokens} --output-tokens {OUTPUT_TOKENS}"
        )

    print_heading(["Figure", "`reprise bench run`", "aiperf", "Difference"])
    differences = []
    for label, (key, their_key) in FIGURES.items():
        own, other = ours[key]["mean"] if key.endswith("_ms") else ours[key], theirs[their_key]["avg"]
        differences.append(own / other - 1)
        print_row([label, number(own), number(other), f"{differences[-1]:+.1%}"])
    if max(map(abs, differences)) > TOLERANCE:
        sys.exit(f"they are more than {TOLERANCE:.0%} apart")


if __name__ == "__main__":
    main()
