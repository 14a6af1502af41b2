name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: true

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cache/flotilla
            ~/.cargo/registry
            target/clippy
            target/debug
          key: ${{ runner.os }}-${{ hashFiles('Cargo.lock', 'pkg/local/src/programs.rs') }}
      - name: Use the oldest Rust that is supported
        run: rustup default 1.95
      - name: Allow the user namespaces that some tests make
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - run: .ci/run
      - name: Keep the programs' logs
        if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: logs
          path: target/tmp/**/*.log
