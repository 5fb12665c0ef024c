name: Apple silicon

on:
  push:
    branches: [main]
  workflow_dispatch:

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
        run: echo "rows=$(python3 scripts/matrix.py mac)" >> "$GITHUB_OUTPUT"

  metal:
    name: TensorFlow ${{ matrix.row.name }}
    needs: rows
    runs-on: macos-15
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        row: ${{ fromJSON(needs.rows.outputs.rows) }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.row.python }}
          architecture: arm64
      # It fails on a runner without a usable Metal device, rather than skip every test.
      - run: scripts/dev "mac($ROW)"
        env:
          ROW: ${{ matrix.row.name }}
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: mac-report-${{ matrix.row.name }}
          path: mac-report-*.md
