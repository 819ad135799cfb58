#!/usr/bin/env bash
# Packs all that scripts/gpu_report.py needs on a GPU host with no network, and prints the archive's path.
# It goes in the folder given, or else in target/dist. PROFILE=dev builds sooner, for a rehearsal.
set -euo pipefail
root=$(realpath "$(dirname "$0")/..")
dist=$(realpath -m "${1:-${CARGO_TARGET_DIR:-$root/target}/dist}")
etcd=$(type -P etcd) || { echo "error: etcd is not on the PATH; on Debian, install etcd-server" >&2 && exit 1; }
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
bundle=$stage/reprise-gpu-check
mkdir -p "$bundle"/{bin,engine,tests} "$dist"
cd "$root"

# Builds one target, and strips its executable into the bundle under the name given first.
add() {
  local built
  # Empty flags override the builder's own, which may tune the code to this processor.
  built=$(RUSTFLAGS='' cargo "${@:2}" --locked --profile "${PROFILE:-release}" -p reprise -p reprise-engine \
    --features cuda --message-format json-render-diagnostics | grep -oP "\"executable\":\"\K[^\"]*/$1\b[^\"/]*(?=\")")
  strip -o "$bundle/bin/$1" "$built"
}
add gpu_check build --example gpu_check
add reprise build --example gpu_check --bin reprise
add engine test --no-run --test engine
add reprise_engine test --no-run --lib
cp "$etcd" "$bundle/bin"
cp -r tests/fixtures "$bundle/tests"
cp scripts/{gpu_report,gpu_serving,servers}.py engine/examples/gpu_check/baseline.py "$bundle"
git describe --always --dirty >"$bundle/commit" || echo unknown >"$bundle/commit"

tar --create --gzip --file "$dist/reprise-gpu-check.tar.gz" --directory "$stage" reprise-gpu-check
echo "$dist/reprise-gpu-check.tar.gz"
