# The same checks as .ci/run, side by side.
name: CI
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
env:
  # Clippy denies warnings, and each release of Rust adds some.
  RUSTUP_TOOLCHAIN: 1.95.0
  CARGO_INCREMENTAL: "0"
  CARGO_PROFILE_DEV_DEBUG: "false"
jobs:
  quick:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt
      - run: cargo fmt --all --check
      - run: cargo clippy --locked --workspace --all-targets -- -D warnings
      - run: cargo test --locked --workspace
  check:
    needs: quick
    name: ${{ matrix.module }}
    strategy:
      fail-fast: false
      matrix:
        # ci/lint fails if a lane is missing here.
        include:
          - { module: lint, run: ci/lint && cargo clippy --features full -- -D warnings && ci/cross check }
          - { module: relay, run: ci/lane wire https http2 certificates network limits clients }
          - { module: run, run: ci/lane frameworks agents conversations }
          - { module: ollama, run: ci/lane ollama truncation explain manual }
          - { module: replay, run: ci/lane replay recordings }
          - { module: evidence, run: ci/lane evidence proofs provtrail format1 lean }
          - { module: fleet, run: ci/lane fleet stores services backup }
          - { module: interfaces, run: ci/lane viewer terminal mcp }
          - { module: packages, run: ci/lane install packages }
          - { module: systems, run: ci/lane systems }
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v5
        # The format1 lane builds an earlier commit.
        with: { fetch-depth: 0 }
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy
      - uses: actions/setup-python@v6
        with: { python-version: "3.11" }
      - uses: mamba-org/setup-micromamba@v2
      # Several lanes make a private network or mount a tmpfs, in a user namespace.
      - run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - run: ${{ matrix.run }}
  image:
    needs: quick
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - run: docker build --tag tapstone . && docker run --rm tapstone record --value hello
