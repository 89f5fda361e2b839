name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          # The compatibility check reads the commit of the last release.
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - name: Keep the model servers and the models between runs
        uses: actions/cache@v4
        with:
          path: |
            ~/.cache/jsonrail-test
            ~/.cache/huggingface
          key: servers-and-models-${{ hashFiles('.ci/run', 'tests/support/needs.py') }}
      - run: .ci/run
