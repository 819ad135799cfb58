"""What the measuring scripts share: servers on loopback, `reprise bench run`, and Markdown tables."""

import argparse
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

HOST = "127.0.0.1"
START_SECONDS = 120
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def parser_for(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--reprise", default="target/release/reprise", help="the executable")
    parser.add_argument(
        "--cpus",
        type=lambda text: [int(cpu) for cpu in text.split(",")],
        default=sorted(os.sched_getaffinity(0))[:2],
        help="for the servers, such as 0,1; the client takes any others (default: the first two)",
    )
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the number of requests")
    return parser


def free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return int(listener.getsockname()[1])


def answers(url: str, body: object = None) -> bool:
    data = None if body is None else json.dumps(body).encode()
    try:
        with DIRECT.open(urllib.request.Request(url, data, {"Content-Type": "application/json"}), timeout=30):
            return True
    except OSError:
        return False


@dataclass
class Server:
    url: str
    process: subprocess.Popen[bytes]

    def cpu_seconds(self) -> float:
        user, system = Path(f"/proc/{self.process.pid}/stat").read_text().rsplit(")")[-1].split()[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def peak_bytes(pid: int) -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0])


class Servers(ExitStack):
    """Stops what it has started on leaving the `with` block."""

    def __init__(self, args: argparse.Namespace) -> None:
        super().__init__()
        self.reprise: str = args.reprise
        self.cpus: list[int] = args.cpus
        self.scale: float = args.scale
        self.logs: dict[subprocess.Popen[bytes], Path] = {}

    def __enter__(self) -> Self:
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        return self

    def start(self, command: Sequence[object], cpus: Sequence[int] = ()) -> subprocess.Popen[bytes]:
        path = self.folder / f"{len(self.logs)}.log"
        with path.open("wb") as log:
            process = subprocess.Popen(pinned(command, cpus or self.cpus), stdout=log, stderr=log)
        self.logs[process] = path
        self.callback(process.wait)
        self.callback(process.kill)
        return process

    def serve(self, command: Sequence[object], cpus: Sequence[int] = ()) -> Server:
        """Adds --host and --port to the command, and waits until it is healthy."""
        port = free_port()
        server = Server(f"http://{HOST}:{port}", self.start([*command, "--host", HOST, "--port", port], cpus))
        self.wait_for(f"{server.url}/health")
        return server

    def etcd(self) -> str:
        url, peers = (f"http://{HOST}:{free_port()}" for _ in range(2))
        own = ["--listen-client-urls", url, "--advertise-client-urls", url, "--listen-peer-urls", peers]
        self.start(["etcd", "--data-dir", self.folder / "etcd", *own])
        self.wait_for(f"{url}/health")
        return url

    def router_over_mock(self, tokenizer: str, ttft_ms: int, itl_ms: int) -> Server:
        """The router has the first core."""
        etcd = self.etcd()
        delays = ["--ttft", f"{ttft_ms}ms", "--itl", f"{itl_ms}ms"]
        self.start(
            [self.reprise, "bench", "mock-worker", "--etcd", etcd, "--tokenizer", tokenizer, *delays],
            self.cpus[1:],
        )
        return self.serve([self.reprise, "router", "--etcd", etcd], self.cpus[:1])

    def wait_for(self, url: str, body: object = None) -> None:
        self.wait_until(url, lambda: answers(url, body))

    def wait_until(self, what: str, holds: Callable[[], bool]) -> None:
        deadline = time.monotonic() + START_SECONDS
        while not holds():
            ended = [process for process in self.logs if process.poll() is not None]
            if ended or time.monotonic() > deadline:
                log = self.logs[(ended or list(self.logs))[-1]].read_text(errors="replace")
                sys.exit(f"{what} did not come up:\n{log[-2000:]}")
            time.sleep(0.02)

    def scaled(self, requests: int) -> int:
        return max(1, round(requests * self.scale))

    def client(self, command: Sequence[object]) -> None:
        cpus = sorted(os.sched_getaffinity(0) - set(self.cpus)) or self.cpus
        done = subprocess.run(
            pinned(command, cpus), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        if done.returncode != 0:
            sys.exit(f"{command[0]} failed:\n{done.stdout[-2000:]}")

    def bench(self, url: str, requests: int, flags: str) -> Any:
        """The JSON of a run. No flag's value has a space in it."""
        path = self.folder / "run.json"
        extent = ["--requests", self.scaled(requests), "--duration", "1h"]
        self.client([self.reprise, "bench", "run", "--url", url, "--json", path, *extent, *flags.split()])
        run = json.loads(path.read_text())
        if run["failures"]:
            print(f"The next figures leave out failures at {url}: {run['failures']}", flush=True)
        return run


def pinned(command: Sequence[object], cpus: Sequence[int]) -> list[str]:
    return ["taskset", "--cpu-list", ",".join(map(str, cpus)), *map(str, command)]


def number(value: float) -> str:
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def print_row(cells: Iterable[str]) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)


def print_heading(cells: Sequence[str]) -> None:
    print_row(cells)
    print("|---|" + "--:|" * (len(cells) - 1))
