"""One pod as a local process: with its own address, user and volumes, as PID 1, on a read-only root."""

import base64
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path
from typing import Any

from control_plane import api, call, run

# The host's programs and libraries stand in for the image.
IMAGE = """--ro-bind /usr /usr --symlink usr/lib /lib --symlink usr/lib64 /lib64 --ro-bind /sys /sys
    --proc /proc --dev /dev --ro-bind /etc/nsswitch.conf /etc/nsswitch.conf"""
GRPC_SERVING = b"\x08\x01"


class Pod:
    def __init__(self, manifest: Any, address: str, folder: Path) -> None:
        self.name, self.spec, self.address = manifest["metadata"]["name"], manifest["spec"], address
        [self.container] = self.spec["containers"]
        self.folder, self.uid = folder, manifest["metadata"]["uid"]
        self.is_ready = self.is_stopping = False
        self.start()

    def start(self) -> None:
        assert self.spec["enableServiceLinks"] is False
        assert self.container["securityContext"]["readOnlyRootFilesystem"]
        user, (program, *arguments) = self.spec["securityContext"], self.container["command"]
        binary = os.environ["REPRISE_BINARY"] if program == "reprise" else shutil.which(program)
        line = f"ip netns exec {self.name} bwrap --unshare-pid --as-pid-1 --cap-add ALL --clearenv {IMAGE}"
        command = [
            *line.split(),
            "--perms",
            "0755",
            "--dir",
            "/opt",
            "--ro-bind",
            str(binary),
            f"/opt/{program}",
        ]
        command += ["--ro-bind", str(self.folder / "hosts"), "/etc/hosts", "--chmod", "0755", "/etc"]
        for mount in self.container["volumeMounts"]:
            path = mount["mountPath"]
            command += ["--perms", "0755", "--dir", path]
            command += [
                "--ro-bind" if mount.get("readOnly") else "--bind",
                str(self.volume(mount["name"])),
                path,
            ]
        for name, value in self.environment().items():
            command += ["--setenv", name, value]
        command += ["--remount-ro", "/", "/usr/bin/setpriv"]
        command += [f"--reuid={user['runAsUser']}", f"--regid={user['runAsGroup']}"]
        command += ["--clear-groups", f"/opt/{program}", *arguments, *self.container.get("args", [])]
        log = (self.folder / f"{self.name}.log").open("a")
        self.process = subprocess.Popen(command, stdout=log, stderr=log)

    def stop(self) -> None:
        self.is_stopping, self.is_ready = True, False
        if self.process.poll() is None:
            os.kill(int(run(f"pgrep --parent {self.process.pid}")), signal.SIGTERM)

    def environment(self) -> dict[str, str]:
        fields, variables = {"status.podIP": self.address, "metadata.name": self.name}, dict[str, str]()
        for entry in self.container["env"]:
            value = entry.get("value") or fields[entry["valueFrom"]["fieldRef"]["fieldPath"]]
            variables[entry["name"]] = re.sub(r"\$\((\w+)\)", lambda found: variables[found[1]], value)
        return variables

    def volume(self, name: str) -> Path:
        [volume] = (volume for volume in self.spec["volumes"] if volume["name"] == name)
        claim = volume.get("persistentVolumeClaim", {}).get("claimName")
        path = self.folder / "volumes" / (claim or f"{self.uid}-{name}")
        path.mkdir(parents=True, exist_ok=True)
        os.chown(path, 0, self.spec["securityContext"]["fsGroup"])
        path.chmod(0o775)
        if secret := volume.get("secret"):
            data = api(f"secrets/{secret['secretName']}")["data"]
            for item in secret.get("items") or [{"key": key, "path": key} for key in data]:
                (path / item["path"]).write_bytes(base64.b64decode(data[item["key"]]))
        return path

    def url(self, probe: str = "readinessProbe") -> str:
        target = self.container[probe]["httpGet"]
        [port] = (port["containerPort"] for port in self.container["ports"] if port["name"] == target["port"])
        return f"{target['scheme'].lower()}://{self.address}:{port}"

    def passes_probes(self) -> bool:
        return all(self.passes(name) for name in self.container if name.endswith("Probe"))

    def passes(self, probe: str) -> bool:
        if grpc := self.container[probe].get("grpc"):
            service = grpc["service"].encode()
            message = bytes([0x0A, len(service)]) + service
            line = f"""curl --silent --noproxy * --http2-prior-knowledge --data-binary @-
                -H content-type:application/grpc
                http://{self.address}:{grpc["port"]}/grpc.health.v1.Health/Check"""
            frame = len(message).to_bytes(5, "big") + message
            reply: bytes = subprocess.run(line.split(), input=frame, capture_output=True).stdout
            return reply.endswith(GRPC_SERVING)
        try:
            return bool(call(self.url(probe) + self.container[probe]["httpGet"]["path"]))
        except OSError:
            return False
