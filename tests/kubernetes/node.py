"""Stands in for the scheduler and kubelet: runs the namespace's pods, and reports on them."""

import time
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from control_plane import NAMESPACE, api, run
from pod import Pod


class Node:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.pods: dict[str, Pod] = {}
        self.addresses: dict[str, str] = {}
        (folder / "hosts").touch()
        Path("/run/netns").mkdir(exist_ok=True)
        run("mount -t tmpfs none /run/netns")
        run("ip link set lo up")
        run("ip link add name hub up type bridge")
        run("ip address add 10.88.0.1/24 dev hub")

    def ready(self, container: str) -> list[Pod]:
        return [
            pod for pod in list(self.pods.values()) if pod.is_ready and pod.container["name"] == container
        ]

    def run(self) -> None:
        while True:
            for manifest in api("pods")["items"]:
                self.tend(manifest)
            time.sleep(0.5)

    def tend(self, manifest: Any) -> None:
        name, is_deleted = manifest["metadata"]["name"], "deletionTimestamp" in manifest["metadata"]
        if not (pod := self.pods.get(name)):
            api(f"pods/{name}/binding", {"metadata": {"name": name}, "target": {"name": "here"}})
            self.pods[name] = Pod(manifest, self.address(name, manifest["spec"]), self.folder)
        elif is_deleted and not pod.is_stopping:
            pod.stop()
        elif is_deleted and pod.process.poll() is not None:
            assert pod.process.returncode == 0, f"{name} ended with {pod.process.returncode}"
            api(f"pods/{name}", {"gracePeriodSeconds": 0}, "DELETE")
            del self.pods[name]
        elif is_deleted:
            deadline = datetime.fromisoformat(manifest["metadata"]["deletionTimestamp"])
            assert datetime.now(UTC) < deadline, f"{name} has outlasted its grace period"
        elif pod.process.poll() is not None:
            assert not pod.is_ready, f"{name} has crashed"
            pod.start()
        elif pod.passes_probes() != pod.is_ready:
            pod.is_ready = not pod.is_ready
            now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
            condition = {"type": "Ready", "status": str(pod.is_ready), "lastTransitionTime": now}
            api(f"pods/{name}/status", {"status": {"phase": "Running", "conditions": [condition]}}, "PATCH")

    def address(self, name: str, spec: Any) -> str:
        if name not in self.addresses:
            number = len(self.addresses) + 2
            self.addresses[name] = address = f"10.88.0.{number}"
            run(f"ip netns add {name}")
            run(f"ip link add name port{number} up master hub type veth peer name wire netns {name}")
            run(f"ip -n {name} address add {address}/24 dev wire")
            run(f"ip -n {name} link set wire up")
            run(f"ip -n {name} link set lo up")
            if service := spec.get("subdomain"):
                assert api(f"services/{service}")["spec"]["publishNotReadyAddresses"]
                with (self.folder / "hosts").open("a") as hosts:
                    print(address, f"{name}.{service}.{NAMESPACE}.svc", file=hosts)
        return self.addresses[name]
