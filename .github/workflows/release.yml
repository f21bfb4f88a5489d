name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-26]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 150
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: |
            3.14
            3.13
            3.12
            3.11
      - run: make archive
      - name: Build a wheel for each Python
        run: for version in 3.11 3.12 3.13 3.14; do make wheel WHEEL_PYTHON="python$version"; done
      - name: Answer from a wheel, without the build
        run: |
          make build/models/demo.gguf
          mv build/dist build/models/demo.gguf . && rm -rf build
          python3.11 -m venv fresh && fresh/bin/pip install dist/*-cp311-*.whl
          echo "The island is called Greyhaven." | fresh/bin/kvsift ask -m demo.gguf -q "What is the island called?" | grep Greyhaven
      - uses: actions/upload-artifact@v4
        with: {name: "${{ matrix.runner }}", path: dist}

  publish:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with: {path: dist, merge-multiple: true}
      - run: gh release create "$GITHUB_REF_NAME" dist/* --draft --repo "$GITHUB_REPOSITORY" --notes "See CHANGELOG.md."
        env:
          GH_TOKEN: ${{ github.token }}
