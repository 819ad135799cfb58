#!/usr/bin/env bash
# Fits the simulator to two real workers on this machine, and prints its error on a load of chats.
# Further arguments go to `reprise bench sim`.
set -euo pipefail
reprise=${REPRISE_BINARY:-target/release/reprise}
url=http://127.0.0.1:18097

"$reprise" serve --model HuggingFaceTB/SmolLM2-135M-Instruct --workers 2 --threads 1 --cache-ram 1GiB \
  --port "${url##*:}" 2>/dev/null &
server=$!
trap 'kill $server' EXIT
until [ "$(curl --silent "$url/status" | grep -o '"slots"' | wc -l)" = 2 ]; do
  kill -0 $server || { trap - EXIT; echo "reprise serve did not start" >&2; exit 1; }
  sleep 0.5
done
"$reprise" bench sim --check "$url" --token-size 23KiB "$@"
