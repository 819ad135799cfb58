"""Installs the chart, and upgrades every pod while chats go through it. Run by .ci/kubernetes."""

import base64
import json
import os
import random
import shutil
import subprocess
import tempfile
import threading
import time
import traceback
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import control_plane
from control_plane import NAMESPACE, api, call, eventually, run
from node import Node

CHART = "deploy/helm/reprise"
PROMETHEUS = "http://127.0.0.1:9090"


def helm(action: str, *files: str) -> list[str]:
    values = [f"--values=tests/kubernetes/{name}.yaml" for name in files]
    return ["helm", *action.split(), "reprise", CHART, "--hide-notes", "--timeout=10m", *values]


def secret(name: str) -> str:
    return base64.b64decode(api("secrets/reprise")["data"][name]).decode()


def chat(node: Node, key: str, content: str) -> Any:
    request = {"messages": [{"role": "user", "content": content}], "max_tokens": 20, "temperature": 0}
    return call(f"{random.choice(node.ready('router')).url()}/v1/chat/completions", request, key)


def check_admission(*files: str, pods: int) -> None:
    """Before the node runs, so nothing is started."""
    subprocess.check_call(helm("upgrade --install", *files))
    eventually("the pods are admitted", lambda: len(api("pods")["items"]) == pods)
    workers = [pod for pod in api("pods")["items"] if pod["spec"]["containers"][0]["name"] == "worker"]
    assert {pod["status"]["qosClass"] for pod in workers} == {"Guaranteed"}
    run("helm uninstall reprise")
    run("kubectl delete replicasets,pods --all")


def check_upgrade(node: Node) -> str:
    subprocess.check_call(helm("install --wait=legacy", "local"))
    url, admin = node.ready("router")[0].url(), secret("admin-key")
    call(f"{url}/admin/tenants", {"name": "blue"}, admin)
    key: str = call(f"{url}/admin/keys", {"tenant": "blue"}, admin)["key"]
    for pod in node.ready("router"):
        eventually("the key is known", lambda pod=pod: call(f"{pod.url()}/v1/models", key=key))  # type: ignore[misc]
        assert run("curl --silent --noproxy *", f"{pod.url()}/v1/models").count("missing_api_key")
    story = "Once upon a time. " * 30
    first, old = chat(node, key, story), {pod.uid for pod in node.pods.values()}
    secrets = [api(f"secrets/{name}")["data"] for name in ["reprise", "reprise-etcd"]]

    upgrade, chats = subprocess.Popen(helm("upgrade --wait=legacy", "local", "upgraded")), 0
    while upgrade.poll() is None or old & {pod.uid for pod in list(node.pods.values())}:
        assert not upgrade.poll()
        chat(node, key, f"Question {chats % 5}")
        chats += 1
        time.sleep(0.1)
    last = chat(node, key, story)
    assert secrets == [api(f"secrets/{name}")["data"] for name in ["reprise", "reprise-etcd"]]
    assert last["timings"]["worker"] != first["timings"]["worker"] and last["choices"] == first["choices"]
    assert last["timings"]["prompt_n"] == 1, last["timings"]
    print(f"every pod was replaced under {chats} chats, and the first chat is still cached")
    return key


def check_queries(node: Node, key: str, folder: Path) -> None:
    """A real Prometheus scrapes as the ServiceMonitor says, and every query must find something."""
    [endpoint] = json.loads(run("kubectl get servicemonitor reprise -o json"))["spec"]["endpoints"]
    targets = [pod.url().split("//")[1] for pod in node.ready("router")]
    job = {
        "job_name": "reprise",
        "scrape_interval": "1s",
        "scheme": endpoint["scheme"],
        "metrics_path": endpoint["path"],
        "tls_config": {"insecure_skip_verify": True},
        "bearer_token": secret(endpoint["authorization"]["credentials"]["key"]),
        "static_configs": [{"targets": targets, "labels": {"namespace": NAMESPACE}}],
    }
    (folder / "scrape.json").write_text(json.dumps({"scrape_configs": [job]}))
    control_plane.start_daemon(folder, "prometheus --config.file=scrape.json --storage.tsdb.path=samples")

    dashboard = json.loads(api("configmaps/reprise-dashboard")["data"]["reprise.json"])
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    [trigger] = json.loads(run("kubectl get scaledobject reprise-tiny -o json"))["spec"]["triggers"]
    for query in [*queries, trigger["metadata"]["query"]]:
        filled = query.replace("$job", ".*").replace("$model", ".*").replace("$__rate_interval", "1m")
        url = f"{PROMETHEUS}/api/v1/query?{urlencode({'query': filled})}"
        eventually(query, lambda url=url: chat(node, key, "Again") and call(url)["data"]["result"])  # type: ignore[misc]
    print(f"all {len(queries) + 1} queries find their series")


def fail(folder: Path, error: BaseException | None) -> None:
    for log in sorted(folder.glob("*.log")):
        print(f"== {log.name}", *log.read_text().splitlines()[-8:], sep="\n", flush=True)
    traceback.print_exception(error)
    os._exit(1)


def main(folder: Path) -> None:
    node = Node(folder)
    control_plane.start(folder)
    control_plane.define("keda.sh", "v1alpha1", "ScaledObject")
    control_plane.define("monitoring.coreos.com", "v1", "ServiceMonitor")
    check_admission(pods=7)
    check_admission("outside", pods=5)
    shutil.copytree("tests/fixtures/llama", folder / "volumes/models/llama")
    threading.Thread(target=node.run, daemon=True).start()
    check_queries(node, check_upgrade(node), folder)


if __name__ == "__main__":
    scratch = Path(tempfile.mkdtemp())
    # It goes with this process's namespaces.
    run(f"mount -t tmpfs none {scratch}")
    threading.excepthook = lambda failure: fail(scratch, failure.exc_value)
    try:
        main(scratch)
    except Exception as error:
        fail(scratch, error)
