name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  check:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - name: The tag, the program and the chart have one version
        run: |
          grep -qx "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
          grep -qE "^appVersion: \"?${GITHUB_REF_NAME#v}\"?$" charts/refit/Chart.yaml
      - uses: EmbarkStudios/cargo-deny-action@v2

  test:
    needs: check
    runs-on: ubuntu-24.04
    env:
      RUSTUP_TOOLCHAIN: 1.95.0
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: sudo sysctl fs.inotify.max_user_instances=1024
      - name: Every test, with whole matrices
        # The tests run kubelets, which need root.
        run: sudo --preserve-env env "PATH=$PATH" "HOME=$HOME" REFIT_EXHAUSTIVE=1 cargo test --workspace

  build:
    needs: check
    strategy:
      matrix:
        include:
          # An older system, so that the binary asks for an older glibc.
          - {platform: linux-amd64, runner: ubuntu-22.04}
          - {platform: linux-arm64, runner: ubuntu-22.04-arm}
          - {platform: darwin-amd64, runner: macos-15-intel}
          - {platform: darwin-arm64, runner: macos-15}
          - {platform: windows-amd64, runner: windows-2025}
    runs-on: ${{ matrix.runner }}
    env:
      RUSTUP_TOOLCHAIN: 1.95.0
      AWS_LC_SYS_PREBUILT_NASM: 1
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: cargo build --locked --release --package refit
      - run: target/release/kubectl-refit resize deployment/web -n shop --limits cpu=1 --from examples/shop.json
      - run: release/package.sh ${{ matrix.platform }}
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.platform }}
          path: dist/*.tar.gz

  publish:
    needs: [build, test]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - env:
          GH_TOKEN: ${{ github.token }}
        run: |
          home=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY
          release/krew.sh "$GITHUB_REF_NAME" "$home" "$home/releases/download/$GITHUB_REF_NAME"
          gh release create "$GITHUB_REF_NAME" --draft --generate-notes dist/*
