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
            target/debug
          key: ${{ runner.os }}-${{ hashFiles('Cargo.lock', 'pkg/local/src/programs.rs') }}
      - name: Use the oldest Rust that is supported
        run: rustup default 1.95
      - name: Allow the user namespaces that some tests make
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - name: Install what the scripts would take from Debian
        run: |
          sudo apt-get update && sudo apt-get install -y promtool
          mkdir -p ~/.cache/flotilla/nodes/etcd/usr/bin
          curl --fail --location https://github.com/etcd-io/etcd/releases/download/v3.6.17/etcd-v3.6.17-linux-amd64.tar.gz |
            tar -xz --strip-components=1 -C ~/.cache/flotilla/nodes/etcd/usr/bin
      - run: .ci/run
      - name: Keep the programs' logs
        if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: logs
          path: target/tmp/**/*.log
