# Every program that the manual may name, as a function that runs it or checks its arguments.
# Nothing else is on the PATH, so a new one fails until it has a place here.
set -Eeuo pipefail
shopt -s inherit_errexit
tools=$PATH PATH=/nowhere
# A file, because `export A=$(b)` loses the status of b.
trap ': >failed' ERR
trap 'for job in $(jobs -p); do kill "$job" && wait "$job" || true; done' EXIT

fail() { echo "$1" >&2 && : >failed && exit 1; }
real() { PATH=$tools command "$@"; }

## Run

openssl() { real openssl "$@"; }
base64() { real base64 "$@"; }
curl() { need_server && real curl --silent --show-error --fail "$@"; }
target/release/reprise() { reprise "$@"; }
scripts/local_cluster.sh() { start_server "$ROOT/scripts/local_cluster.sh" "$@"; }

reprise() {
  case "$*" in
    *cuda*) parse "$@" ;;
    serve* | router*) start_server "$REPRISE_BINARY" "$@" ;;
    worker*) start "$REPRISE_BINARY" "$@" && worker=$! ;;
    --version | completions* | "bench sim --trace mine.jsonl"*) "$REPRISE_BINARY" "$@" ;;
    # These take minutes in a test build.
    "bench sim"*) parse "$@" ;;
    "bench compare"*) make_reports "$@" && "$REPRISE_BINARY" "$@" ;;
    status* | tenant* | key* | usage* | "bench run"*) need_server && "$REPRISE_BINARY" "$@" ;;
    *) fail "say in programs.sh how to test \`reprise $*\`" ;;
  esac
}

start() {
  ((BASH_SUBSHELL == 0)) || fail "start the server before a pipe or a substitution needs it"
  PATH=$tools "$@" &
}

await() {
  until "$@"; do
    kill -0 $! ${worker:-} && ((SECONDS < 120)) || fail "gave up waiting for: $*"
    real sleep 0.05
  done
}

# Only a router that has been given no worker stays unready.
start_server() {
  local scheme=http path=health
  [[ $* != *--tls-cert-file* ]] || scheme=https
  [[ $2 != router || -v worker ]] || path=health/live
  start "$@"
  await real curl --silent --fail --max-time 10 --cacert ca.pem --output /dev/null "$scheme://$REPRISE_HOST:$REPRISE_PORT/$path"
  server=$!
}

need_server() { [[ -v server ]] || reprise serve --model M; }

make_reports() {
  reprise bench run --json report
  for file; do [[ $file != *.json ]] || real cp report "$file"; done
}

## Checked

# The real parser, and no more: the first thing that the binary does after it is to refuse this format.
parse() {
  local said
  said=$(REPRISE_LOG_FORMAT=none "$REPRISE_BINARY" "$@" 2>&1 || true)
  [[ $said == *"REPRISE_LOG_FORMAT is not valid"* ]] || fail "$said"
}

# An argument that starts with one of the repository's folders must be there.
check_paths() {
  for path in "${@#*=}"; do
    [[ $path != [a-z.]*/* || $path == target/* || ! -d $ROOT/${path%%/*} || -e $ROOT/$path ]] || fail "there is no $path"
  done
}

has_target() { compgen -G "$ROOT/$1/$2" || compgen -G "$ROOT/*/$1/$2" || compgen -G "$ROOT/*/$1/$2.rs"; }

cargo() {
  local runs_reprise=false
  check_paths "$@"
  case $1 in
    run) runs_reprise=true ;;
    build | install | test) ;;
    *) fail "say in programs.sh how to test \`cargo $1\`" ;;
  esac
  while (($#)) && [[ $1 != -- ]]; do
    case $1 in
      --example | --test) runs_reprise=false && has_target "${1#--}s" "$2" || fail "there is no $1 $2" ;;
      -p) real grep --quiet "^name = \"$2\"" "$ROOT"/*/Cargo.toml || fail "there is no package $2" ;;
    esac
    shift
  done
  if $runs_reprise; then reprise "${@:2}"; fi
}

# They take minutes, or need other servers or a GPU. A Python script's flags must be ones that it defines.
check_script() {
  check_paths "$@"
  for flag in "${@%%=*}"; do
    [[ $1 != *.py || $flag != --?* ]] || real grep --quiet -e "\"$flag\"" "$ROOT/$1" "$ROOT/scripts/servers.py" || fail "$1 has no $flag"
  done
}
for script in "$ROOT"/{scripts,.ci}/*; do
  script=${script#"$ROOT/"}
  [[ ! -x $ROOT/$script ]] || declare -F "$script" >/dev/null || eval "$script() { check_script $script \"\$@\"; }"
done
python3() { check_script "$@"; }
engine/tests/emulator/run() { check_paths "${FUNCNAME[0]}" && "$@"; }

# .ci/kubernetes tests the chart and the Compose file.
docker() { check_paths "$@"; }
helm() { check_paths "$@"; }
kubectl() { [[ $1 != get ]] || real openssl rand -hex 32 | base64; }

# Other people's programs, which take no more from us than an address.
claude() { :; }
open-webui() { :; }
