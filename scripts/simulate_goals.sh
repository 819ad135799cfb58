#!/usr/bin/env bash
# The results in docs/simulator.md for one trace: simulate_goals.sh TRACE WORKERS
set -euo pipefail
common=(--trace "${1:?the trace}" --workers "${2:?the number of workers}" --half second)

simulate() {
  echo "# $*"
  "${REPRISE_BINARY:-target/release/reprise}" bench sim "${common[@]}" "$@"
}

simulate --no-peers --pooled
simulate --no-peers --routers 4
simulate --cache-dir-size 1TB --transfer-speed 3GB
simulate --no-peers --cache-ram 2TB
simulate --no-peers --tune --rules lmetric,dynamo,sglang
simulate --no-peers --rules least-load,round-robin
simulate --no-peers --no-sharing --rules reprise,least-load
