name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  lint:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: make lint

  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        python: ["3.11", "3.13"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: python -m pip install "pip>=25.1"
      - run: python -m pip install --editable . --group test
      - name: The compiled engine runs, so its tests will not be skipped
        run: python -c "import xpmlp; xpmlp.check_backend('numpy')"
      - name: The quick tests
        run: python -m pytest --numprocesses auto -m "not slow and not gpu"
      - name: The slow tests that depend on the system
        if: ${{ !cancelled() }}
        run: python -m pytest --numprocesses auto tests/test_platforms.py tests/test_process.py
