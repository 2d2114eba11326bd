name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.x"]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - uses: mamba-org/setup-micromamba@v2
        with:
          environment-name: tools
          create-args: --channel conda-forge temporalio-cli
      - uses: actions/cache@v4
        with:
          path: ~/.cache/gearshift
          key: models-v1
      - run: npm install --global @modelcontextprotocol/server-filesystem@2026.8.31
      - run: PATH="$PATH:$MAMBA_ROOT_PREFIX/envs/tools/bin" make test
