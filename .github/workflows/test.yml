name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        include:
          - {runner: ubuntu-24.04, command: .ci/run}
          - {runner: macos-26, command: make test}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with: {python-version: "3.11"}
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cache/kvsift-build
            ~/.cache/huggingface
          key: build-${{ matrix.runner }}-${{ github.sha }}
          restore-keys: build-${{ matrix.runner }}-
      - name: Let the tests mount a small disk
        if: runner.os == 'Linux'
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: ${{ matrix.command }}
