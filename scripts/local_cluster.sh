#!/usr/bin/env bash
# Runs etcd, a router and two workers on loopback until Ctrl-C. Nothing is kept.
# Arguments go to the workers, and the router takes its flags from variables such as REPRISE_PORT.
# REPRISE_BINARY names a binary to run in place of a new build, and ETCD_PORT moves etcd.
set -euo pipefail
fail() { echo "error: $1" >&2 && exit 1; }
is_running() { kill -0 "$@" 2>/dev/null; }
stop() { kill "$@" 2>/dev/null && wait "$@" 2>/dev/null || true; }

[ $# -gt 0 ] || [ -n "${REPRISE_MODEL:-}" ] || fail "usage: $0 --model MODEL [more flags of \`reprise worker\`]"
type etcd >/dev/null 2>&1 || fail "etcd is not on the PATH; on Debian, install etcd-server"
root=$(realpath "$(dirname "$0")/..")
target=$(realpath -m "${CARGO_TARGET_DIR:-$root/target}")
reprise=${REPRISE_BINARY:-$target/release/reprise}
[ -n "${REPRISE_BINARY:-}" ] || (cd "$root" && cargo build --release --bin reprise --target-dir "$target")

# Not 2379, where Debian's package starts an etcd of its own.
export REPRISE_ETCD=http://127.0.0.1:${ETCD_PORT:-12379}
data=$(mktemp -d) etcd='' router='' workers=()
trap 'stop $router; stop "${workers[@]}"; stop $etcd; rm -rf "$data"' EXIT
# In process groups of their own, they do not hear Ctrl-C, and so can be stopped in order.
set -m

etcd --data-dir "$data/etcd" --auto-compaction-retention 1h --listen-peer-urls http://127.0.0.1:0 \
  --listen-client-urls "$REPRISE_ETCD" --advertise-client-urls "$REPRISE_ETCD" >"$data/etcd.log" 2>&1 &
etcd=$!
set +m
until grep --quiet --no-messages 'ready to serve client requests' "$data/etcd.log"; do
  is_running $etcd || fail "etcd did not start: $(tail -n 1 "$data/etcd.log")"
  sleep 0.1
done

set -m
"$reprise" router &
router=$!
for name in worker-0 worker-1; do
  "$reprise" worker --name $name "$@" &
  workers+=($!)
done
set +m
echo "The workers are processes ${workers[*]}. Kill one to see its replies move." >&2
while is_running $router && is_running "${workers[@]}"; do sleep 0.2; done
fail "the router or the last worker has stopped"
