name: Linux

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  rows:
    runs-on: ubuntu-latest
    outputs:
      rows: ${{ steps.list.outputs.rows }}
    steps:
      - uses: actions/checkout@v4
      - id: list
        run: echo "rows=$(python3 scripts/matrix.py linux)" >> "$GITHUB_OUTPUT"

  matrix:
    name: TensorFlow ${{ matrix.row.name }}
    needs: rows
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        row: ${{ fromJSON(needs.rows.outputs.rows) }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.row.python }}
      - run: scripts/dev "matrix($ROW)"
        env:
          ROW: ${{ matrix.row.name }}

  checks:
    name: ${{ matrix.task }}
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        task: [lint, test, slow, apple, minimum, macos-build, package]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: sudo apt-get update -qq && sudo apt-get install -y -qq clang-19
        if: matrix.task == 'test'
      - uses: mamba-org/setup-micromamba@v2
        if: matrix.task == 'apple'
      - run: scripts/dev "$TASK"
        env:
          TASK: ${{ matrix.task }}
