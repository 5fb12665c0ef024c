name: Apple silicon

on:
  push:
    branches: [main]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  # A hosted Mac has a paravirtual GPU. It runs compute shaders, but not Apple's plugin.
  shaders:
    runs-on: macos-15
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          architecture: arm64
      - run: scripts/dev mac-shaders

  rows:
    # Set this repository variable once a runner is registered. Without one, the job would wait.
    if: vars.SELF_HOSTED_MAC == 'true'
    runs-on: ubuntu-latest
    outputs:
      rows: ${{ steps.list.outputs.rows }}
    steps:
      - uses: actions/checkout@v4
      - id: list
        run: echo "rows=$(python3 scripts/matrix.py mac)" >> "$GITHUB_OUTPUT"

  plugin:
    name: TensorFlow ${{ matrix.row.name }}
    needs: rows
    runs-on: [self-hosted, macOS, ARM64]
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        row: ${{ fromJSON(needs.rows.outputs.rows) }}
    steps:
      - uses: actions/checkout@v4
      - run: scripts/dev "mac($ROW)"
        env:
          ROW: ${{ matrix.row.name }}
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: mac-report-${{ matrix.row.name }}
          path: mac-report-*.md
