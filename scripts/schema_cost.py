#!/usr/bin/env python3
"""What a JSON schema adds to the time that a token takes.

Each reply under the schema is followed by a free one of as many tokens, to the same prompt. Times are
the worker's own, from the first token to the last.
"""

import json
import statistics
import urllib.request
from typing import Any

from servers import DIRECT, Servers, number, parser_for, print_heading, print_row

PAIRS = 60
TEXT = {"type": "string"}
PERSON = {
    "name": TEXT,
    "age": {"type": "integer"},
    "role": {"enum": ["engineer", "teacher", "doctor", "other"]},
    "is_retired": {"type": "boolean"},
    "hobbies": {"type": "array", "items": TEXT, "maxItems": 4},
    "biography": TEXT,
}
SCHEMA = {
    "type": "array",
    "items": {"type": "object", "properties": PERSON, "required": list(PERSON)},
    "minItems": 2,
}
QUESTION = f"Describe three people in JSON, with these fields: {', '.join(PERSON)}."


def chat(url: str, **fields: object) -> Any:
    body = json.dumps({"messages": [{"role": "user", "content": QUESTION}], **fields}).encode()
    request = urllib.request.Request(f"{url}/v1/chat/completions", body, {"Content-Type": "application/json"})
    with DIRECT.open(request) as response:
        return json.load(response)["timings"]


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--quantize", default="q8_0", help="for a model that is not quantized; or none")
    args = parser.parse_args()
    with Servers(args) as servers:
        quantize = [] if args.quantize == "none" else ["--quantize", args.quantize]
        url = servers.serve([args.reprise, "serve", "-m", args.model, "-t", len(args.cpus), *quantize]).url
        pairs = []
        for seed in range(servers.scaled(PAIRS)):
            bound = chat(url, seed=seed, max_tokens=200, json_schema=SCHEMA)
            free = chat(url, seed=seed, max_tokens=bound["predicted_n"], ignore_eos=True)
            pairs.append([timings["predicted_per_token_ms"] for timings in (free, bound)])
    medians = [number(statistics.median(times)) for times in zip(*pairs, strict=True)]
    slower = statistics.median(bound / free - 1 for free, bound in pairs)
    print_heading(["Free, ms a token", "Under the schema", "Slower by"])
    print_row([*medians, f"{slower:.1%}"])


if __name__ == "__main__":
    main()
