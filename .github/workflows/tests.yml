name: tests

on:
  pull_request:
  merge_group:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  tests:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - name: Test, lint and check types
        env:
          # CPU builds of torch, to be spared 3 GB of CUDA. The variable names another index.
          PIP_EXTRA_INDEX_URL: ${{ vars.TORCH_CPU_INDEX || 'https://download.pytorch.org/whl/cpu' }}
        run: .ci/run
