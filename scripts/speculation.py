#!/usr/bin/env python3
"""One stream's decoding with and without speculative decoding. Fails unless the replies are the same.

The two servers take turns at each prompt, several times, and the quickest time of each counts.
"""

import json
import sys
import urllib.request
from pathlib import Path
from typing import Any

from servers import DIRECT, Servers, number, parser_for, print_heading, print_row

ROUNDS, TOKENS = 4, 128
ROOT = Path(__file__).parent.parent
TOPICS = ["Write a story about a lighthouse.", "Explain how tides work.", "Plan a week in Portugal."]


def copying(file: str) -> dict[str, Any]:
    text = (ROOT / file).read_text()[:1200]
    return {"prompt": f"{text}\n\nThe same text again:\n\n{text[:120]}", "temperature": 0}


def asking(topic: str, temperature: float) -> dict[str, Any]:
    prompt = f"<|im_start|>user\n{topic}<|im_end|>\n<|im_start|>assistant\n"
    return {"prompt": prompt, "temperature": temperature}


WORK = {
    "Copies from the prompt": [copying("LICENSE"), copying("scripts/servers.py")],
    "New text, greedy": [asking(topic, 0) for topic in TOPICS],
    "New text, at temperature 1": [asking(topic, 1) for topic in TOPICS],
}


def complete(url: str, fields: dict[str, Any]) -> Any:
    body = json.dumps(fields | {"n_predict": TOKENS, "ignore_eos": True, "seed": 1}).encode()
    with DIRECT.open(urllib.request.Request(f"{url}/completion", body)) as reply:
        return json.load(reply)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("model", help="a trained model with a ChatML template")
    args = parser.parse_args()

    with Servers(args) as servers:
        serve = [args.reprise, "serve", "-m", args.model, "--device", "cpu"]
        urls = [servers.serve([*serve, *flags]).url for flags in ([], ["--draft-max", "0"])]
        print_heading(["Reply", "Tokens/s", "With `--draft-max 0`", "×"])
        for label, prompts in WORK.items():
            times = [0.0, 0.0]
            for prompt in prompts:
                replies = [complete(url, prompt) for _ in range(servers.scaled(ROUNDS)) for url in urls]
                if len({reply["content"] for reply in replies}) > 1:
                    sys.exit(f"the replies to {prompt} differ")
                for side in range(2):
                    times[side] += min(reply["timings"]["predicted_ms"] for reply in replies[side::2])
            rates = [1e3 * (TOKENS - 1) * len(prompts) / time for time in times]
            print_row([label, *map(number, rates), f"{rates[0] / rates[1]:.2f}"])


if __name__ == "__main__":
    main()
