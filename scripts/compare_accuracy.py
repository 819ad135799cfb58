#!/usr/bin/env python3
"""How far servers' log probabilities are from those of transformers in f32, along a text.

At evenly spaced positions it reports the worst difference among the 20 likeliest tokens, and the mean
KL divergence over those 20 and one bucket for all the rest.
"""

import argparse
import json
import math
import urllib.request
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

COMPARED = 20
REQUESTED = 100


def complete(url: str, prompt: list[int], n_predict: int, **settings: object) -> Any:
    body = {"prompt": prompt, "n_predict": n_predict, "temperature": 0, **settings}
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(f"{url}/completion", json.dumps(body).encode(), headers)
    with urllib.request.urlopen(request, timeout=600) as reply:
        return json.load(reply)


def compare(url: str, prompt: list[int], truth: torch.Tensor) -> tuple[float, float]:
    reply = complete(url, prompt, 1, n_probs=REQUESTED, logit_bias=[[1000, 100]])
    theirs = {entry["id"]: entry["logprob"] for entry in reply["completion_probabilities"][0]["top_logprobs"]}
    likeliest = truth.topk(COMPARED).indices.tolist()
    pairs = [(float(truth[token]), theirs[token]) for token in likeliest if token in theirs]
    rest_true, rest_theirs = (max(1e-7, 1 - sum(map(math.exp, side))) for side in zip(*pairs, strict=True))
    divergence = sum(math.exp(true) * (true - served) for true, served in pairs)
    divergence += rest_true * math.log(rest_true / rest_theirs)
    return max(abs(true - served) for true, served in pairs), divergence


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="the float model: a folder or a hub name")
    parser.add_argument("text", type=Path)
    parser.add_argument("servers", nargs="+", metavar="NAME=URL", type=lambda text: text.split("=", 1))
    parser.add_argument("--tokens", type=int, default=2048)
    parser.add_argument("--every", type=int, default=4)
    args = parser.parse_args()

    tokens = AutoTokenizer.from_pretrained(args.model).encode(args.text.read_text())[: args.tokens]
    model = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32)
    with torch.no_grad():
        truth = model(torch.tensor([tokens])).logits[0].log_softmax(-1)
    for name, url in args.servers:
        ends = range(1, len(tokens), args.every)
        worst, divergences = zip(*(compare(url, tokens[:end], truth[end - 1]) for end in ends), strict=True)
        print(f"{name:<24} worst {max(worst):.4f}   KL {sum(divergences) / len(ends):.6f}", flush=True)


if __name__ == "__main__":
    main()
