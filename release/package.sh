#!/usr/bin/env bash
# Packs the built programs into dist/refit-PLATFORM.tar.gz, with their licence and completions.
# Usage: release/package.sh PLATFORM [FOLDER], like: release/package.sh linux-amd64 target/release
set -euo pipefail
cd "$(dirname "$0")/.."

platform=${1:?name the platform, like linux-amd64}
built=${2:-target/release}
suffix=
[[ $platform == windows-* ]] && suffix=.exe

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
cp "$built/refit$suffix" "$built/kubectl-refit$suffix" LICENSE README.md "$stage"
mkdir -p "$stage/completions" dist
for shell in bash zsh fish powershell; do
  "$stage/refit$suffix" completion "$shell" >"$stage/completions/refit.$shell"
done
(cd "$stage" && tar -czf - -- *) >"dist/refit-$platform.tar.gz"
echo "dist/refit-$platform.tar.gz"
