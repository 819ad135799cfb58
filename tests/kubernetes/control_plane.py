"""A real API server and its controllers, on loopback."""

import json
import os
import secrets
import ssl
import subprocess
import time
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import Any

SERVER = "https://127.0.0.1:6443"
NAMESPACE = "llm"
TOKEN = secrets.token_hex()
CONTROLLERS = "deployment,replicaset,statefulset,serviceaccount,disruption"
PATIENCE_SECONDS = 300
# Every server here has a certificate that was made a moment ago, and kubelet's probes check none either.
UNCHECKED = ssl._create_unverified_context()


def run(line: str, *more: str, stdin: str | None = None) -> str:
    return subprocess.check_output([*line.split(), *more], input=stdin, text=True)


def call(url: str, body: Any = None, key: str = "", method: str | None = None) -> Any:
    kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
    headers = {"content-type": kind} | ({"authorization": f"Bearer {key}"} if key else {})
    request = urllib.request.Request(url, body and json.dumps(body).encode(), headers, method=method)
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=UNCHECKED)
    )
    with opener.open(request, timeout=60) as response:
        return json.load(response)


def api(path: str, body: Any = None, method: str | None = None) -> Any:
    return call(f"{SERVER}/api/v1/namespaces/{NAMESPACE}/{path}", body, TOKEN, method)


def eventually(what: str, holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline:
        try:
            if holds():
                return
        except OSError:
            pass
        time.sleep(0.5)
    raise TimeoutError(f"gave up waiting until {what}")


def start_daemon(folder: Path, line: str) -> None:
    log = (folder / f"{line.split()[0]}.log").open("w")
    subprocess.Popen(line.split(), cwd=folder, stdout=log, stderr=log)


def start(folder: Path) -> None:
    """Afterwards helm and kubectl act on a namespace that admits only restricted pods."""
    os.environ["KUBECONFIG"] = str(folder / "kubeconfig")
    run(f"kubectl config set-cluster here --server={SERVER} --insecure-skip-tls-verify")
    run(f"kubectl config set-credentials admin --token={TOKEN}")
    run(f"kubectl config set-context here --cluster=here --user=admin --namespace={NAMESPACE}")
    run("kubectl config use-context here")
    (folder / "tokens").write_text(f"{TOKEN},admin,admin,system:masters\n")
    run(f"openssl genrsa -out {folder}/accounts.key 2048")
    start_daemon(folder, "etcd")
    start_daemon(
        folder,
        """kube-apiserver --etcd-servers=http://127.0.0.1:2379 --cert-dir=. --token-auth-file=tokens
        --bind-address=127.0.0.1 --advertise-address=10.88.0.1 --service-cluster-ip-range=10.96.0.0/24
        --service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key
        --service-account-issuer=https://kubernetes.default.svc""",
    )
    eventually("the API server is up", lambda: call(f"{SERVER}/api/v1/namespaces/default", key=TOKEN))
    start_daemon(
        folder,
        f"""kube-controller-manager --kubeconfig=kubeconfig --leader-elect=false --secure-port=0
        --controllers={CONTROLLERS}""",
    )
    run(f"kubectl create namespace {NAMESPACE}")
    run(f"kubectl label namespace {NAMESPACE} pod-security.kubernetes.io/enforce=restricted")


def define(group: str, version: str, kind: str) -> None:
    """Stands in for an operator's definition, and checks nothing."""
    plural, schema = f"{kind.lower()}s", {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    versions = [{"name": version, "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}]
    definition = {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": versions,
        },
    }
    run("kubectl apply -f -", stdin=json.dumps(definition))
    run(f"kubectl wait --for=condition=Established crd/{plural}.{group}")
