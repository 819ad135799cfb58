#!/usr/bin/env bash
# The results in docs/simulator.md for one trace: simulate_goals.sh TRACE RIVALS
# Rivals are tuned at 8 workers. Tuning at 64 takes long, so RIVALS are the settings to try there.
set -euo pipefail
common=(--trace "${1:?the trace}" --half second)
rivals=${2:?the rival rules for 64 workers}

simulate() {
  echo "# $*"
  "${REPRISE_BINARY:-target/release/reprise}" bench sim "${common[@]}" "$@"
}

simulate --workers 8,64 --no-peers --pooled
simulate --workers 8,64 --no-peers --routers 4
simulate --workers 8 --no-peers --tune --rules lmetric,dynamo,sglang,least-load,round-robin
simulate --workers 64 --no-peers --rules "$rivals"
simulate --workers 8,64 --no-peers --no-sharing --rules reprise,least-load
simulate --workers 8,64 --cache-dir-size 1TB --transfer-speed 3GB
simulate --workers 8 --no-peers --cache-ram 2TB
