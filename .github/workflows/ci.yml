name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Install LaTeX, to compile the tables
        run: sudo apt-get update && sudo apt-get install -y --no-install-recommends texlive-latex-recommended
      - run: .ci/run
        env:
          PIP_NO_CACHE_DIR: "1" # the runner has 14 GB of disk
          MISD_TEST_DOWNLOADS: "1"

  leaderboard:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 2 # the merge, and the branch that it goes into
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Recompute a sample of each row that changed
        run: |
          git diff --quiet HEAD^ -- leaderboard && exit
          git archive HEAD^ leaderboard | tar -x -C "$RUNNER_TEMP"
          ./run misd leaderboard --check "$RUNNER_TEMP/leaderboard"
        env:
          PIP_NO_CACHE_DIR: "1"
