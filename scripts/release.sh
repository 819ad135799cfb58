#!/usr/bin/env bash
# Builds a release archive and its checksum in the folder given, or else in target/dist, and prints its path.
# REPRISE_BINARY names a binary to pack in place of a new build.
set -euo pipefail
root=$(realpath "$(dirname "$0")/..")
target=$(realpath -m "${CARGO_TARGET_DIR:-$root/target}")
dist=$(realpath -m "${1:-$target/dist}")
reprise=${REPRISE_BINARY:-$target/release/reprise}
if [ -z "${REPRISE_BINARY:-}" ]; then
  # Empty flags override the builder's own, which may tune the code to this processor.
  (cd "$root" && RUSTFLAGS='' cargo build --locked --release --bin reprise --target-dir "$target")
fi

version=$("$reprise" --version | cut -d ' ' -f 2)
glibc=$(objdump --private-headers "$reprise" | grep -oP 'GLIBC_\K[0-9.]+' | sort --version-sort | tail -n 1)
name=reprise-$version-$(uname -m)-linux-glibc$glibc

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
mkdir -p "$stage/$name/completions" "$dist"
strip -o "$stage/$name/reprise" "$reprise"
(cd "$root" && cp -r --parents LICENSE README.md CHANGELOG.md docs deploy/helm "$stage/$name")
"$root/scripts/third_party_notices.py" >"$stage/$name/THIRD-PARTY-NOTICES"
"$reprise" completions bash >"$stage/$name/completions/reprise.bash"
"$reprise" completions fish >"$stage/$name/completions/reprise.fish"
"$reprise" completions zsh >"$stage/$name/completions/_reprise"

cd "$dist"
tar --create --gzip --file "$name.tar.gz" --directory "$stage" --sort=name \
  --owner=0 --group=0 --numeric-owner --mode=u=rwX,go=rX "$name"
sha256sum "$name.tar.gz" >"$name.tar.gz.sha256"
echo "$dist/$name.tar.gz"
