name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  tests:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-latest, programs: .venv/bin }
          - { os: macos-latest, programs: .venv/bin }
          - { os: windows-latest, programs: .venv/Scripts }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: python -m venv .venv
      - run: ${{ matrix.programs }}/pip install -e ".[dev]"
      - run: ${{ matrix.programs }}/pytest -n 2
