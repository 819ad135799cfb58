#!/usr/bin/env bash
# The results in docs/simulator.md for one trace: simulate_goals.sh TRACE [RIVAL...]
# Rivals are tuned at 8 workers. Tuning at 64 takes long, so each RIVAL is a setting to try there.
set -euo pipefail
common=(--trace "${1:?the trace}" --half second)

simulate() {
  echo "# $*"
  "${REPRISE_BINARY:-target/release/reprise}" bench sim "${common[@]}" "$@"
}

simulate --workers 8,64 --no-peers --pooled
simulate --workers 8,64 --no-peers --routers 4
simulate --workers 8 --no-peers --tune --rules lmetric,dynamo,sglang,least-load,round-robin
for rival in "${@:2}"; do
  simulate --workers 8,64 --no-peers --rules "$rival"
done
simulate --workers 8,64 --no-peers --no-sharing --rules reprise,least-load
simulate --workers 8,64 --cache-dir-size 1TB --transfer-speed 3GB
simulate --workers 8 --no-peers --cache-ram 2TB
