#!/usr/bin/env bash
# Writes dist/SHA256SUMS, and the krew manifest dist/refit.yaml, for the archives in dist/.
# Usage: release/krew.sh VERSION HOMEPAGE URL, where the archives will be served under URL.
set -euo pipefail
cd "$(dirname "$0")/../dist"

version=${1:?name the version, like v0.1.0}
homepage=${2:?name the home page}
url=${3:?name the URL of the archives}

sha256sum refit-*.tar.gz >SHA256SUMS
{
  cat ../release/krew.yaml
  printf '  version: %s\n  homepage: "%s"\n  platforms:\n' "$version" "$homepage"
  while read -r sum archive; do
    IFS=-. read -r _ os arch _ <<<"$archive"
    suffix=
    [[ $os == windows ]] && suffix=.exe
    cat <<END
    - selector:
        matchLabels: {os: $os, arch: $arch}
      uri: "$url/$archive"
      sha256: "$sum"
      bin: refit$suffix
      files: [{from: refit$suffix, to: .}, {from: LICENSE, to: .}]
END
  done <SHA256SUMS
} >refit.yaml
