# docs/releasing.md says what to set up. Run by hand, this tests and builds everything, and publishes nothing.
name: Release
on:
  push:
    tags: ["v*"]
  workflow_dispatch:
permissions:
  contents: read
defaults:
  run:
    shell: bash
env:
  RUSTUP_TOOLCHAIN: 1.95.0
jobs:
  tests:
    uses: ./.github/workflows/systems.yml
  build:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-26, macos-26-intel, windows-2025]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    env:
      # The program then needs no Visual C++ runtime to be installed.
      CARGO_TARGET_X86_64_PC_WINDOWS_MSVC_RUSTFLAGS: -C target-feature=+crt-static
    steps:
      - uses: actions/checkout@v5
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - uses: actions/setup-python@v6
        with: { python-version: "3.13" }
      - uses: actions/setup-node@v5
        with: { node-version: "24" }
      - name: Build the wheel, and pack its program for npm and as an archive
        run: |
          wheel=$(ci/wheel dist/wheels)
          TAPSTONE_BINARY=$(ci/unwheel "$wheel" "$PWD/unpacked")
          export TAPSTONE_BINARY
          ci/npm dist/npm
          ci/archive dist/archives
          if [ "$GITHUB_REF_TYPE" = tag ]; then test "$("$TAPSTONE_BINARY" --version)" = "tapstone ${GITHUB_REF_NAME#v}"; fi
      - name: Use what was built
        run: |
          mkdir -p "$RUNNER_TEMP/project" && cp -R dist "$RUNNER_TEMP/project" && cd "$RUNNER_TEMP/project"
          pip install --no-index dist/wheels/*.whl
          tapstone run --ledger ledger -- tapstone --version
          npm install --offline --prefix . ./dist/npm/*.tgz
          npx --no tapstone verify ledger
      - if: matrix.os != 'ubuntu-24.04'
        name: Leave the package that is the same everywhere to one job
        run: rm dist/npm/tapstone-[0-9]*.tgz
      - uses: actions/upload-artifact@v5
        with:
          name: ${{ matrix.os }}
          path: dist
  github:
    if: github.event_name == 'push'
    needs: [tests, build]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      id-token: write
      attestations: write
    steps:
      - uses: actions/download-artifact@v6
        with: { merge-multiple: true, path: dist }
      - run: mkdir release && cp dist/*/* release && cd release && sha256sum -- * > ../SHA256SUMS && mv ../SHA256SUMS .
      - uses: actions/attest-build-provenance@v3
        with: { subject-checksums: release/SHA256SUMS }
      - run: gh release create "$GITHUB_REF_NAME" --draft release/*
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
  pypi:
    if: vars.PUBLISH_TO_PYPI == 'true'
    needs: github
    runs-on: ubuntu-24.04
    environment: release
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v6
        with: { merge-multiple: true, path: dist }
      - uses: pypa/gh-action-pypi-publish@release/v1
        with: { packages-dir: dist/wheels }
  npm:
    if: vars.PUBLISH_TO_NPM == 'true'
    needs: github
    runs-on: ubuntu-24.04
    environment: release
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v6
        with: { merge-multiple: true, path: dist }
      - uses: actions/setup-node@v5
        with: { node-version: "24" }
      # The main package goes last, so that nobody can install it without its program.
      - run: for package in ./dist/npm/tapstone-[a-z]*.tgz ./dist/npm/tapstone-[0-9]*.tgz; do npm publish --provenance --access public "$package"; done
