#!/usr/bin/env python3
"""Checks and times reprise on this host's first GPU, within ten minutes, and writes one report.

Run it from the archive that scripts/gpu_bundle.sh makes. Its status is 1 if any part failed.
"""

import argparse
import importlib.util
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

BUNDLE = Path(__file__).resolve().parent
PARTS = ["tests", "parity", "speed", "serving", "scaling", "baseline"]
# Checks that time nothing share the GPU.
CHECKS_AT_ONCE = min(8, len(os.sched_getaffinity(0)))


@dataclass
class Outcome:
    title: str
    status: str
    seconds: float = 0
    output: str = ""


class Runner:
    def __init__(self, folder: str, seconds: int) -> None:
        self.folder = folder
        self.deadline = time.monotonic() + seconds
        self.environment = os.environ | {
            "PATH": f"{BUNDLE / 'bin'}:{os.environ['PATH']}",
            # The tests find their models from here, and fail where they would otherwise be skipped.
            "CARGO_MANIFEST_DIR": str(BUNDLE / "engine"),
            "CI": "true",
        }

    def run(self, title: str, *command: str) -> Outcome:
        start = time.monotonic()
        # In a session of its own, so that the servers it starts end with it.
        with subprocess.Popen(
            command,
            cwd=self.folder,
            env=self.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            start_new_session=True,
        ) as process:
            try:
                output = process.communicate(timeout=max(0, self.deadline - start))[0]
                status = "passed" if process.returncode == 0 else "FAILED"
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                output, status = process.communicate()[0], "FAILED: out of time"
            except KeyboardInterrupt:
                os.killpg(process.pid, signal.SIGKILL)
                raise
        print(f"{title}: {status}", flush=True)
        return Outcome(title, status, time.monotonic() - start, output.strip())

    def checks(self, parts: list[str], size: list[str]) -> list[Outcome]:
        commands: list[tuple[str, ...]] = []
        if "tests" in parts:
            for binary, module in ("reprise_engine", "cuda::tests::a_model"), ("engine", "gpu::"):
                listed = subprocess.check_output([BUNDLE / "bin" / binary, module, "--list"], text=True)
                names = [
                    line.removesuffix(": test") for line in listed.splitlines() if line.endswith(": test")
                ]
                commands += [(name.split("::")[-1], binary, "--exact", name, "--nocapture") for name in names]
        if "parity" in parts:
            commands.append(("Every type against the reference", "gpu_check", "parity", *size))
        with ThreadPoolExecutor(CHECKS_AT_ONCE) as pool:
            return list(pool.map(lambda command: self.run(*command), commands))


def describe_host() -> str:
    cpu = next(
        line for line in subprocess.check_output(["lscpu"], text=True).splitlines() if "Model name" in line
    )
    query = ["nvidia-smi", "--query-gpu=name,driver_version,memory.total", "--format=csv,noheader"]
    gpus = subprocess.run(query, capture_output=True, text=True).stdout if shutil.which(query[0]) else "none"
    commit, cpus = (BUNDLE / "commit").read_text().strip(), len(os.sched_getaffinity(0))
    return f"- Commit: {commit}\n- GPU: {gpus.strip()}\n- CPU: {cpu.split(':')[1].strip()}, {cpus} threads"


def render(outcomes: list[Outcome]) -> str:
    rows = [f"| {outcome.title} | {outcome.status} | {outcome.seconds:.0f} |" for outcome in outcomes]
    table = "\n".join(["| Part | Result | Seconds |", "|---|---|--:|", *rows])
    outputs = [f"## {outcome.title}\n\n```\n{outcome.output}\n```" for outcome in outcomes if outcome.output]
    return "\n\n".join(["# reprise on a GPU", describe_host(), table, *outputs]) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, help="the parts to run")
    parser.add_argument("--small", action="store_true", help="take sizes that the emulator can bear")
    parser.add_argument("--seconds", type=int, default=590, help="after which the parts that are left fail")
    parser.add_argument("--out", type=Path, default="gpu-report.md")
    args = parser.parse_args()
    size = ["small"] if args.small else []

    with tempfile.TemporaryDirectory() as folder:
        runner = Runner(folder, args.seconds)
        outcomes = runner.checks(args.only, size)
        if "speed" in args.only:
            outcomes.append(runner.run("Reuse and speed", "gpu_check", "reuse", "speed", *size))
        if "serving" in args.only:
            outcomes.append(runner.run("Serving", sys.executable, str(BUNDLE / "gpu_serving.py"), *size))
        if "scaling" in args.only:
            outcomes.append(runner.run("CPU scaling", "gpu_check", "scaling", *size))
        if "baseline" in args.only:
            title = "The card's ceilings, and transformers"
            if args.small or not all(map(importlib.util.find_spec, ["torch", "transformers"])):
                outcomes.append(Outcome(title, "skipped: it needs a real GPU, torch and transformers"))
            else:
                outcomes.append(runner.run(title, sys.executable, str(BUNDLE / "baseline.py")))
    args.out.write_text(render(outcomes))
    print(f"wrote {args.out}")
    sys.exit(any(outcome.status.startswith("FAILED") for outcome in outcomes))


if __name__ == "__main__":
    main()
