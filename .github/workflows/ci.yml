name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  installed-zookeeper:
    name: Node ${{ matrix.node }}
    runs-on: ubuntu-latest
    timeout-minutes: 40
    strategy:
      fail-fast: false
      matrix:
        node: ["20.19", "lts/*"]
    steps:
      - uses: actions/checkout@v4
        with:
          # The upgrade test builds the last release from the history.
          fetch-depth: 0
      - uses: actions/setup-node@v4
        with:
          node-version: ${{ matrix.node }}
          cache: npm
      # One of the Kafka clients needs a newer Node than 20, which the tests install with micromamba.
      - uses: mamba-org/setup-micromamba@v2
      # The runner has Docker, which the tests would otherwise use.
      - run: sudo apt-get update && sudo apt-get install -y --no-install-recommends libzookeeper-java
      - run: .ci/run

  testcontainers:
    runs-on: ubuntu-latest
    timeout-minutes: 40
    env:
      METAQ_LOCAL_ZOOKEEPER: docker
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: "lts/*"
          cache: npm
      - run: .ci/run

  compose:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: "lts/*"
          cache: npm
      - run: npm ci
      - run: docker compose up --build --wait
      - name: Send through both brokers from the host
        run: |
          seq 100 | node dist/cli.js produce numbers
          timeout 60 node dist/cli.js consume numbers --json --max 100 > received.jsonl
          grep -q '"partition":"0-' received.jsonl
          grep -q '"partition":"1-' received.jsonl
      - if: failure()
        run: docker compose logs
