"""What the comparison scripts share: servers named on the command line, and POST /completion."""

import argparse
import json
import urllib.request
from typing import Any


def add_servers(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("servers", nargs="+", metavar="NAME=URL", type=lambda text: text.split("=", 1))


def complete(url: str, prompt: list[int], n_predict: int, **settings: object) -> Any:
    body = {"prompt": prompt, "n_predict": n_predict, "temperature": 0, **settings}
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(f"{url}/completion", json.dumps(body).encode(), headers)
    with urllib.request.urlopen(request, timeout=600) as reply:
        return json.load(reply)
