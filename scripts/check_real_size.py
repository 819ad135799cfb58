#!/usr/bin/env python3
"""Serves random weights of Qwen3.5-4B's sizes, and reports the time and the memory that loading them takes.

It needs torch, transformers, 9 GB of disk and 10 GB of memory.
"""

import itertools
import json
import os
import pty
import shutil
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from empty_models import empty_model, write_safetensors
from servers import (
    DIRECT,
    HOST,
    answers,
    free_port,
    number,
    parser_for,
    peak_bytes,
    pinned,
    print_heading,
    print_row,
)

SIZES = {"hidden_size": 2560, "intermediate_size": 9216, "num_hidden_layers": 32, "num_key_value_heads": 4}
TOKENIZER = Path(__file__).parent.parent / "tests/fixtures/llama/tokenizer.json"
NOISE_VALUES = 1 << 24


def write_model(folder: Path) -> int:
    """Returns the size of its weights."""
    model = empty_model("qwen3_5_text", tie_word_embeddings=True, **SIZES)
    model.config.save_pretrained(folder)
    shutil.copy(TOKENIZER, folder)
    noise = (torch.randn(NOISE_VALUES + 1) / 50).bfloat16().view(torch.uint8).numpy().tobytes()
    return write_safetensors(folder, dict(model.named_parameters()), itertools.repeat(noise))


def complete(url: str, prompt: list[int], count: int) -> Any:
    body = json.dumps({"prompt": prompt, "n_predict": count, "temperature": 0, "ignore_eos": True}).encode()
    request = urllib.request.Request(f"{url}/completion", body, {"Content-Type": "application/json"})
    with DIRECT.open(request) as reply:
        return json.load(reply)


def drain(terminal: int, shown: bytearray) -> None:
    with suppress(OSError):
        while part := os.read(terminal, 4096):
            shown += part


def measure(command: list[str], size: int, prompt_tokens: int) -> list[str]:
    port, (terminal, stderr), shown, start = free_port(), pty.openpty(), bytearray(), time.monotonic()
    url, environment = f"http://{HOST}:{port}", os.environ | {"TERM": "xterm"}
    threading.Thread(target=drain, args=(terminal, shown), daemon=True).start()
    with subprocess.Popen([*command, "--port", str(port)], stderr=stderr, env=environment) as server:
        try:
            while not answers(f"{url}/health"):
                if server.poll() is not None:
                    sys.exit(shown.decode(errors="replace")[-2000:])
                time.sleep(0.1)
            seconds, prompt = time.monotonic() - start, list(range(prompt_tokens))
            complete(url, prompt[-3:], 1)
            peak = peak_bytes(server.pid)
            cold, warm = complete(url, prompt, 8), complete(url, prompt, 8)
            assert cold["tokens"] == warm["tokens"] and warm["timings"]["prompt_n"] == 1
        finally:
            server.kill()
    rates = [number(cold["timings"][f"{work}_per_second"]) for work in ["prompt", "predicted"]]
    return [number(seconds), str(shown.count(b"loading ")), f"{peak / 1e9:.2f}", f"{peak / size:.3f}", *rates]


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("types", nargs="*", default=["bf16", "q8_0", "q4_k"])
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        size = write_model(Path(folder))
        print(f"{size / 2e9:.2f} billion weights in {size / 1e9:.2f} GB\n")
        columns = ["Start, s", "Frames of the bar", "Peak memory, GB", "Of the file", "Prompt/s", "Decoded/s"]
        print_heading(["Weights", *columns])
        for kind in args.types:
            flags = ["--ctx-size", "4096", "--cache-ram", "1GiB"] + ["--quantize", kind] * (kind != "bf16")
            command = pinned([args.reprise, "serve", "--model", folder, *flags], args.cpus)
            print_row([kind, *measure(command, size, max(4, round(256 * args.scale)))])


if __name__ == "__main__":
    main()
